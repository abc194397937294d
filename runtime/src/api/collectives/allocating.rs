//! The collectives whose receivers find out how much comes, and serde values on top of them.
//!
//! Each block gets its memory when its envelope arrives, so no round is spent on the counts.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launch::Task;
use crate::api::staging::{Output, corrupt};
use crate::api::{Communicator, Request};
use crate::base::{
    Block, Element, ElementType, ErrorKind, Fault, Nothing, Rank, SendData, Shape, decode, encode,
    unpack_all,
};
use crate::collective::{Found, Layout, Neighbours, Spec};
use crate::wire::Kind;

/// The input, and a vector from each source.
type Vectors<S> = (S, Vec<Vec<<S as SendData>::Element>>);

/// # Collectives that find the counts
///
/// These hand back the input, with a new vector for each block that came. All ranks must call the
/// `_alloc` form, or none. In `select!`, they go on.
impl Communicator {
    /// Like [`gatherv`](Self::gatherv). Only the root gets any vectors.
    pub fn gatherv_alloc<S: SendData + 'static>(
        &self,
        root: Rank,
        input: S,
    ) -> Request<Vectors<S>> {
        self.find_elements(Spec::of::<S::Element>(Kind::GathervAlloc).root(root), input, |all| all)
    }

    /// Like [`scatterv`](Self::scatterv).
    pub fn scatterv_alloc<S: SendData + 'static>(
        &self,
        root: Rank,
        input: S,
        layout: &Layout,
    ) -> Request<(S, Vec<S::Element>)> {
        let spec = Spec::of::<S::Element>(Kind::ScattervAlloc).root(root).input(layout);
        self.find_elements(spec, input, |mut one| one.remove(0))
    }

    /// Like [`allgatherv`](Self::allgatherv).
    pub fn allgatherv_alloc<S: SendData + 'static>(&self, input: S) -> Request<Vectors<S>> {
        self.find_elements(Spec::of::<S::Element>(Kind::AllgathervAlloc), input, |all| all)
    }

    /// Like [`alltoallv`](Self::alltoallv).
    pub fn alltoallv_alloc<S: SendData + 'static>(
        &self,
        input: S,
        layout: &Layout,
    ) -> Request<Vectors<S>> {
        let spec = Spec::of::<S::Element>(Kind::AlltoallvAlloc).input(layout);
        self.find_elements(spec, input, |all| all)
    }

    /// Like [`exchange`](Self::exchange). The vector of an absent source is empty.
    pub fn exchange_alloc<S: SendData + 'static>(
        &self,
        neighbours: &Neighbours,
        input: S,
        layout: &Layout,
    ) -> Request<Vectors<S>> {
        let spec = Spec::of::<S::Element>(Kind::ExchangeAlloc).neighbours(neighbours).input(layout);
        self.find_elements(spec, input, |all| all)
    }

    /// Gives every rank a copy of the root's serde value. The other ranks' values are ignored.
    /// A rank whose type can't hold that value gets [`ErrorKind::WrongType`].
    pub fn broadcast_value<V>(&self, root: Rank, value: Option<&V>) -> Request<V>
    where
        V: Serialize + DeserializeOwned + 'static,
    {
        let bytes = match value {
            _ if self.rank() != root => Ok(Vec::new()),
            Some(value) => encode(value),
            None => Err(Fault::invalid("the root has no value to broadcast")),
        };
        self.find_values(Spec::of::<u8>(Kind::BroadcastValue).root(root), bytes, |mut one| {
            one.remove(0)
        })
    }

    /// Gives the root every rank's serde value, in rank order. The other ranks get none.
    pub fn gather_value<V>(&self, root: Rank, value: &V) -> Request<Vec<V>>
    where
        V: Serialize + DeserializeOwned + 'static,
    {
        self.find_values(Spec::of::<u8>(Kind::GatherValue).root(root), encode(value), |all| all)
    }

    /// Gives every rank all ranks' serde values, in rank order.
    pub fn allgather_value<V>(&self, value: &V) -> Request<Vec<V>>
    where
        V: Serialize + DeserializeOwned + 'static,
    {
        self.find_values(Spec::of::<u8>(Kind::AllgatherValue), encode(value), |all| all)
    }

    fn find_elements<S: SendData + 'static, T: 'static>(
        &self,
        spec: Spec,
        input: S,
        pick: fn(Vec<Vec<S::Element>>) -> T,
    ) -> Request<(S, T)> {
        self.find(Task::new(spec), input, move |input, blocks| {
            match blocks.into_iter().map(into_elements).collect() {
                Ok(vectors) => Ok((input, pick(vectors))),
                Err(fault) => Err((fault, input)),
            }
        })
    }

    fn find_values<V: DeserializeOwned + 'static, T: 'static>(
        &self,
        mut spec: Spec,
        bytes: Result<Vec<u8>, Fault>,
        pick: fn(Vec<V>) -> T,
    ) -> Request<T> {
        spec.element = ElementType::VALUE;
        let mut task = Task::new(spec);
        task.refusal = bytes.as_ref().err().cloned();
        self.find(task, bytes.unwrap_or_default(), move |input, blocks| {
            let values = blocks.into_iter().flatten().map(|mut block| decode(block.bytes()));
            values.collect::<Result<_, _>>().map(pick).map_err(|fault| (fault, input))
        })
    }

    fn find<S: SendData + 'static, T: 'static>(
        &self,
        mut task: Task,
        input: S,
        finish: impl FnOnce(S, Vec<Option<Block>>) -> Result<T, (Fault, S)> + Send + 'static,
    ) -> Request<T> {
        let found = task.found.insert(Found::new(Shape::of::<S::Element>().align)).clone();
        self.try_lend(
            task.spec.kind.name(),
            self.starter(&task, Some(input.element_count()), 0),
            (input, Nothing, Output::Kept),
            |input, _| input,
            move |_, input, _| finish(input, found.take()),
        )
    }
}

fn into_elements<T: Element>(block: Option<Block>) -> Result<Vec<T>, Fault> {
    let Some(mut block) = block else { return Ok(Vec::new()) };
    let (bytes, Shape { kind, size, .. }) = (block.bytes().len(), Shape::of::<T>());
    if bytes % size != 0 {
        let what = format_args!("a block has {bytes} bytes, but {kind} here has {size} each");
        return Err(Fault::new(ErrorKind::Mismatch, what));
    }
    match T::PLAIN {
        Some(plain) => Ok(block.into_vec(plain)),
        None => unpack_all(block.bytes()).collect::<Result<_, _>>().map_err(corrupt::<T>),
    }
}
