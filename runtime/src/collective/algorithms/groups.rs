//! Between two groups: each runs its own reduction or broadcast, and one message passes between their
//! first ranks.

use crate::base::Rank;
use crate::collective::{Builder, Place};

/// A team's ranks on this rank's side of a boundary, and on the other.
pub(in crate::collective) struct Groups {
    pub local: Vec<Rank>,
    pub remote: Vec<Rank>,
}

impl Groups {
    /// Nothing if one would be empty.
    pub fn new(builder: &Builder, boundary: Rank) -> Option<Self> {
        (1..builder.size()).contains(&boundary).then(|| {
            let (first, second) = ((0..boundary).collect(), (boundary..builder.size()).collect());
            match builder.rank() < boundary {
                true => Self { local: first, remote: second },
                false => Self { local: second, remote: first },
            }
        })
    }

    /// The root is this rank, or in the other group.
    pub fn broadcast(&self, builder: &mut Builder, root: Rank, data: Place) {
        if builder.rank() == root {
            builder.send(self.remote[0], data);
        } else {
            self.spread(builder, root, data);
        }
    }

    /// The root is this rank, or in the other group.
    pub fn reduce(&self, builder: &mut Builder, root: Rank, input: Place, output: Place) {
        if builder.rank() == root {
            builder.receive(self.remote[0], output);
        } else {
            self.contribute(builder, root, input);
        }
    }

    pub fn allreduce(&self, builder: &mut Builder, input: Place, output: Place) {
        self.contribute(builder, self.remote[0], input);
        self.spread(builder, self.remote[0], output);
    }

    /// `blocks` cut the scratch `result` among this group's ranks.
    pub fn reduce_scatter(
        &self,
        builder: &mut Builder,
        input: Place,
        (result, blocks): (Place, &[Place]),
        own: Place,
    ) {
        self.contribute(builder, self.remote[0], input);
        let blocks = if self.leads(builder) { blocks } else { &[] };
        if self.leads(builder) {
            builder.receive(self.remote[0], result);
        }
        builder.within(&self.local, |builder| super::scatter(builder, None, 0, blocks, own, false));
    }

    fn leads(&self, builder: &Builder) -> bool {
        builder.rank() == self.local[0]
    }

    /// Sends the reduction of this group's inputs to a rank of the other.
    fn contribute(&self, builder: &mut Builder, to: Rank, input: Place) {
        let (leads, unit) = (self.leads(builder), builder.unit);
        let sum = builder.scratch(if leads { input.len } else { 0 });
        builder.within(&self.local, |builder| super::reduce(builder, None, 0, input, sum));
        // Widened operands have doubled it.
        builder.unit = unit;
        if leads {
            builder.send(to, sum);
        }
    }

    /// Gives this group what a rank of the other sends.
    fn spread(&self, builder: &mut Builder, from: Rank, data: Place) {
        if self.leads(builder) {
            builder.receive(from, data);
        }
        builder.within(&self.local, |builder| super::broadcast(builder, None, 0, data));
    }
}
