//! Sending and receiving between two ranks.

mod borrowed;
mod quick;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::staging::{Output, Regions, corrupt};
use super::{Communicator, Message, Request, Source, Status, TagFilter};
use crate::base::{
    Block, Element, ElementType, ErrorKind, Fault, Group, MAX_TAG, Memory, Nothing, Rank, RecvData,
    Region, Result, SendData, Shape, StagedLoan, Tag, decode, encode, unpack_all,
};
use crate::engine::Engine;
use crate::request::{Delivery, OpId, Outcome, Received, Started, Target};
use crate::tagged::Wanted;
use crate::transfer::{LONGEST_BUFFERED, Mode, Outgoing};
use crate::wire::Label;

/// Where a send goes, and what it holds.
#[derive(Clone, Copy)]
struct To(Rank, Tag, ElementType);

/// What a receive accepts.
#[derive(Clone, Copy)]
pub(super) struct Filter(pub Source, pub TagFilter);

const VALUE: &Shape = &Shape { kind: ElementType::VALUE, size: 1, align: 1 };

impl Communicator {
    /// Sends a buffer, and hands it back once it is free. That says nothing of its arrival.
    ///
    /// A message of up to 4 KiB completes at once, until a few hundred KiB of earlier ones wait for
    /// their receives. Then it waits too, which holds a producer to its consumer's pace, unless that
    /// would deadlock. A larger one may wait for its receive in any case.
    /// In `select!`, the send goes on.
    #[inline(always)]
    pub fn send<B: SendData + 'static>(&self, dest: Rank, tag: Tag, buffer: B) -> Request<B> {
        if self.send_at_once(dest, tag, &buffer) {
            return Request::ended(Ok(buffer));
        }
        self.send_in_full(dest, tag, buffer)
    }

    #[inline(never)]
    fn send_in_full<B: SendData + 'static>(&self, dest: Rank, tag: Tag, buffer: B) -> Request<B> {
        self.send_owned(
            "send",
            To(dest, tag, ElementType::of::<B::Element>()),
            Mode::Standard,
            buffer,
            |b| b,
        )
    }

    /// Like [`send`](Self::send), but completes only after a receive has matched the message.
    pub fn send_sync<B: SendData + 'static>(&self, dest: Rank, tag: Tag, buffer: B) -> Request<B> {
        self.send_owned(
            "send_sync",
            To(dest, tag, ElementType::of::<B::Element>()),
            Mode::Synchronous,
            buffer,
            |b| b,
        )
    }

    /// Like [`send`](Self::send), but the bytes are free again when the call returns. They are
    /// copied only if they can't leave at once, and up to 64 KiB count as a small message.
    /// In `select!`, the send goes on.
    #[inline]
    pub fn send_copy(&self, dest: Rank, tag: Tag, bytes: &[u8]) -> Request<()> {
        if self.send_small(dest, tag, bytes) {
            return Request::ended(Ok(()));
        }
        self.send_copy_in_full(dest, tag, bytes)
    }

    #[inline(never)]
    fn send_copy_in_full(&self, dest: Rank, tag: Tag, bytes: &[u8]) -> Request<()> {
        const NAME: &str = "send_copy";
        let to = To(dest, tag, u8::TYPE);
        let started = self.lend_briefly(bytes, |engine, payload| {
            let message = self.outgoing(to, Mode::Standard, payload, None)?;
            Ok(match engine.send_eager(&message) {
                true => Some(None),
                // A long one is copied outside the engine's lock.
                false if bytes.len() > LONGEST_BUFFERED => None,
                false => Some(engine.announce(&Outgoing { mode: Mode::Buffered, ..message })),
            })
        });
        match started.transpose() {
            Some(started) => self.request(NAME, started, |_, outcome| {
                outcome.map(drop).map_err(|fault| fault.during(NAME))
            }),
            None => self.send_owned(NAME, to, Mode::Standard, bytes.to_vec(), drop),
        }
    }

    /// Sends any serde value, for [`recv_value`](Self::recv_value). It is encoded during the call.
    /// In `select!`, the send goes on.
    pub fn send_value<V: Serialize + ?Sized>(
        &self,
        dest: Rank,
        tag: Tag,
        value: &V,
    ) -> Request<()> {
        match encode(value) {
            Ok(bytes) => self.send_owned(
                "send_value",
                To(dest, tag, VALUE.kind),
                Mode::Standard,
                bytes,
                drop,
            ),
            Err(fault) => self.start("send_value", |_| Err(fault), |_, _| Ok(())),
        }
    }

    /// Receives a message of any length into a new vector.
    ///
    /// In `select!`, no message is lost or overtaken.
    pub fn recv<T: Element>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Request<Message<Vec<T>>> {
        let (filter, target) =
            (Filter(source.into(), tag.into()), Target::Allocate(Shape::of::<T>()));
        self.start(
            "recv",
            |engine| self.post_receive(engine, filter, target).map(Some),
            into_elements,
        )
    }

    /// Receives into the start of a buffer, whose length is the most elements that fit.
    ///
    /// In `select!`, no message is lost or overtaken.
    #[inline(always)]
    pub fn recv_into<B: RecvData + 'static>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
        buffer: B,
    ) -> Request<Message<B>> {
        let (source, tag, shape) = (source.into(), tag.into(), Shape::of::<B::Element>());
        let post = |into| self.post_into(source, tag, into, shape, B::TRUNCATES);
        self.receive_owned(buffer, post, |lent| {
            self.post_in_full(Filter(source, tag), target::<B>(lent), lent.len())
        })
    }

    /// Receives what [`send_value`](Self::send_value) sent. If `V` can't hold that very value, it
    /// fails with [`WrongType`](crate::ErrorKind::WrongType), and the message stays available.
    ///
    /// In `select!`, no message is lost or overtaken.
    pub fn recv_value<V: DeserializeOwned + 'static>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Request<Message<V>> {
        let (filter, this) = (Filter(source.into(), tag.into()), self.clone());
        self.start(
            "recv_value",
            |engine| self.post_receive(engine, filter, Target::Allocate(VALUE)).map(Some),
            move |_, delivery| this.decode_or_refuse(delivery),
        )
    }

    fn decode_or_refuse<V: DeserializeOwned>(
        &self,
        delivery: Option<Delivery>,
    ) -> Result<Message<V>, Fault> {
        let status = status(self.group(), &delivery, 1);
        let mut delivery = delivery.expect("a receive delivers");
        let decoded = decode(delivery.block.as_mut().expect("the receive allocated").bytes());
        if decoded.as_ref().is_err_and(|fault| fault.kind == ErrorKind::WrongType) {
            let context = self.group().context;
            self.shared().call(|engine| engine.protocol.receiver().refuse_value(context, delivery));
        }
        Ok(Message { data: decoded?, status })
    }

    /// Sends one buffer while it receives into another, so that a ring of ranks can't deadlock.
    ///
    /// If it fails, the error holds `(outgoing, incoming)`, and no message has been consumed.
    /// In `select!`, the send goes on and the receive is cancelled.
    pub fn send_recv<S: SendData + 'static, R: RecvData + 'static>(
        &self,
        dest: Rank,
        send_tag: Tag,
        outgoing: S,
        source: impl Into<Source>,
        recv_tag: impl Into<TagFilter>,
        incoming: R,
    ) -> Request<(S, Message<R>)> {
        let (to, filter) = (
            To(dest, send_tag, ElementType::of::<S::Element>()),
            Filter(source.into(), recv_tag.into()),
        );
        self.lend(
            "send_recv",
            (outgoing, incoming, Output::Streamed),
            |engine, lent| self.post_both(engine, to, filter, lent, target::<R>(lent)),
            |outgoing, incoming| (outgoing, incoming),
            |group, (outgoing, data), delivery| (outgoing, received(group, data, delivery)),
        )
    }

    /// Waits until a message could be received, and describes it. Its length is in bytes.
    ///
    /// Another task may receive it first; [`try_recv`](Self::try_recv) has no such gap.
    /// In `select!`, nothing is lost.
    pub fn probe(&self, source: impl Into<Source>, tag: impl Into<TagFilter>) -> Request<Status> {
        let filter = Filter(source.into(), tag.into());
        self.start(
            "probe",
            |engine| self.post_receive(engine, filter, Target::Nowhere).map(Some),
            |group, delivery| Ok(status(group, &delivery, 1)),
        )
    }

    /// Describes a message that could be received now. Its length is in bytes. Fails if none can
    /// ever come.
    pub fn try_probe(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Status>> {
        let filter = Filter(source.into(), tag.into());
        let found = self.shared().test(|engine| self.peek(engine, filter), found_nothing);
        let found = found.map_err(|fault| fault.during("try_probe"))?;
        Ok(found.is_some().then(|| status(self.group(), &found, 1)))
    }

    /// Claims a message that could be received now, in one step, so that no other task can take
    /// it. Fails if none can ever come.
    ///
    /// The request is ready at once for a small message. A large one still has to be fetched.
    pub fn try_recv<T: Element>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
    ) -> Result<Option<Request<Message<Vec<T>>>>> {
        const NAME: &str = "try_recv";
        let (filter, target) =
            (Filter(source.into(), tag.into()), Target::Allocate(Shape::of::<T>()));
        let claimed = self.shared().test(
            |engine| {
                let found = self.peek(engine, filter)?;
                let op = found.map(|_| self.post_receive(engine, filter, target)).transpose();
                engine.pump();
                op
            },
            found_nothing,
        );
        let claimed = claimed.map_err(|fault| fault.during(NAME))?;
        Ok(claimed.map(|op| self.start(NAME, |_| Ok(Some(op)), into_elements)))
    }

    #[inline(always)]
    pub(super) fn receive_owned<B: RecvData + 'static>(
        &self,
        buffer: B,
        post: impl FnOnce(Region) -> Result<OpId, Fault>,
        post_staged: impl FnOnce(Regions) -> Result<OpId, Fault>,
    ) -> Request<Message<B>> {
        const NAME: &str = "recv_into";
        let Some(plain) = B::Element::PLAIN.filter(|_| B::IS_SLICE) else {
            let buffers = (Nothing, buffer, Output::Streamed);
            let post = |lent: Result<Regions, Fault>| post_staged(lent?).map(Some);
            return self.lend_unlocked(
                NAME,
                post,
                buffers,
                |_, buffer| buffer,
                |group, data, delivery| Ok(received(group, data, delivery)),
            );
        };
        self.lend_to_receive((buffer, plain), post, |draft| {
            Box::new((NAME, |group: &Group, outcome: Outcome| match outcome {
                Ok(delivery) => Ok(received(group, draft.data, delivery)),
                Err(fault) => Err(fault.during(NAME).with_buffer(draft.data)),
            }))
        })
    }

    #[inline]
    fn send_owned<B: SendData + 'static, T: 'static>(
        &self,
        name: &'static str,
        to: To,
        mode: Mode,
        buffer: B,
        result: impl FnOnce(B) -> T + Send + 'static,
    ) -> Request<T> {
        self.lend(
            name,
            (buffer, Nothing, Output::Streamed),
            |engine, lent| {
                Ok(engine.send(&self.outgoing(to, mode, lent.input, lent.staged_input)?))
            },
            |buffer, _| buffer,
            |_, buffer, _| result(buffer),
        )
    }

    #[inline]
    fn outgoing(
        &self,
        To(dest, tag, element): To,
        mode: Mode,
        payload: Region,
        staged: Option<StagedLoan>,
    ) -> Result<Outgoing, Fault> {
        let label = Label::Tagged { tag: check_tag(tag)?, element };
        Ok(Outgoing {
            peer: self.peer(dest)?,
            context: self.group().context,
            label,
            payload,
            staged,
            mode,
        })
    }

    #[inline]
    pub(super) fn wanted(&self, Filter(source, tag): Filter) -> Result<Wanted<'_>, Fault> {
        let peer = if let Source::Rank(rank) = source { Some(self.peer(rank)?) } else { None };
        let tag = if let TagFilter::Tag(tag) = tag { Some(check_tag(tag)?) } else { None };
        Ok(Wanted { group: self.group(), peer, tag })
    }

    #[inline(always)]
    fn post_receive(
        &self,
        engine: &mut Engine,
        filter: Filter,
        target: Target,
    ) -> Result<OpId, Fault> {
        engine.protocol.port.membership.check_open()?;
        engine.protocol.receiver().receive(self.wanted(filter)?, target)
    }

    fn peek(&self, engine: &mut Engine, filter: Filter) -> Result<Option<Delivery>, Fault> {
        engine.protocol.port.membership.check_open()?;
        engine.protocol.receiver().peek(self.wanted(filter)?)
    }

    fn post_both(
        &self,
        engine: &mut Engine,
        to: To,
        filter: Filter,
        lent: Regions,
        target: Target,
    ) -> Started {
        let message = self.outgoing(to, Mode::Prompt, lent.input, lent.staged_input)?;
        let op = self.post_receive(engine, filter, target)?;
        engine.send_within(op, &message);
        Ok(Some(op))
    }
}

pub(super) fn found_nothing<T>(found: &Result<Option<T>, Fault>) -> bool {
    matches!(found, Ok(None))
}

#[inline]
fn check_tag(tag: Tag) -> Result<Tag, Fault> {
    let too_high = || Fault::invalid(format_args!("tag {tag} is above the highest, {MAX_TAG}"));
    (tag <= MAX_TAG).then_some(tag).ok_or_else(too_high)
}

#[inline]
pub(super) fn status(group: &Group, delivery: &Option<Delivery>, element_size: usize) -> Status {
    let &Delivery { peer, tag, bytes, .. } = delivery.as_ref().expect("a receive delivers");
    Status::of(group, Received { peer: peer as u32, tag, bytes: bytes as u64 }, element_size)
}

#[inline]
pub(super) fn target<B: RecvData>(lent: Regions) -> Target {
    let shape = Shape::of::<B::Element>();
    match (lent.staged_output, B::TRUNCATES) {
        (Some(staged), spills) => Target::Staged { staged, shape, spills },
        (None, true) => Target::Spilling(lent.output, shape),
        (None, false) => Target::Into(lent.output, shape),
    }
}

#[inline(always)]
fn received<B: RecvData + 'static>(
    group: &Group,
    mut data: B,
    delivery: Option<Delivery>,
) -> Message<B> {
    let status = status(group, &delivery, Shape::of::<B::Element>().size);
    if B::TRUNCATES
        && let (Memory::Slice(elements), Some(plain)) = (data.memory_mut(), B::Element::PLAIN)
        && status.len > elements.len()
    {
        let start = plain.bytes_mut(elements);
        start.copy_from_slice(&block(delivery).bytes()[..start.len()]);
    }
    Message { data, status }
}

fn block(delivery: Option<Delivery>) -> Block {
    *delivery.and_then(|delivery| delivery.block).expect("the receive allocated")
}

fn into_elements<T: Element>(
    group: &Group,
    delivery: Option<Delivery>,
) -> Result<Message<Vec<T>>, Fault> {
    let status = status(group, &delivery, Shape::of::<T>().size);
    let mut block = block(delivery);
    let data = match T::PLAIN {
        Some(plain) => block.into_vec(plain),
        None => unpack_all(block.bytes()).collect::<Result<_, _>>().map_err(corrupt::<T>)?,
    };
    Ok(Message { data, status })
}
