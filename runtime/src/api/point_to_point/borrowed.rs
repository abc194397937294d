//! The forms that work on borrowed slices, and block.

use super::{Filter, To, block, status};
use crate::api::staging::{Output, Regions};
use crate::api::{Communicator, Source, Status, TagFilter};
use crate::base::{Element, ElementType, Rank, Result, Shape, Tag};
use crate::engine::Engine;
use crate::request::{Delivery, Target};
use crate::transfer::Mode;

impl Communicator {
    /// The blocking form of [`send`](Self::send).
    #[inline]
    pub fn send_slice<T: Element>(&self, dest: Rank, tag: Tag, data: &[T]) -> Result<()> {
        self.shared().assert_may_block();
        if self.send_small(dest, tag, data) {
            return Ok(());
        }
        self.send_borrowed(
            "send_slice",
            To(dest, tag, ElementType::of::<T>()),
            Mode::Standard,
            data,
        )
    }

    /// The blocking form of [`send_sync`](Self::send_sync).
    pub fn send_sync_slice<T: Element>(&self, dest: Rank, tag: Tag, data: &[T]) -> Result<()> {
        self.send_borrowed(
            "send_sync_slice",
            To(dest, tag, ElementType::of::<T>()),
            Mode::Synchronous,
            data,
        )
    }

    /// The blocking form of [`recv_into`](Self::recv_into).
    pub fn recv_slice<T: Element>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
        data: &mut [T],
    ) -> Result<Status> {
        let filter = Filter(source.into(), tag.into());
        let delivery = self.receive_borrowed("recv_slice", filter, false, data)?;
        Ok(status(self.group(), &delivery, Shape::of::<T>().size))
    }

    /// The blocking form of [`recv_into`](Self::recv_into) with a [`Truncating`](crate::Truncating)
    /// buffer.
    #[inline]
    pub fn recv_truncating_slice(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
        bytes: &mut [u8],
    ) -> Result<Status> {
        let filter = Filter(source.into(), tag.into());
        let delivery = self.receive_borrowed("recv_truncating_slice", filter, true, bytes)?;
        let status = status(self.group(), &delivery, 1);
        if status.len > bytes.len() {
            bytes.copy_from_slice(&block(delivery).bytes()[..bytes.len()]);
        }
        Ok(status)
    }

    /// The blocking form of [`send_recv`](Self::send_recv).
    pub fn send_recv_slice<S: Element, R: Element>(
        &self,
        dest: Rank,
        send_tag: Tag,
        outgoing: &[S],
        source: impl Into<Source>,
        recv_tag: impl Into<TagFilter>,
        incoming: &mut [R],
    ) -> Result<Status> {
        let (to, filter) =
            (To(dest, send_tag, ElementType::of::<S>()), Filter(source.into(), recv_tag.into()));
        let (slices, shape) = ((outgoing, incoming, Output::Overwritten), Shape::of::<R>());
        let delivery = self.lend_and_wait("send_recv_slice", slices, |engine, lent| {
            self.post_both(engine, to, filter, lent, Target::Into(lent.output, shape))
        })?;
        Ok(status(self.group(), &delivery, shape.size))
    }

    #[inline(always)]
    fn receive_borrowed<T: Element>(
        &self,
        name: &'static str,
        filter: Filter,
        spills: bool,
        data: &mut [T],
    ) -> Result<Option<Delivery>> {
        self.lend_and_block::<u8, T>(name, (&[], data, Output::Overwritten), |lent| {
            self.post_into(filter.0, filter.1, lent.output, Shape::of::<T>(), spills).map(Some)
        })
    }

    #[inline(never)]
    fn send_borrowed<T: Element>(
        &self,
        name: &'static str,
        to: To,
        mode: Mode,
        data: &[T],
    ) -> Result<()> {
        let start = |engine: &mut Engine, lent: Regions| {
            Ok(engine.send(&self.outgoing(to, mode, lent.input, None)?))
        };
        self.lend_and_wait::<T, u8>(name, (data, &mut [], Output::Overwritten), start).map(drop)
    }
}
