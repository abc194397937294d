//! What all ranks of a collective must agree on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::op::Operator;
use crate::ElementType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Barrier,
    Broadcast,
    Allreduce,
    Alltoall,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast => "broadcast",
            Self::Allreduce => "allreduce",
            Self::Alltoall => "alltoall",
        }
    }
}

/// Travels with every message of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Signature {
    pub kind: Kind,
    pub root: Option<u32>,
    pub element: ElementType,
    pub operator: Option<Operator>,
    pub bytes: u64,
}

impl Signature {
    pub fn new(kind: Kind, element: ElementType, bytes: usize) -> Self {
        Self { kind, root: None, element, operator: None, bytes: bytes as u64 }
    }

    /// What the two disagree on, if anything.
    #[inline]
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        let only_moved = self.operator.is_none() && self.element.matches(other.element);
        let differences = [
            (self.kind != other.kind, "collective"),
            (self.root != other.root, "root"),
            (self.element != other.element && !only_moved, "element type"),
            (self.operator != other.operator, "operation"),
            (self.bytes != other.bytes, "length"),
        ];
        differences.into_iter().find_map(|(differs, what)| differs.then_some(what))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.kind.name())?;
        if let Some(operator) = self.operator {
            write!(f, " ({operator:?})")?;
        }
        if self.kind != Kind::Barrier {
            write!(f, " on {} bytes of {}", self.bytes, self.element)?;
        }
        self.root.map_or(Ok(()), |root| write!(f, " with root {root}"))
    }
}
