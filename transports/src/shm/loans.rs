//! The sources and sinks that a link holds, and the copies that use them up.

use std::collections::VecDeque;
use std::io;

use foldhash::HashMap;
use rankwire_runtime::Rank;
use rankwire_runtime::transport::{Inbox, RemoteKey, Sink, Source};

use super::channel::{Incoming, Outgoing};
use super::copy_mode::CopyMode;

#[derive(Default)]
pub(super) struct Loans {
    pub sources: VecDeque<Source>,
    /// How much of the first source is in the ring.
    sent: usize,
    pub sinks: VecDeque<Sink>,
    /// How much of the first sink is filled.
    filled: usize,
    /// Sinks for remote reads, each with its address in the peer.
    pub reads: VecDeque<(u64, Sink)>,
    exposed: HashMap<RemoteKey, Source>,
    exposures: u64,
    pub withdrawn: Vec<Source>,
}

impl Loans {
    /// The key is the source's address, then a serial number: one buffer may be exposed twice.
    pub fn expose(&mut self, source: Source) -> RemoteKey {
        self.exposures += 1;
        let address = source.as_ptr().expose_provenance() as u64;
        let key = RemoteKey(bytemuck::cast([address, self.exposures]));
        self.exposed.insert(key, source);
        key
    }

    pub fn withdraw(&mut self, key: RemoteKey) {
        self.withdrawn.extend(self.exposed.remove(&key));
    }

    pub fn queue_read(&mut self, key: RemoteKey, offset: u64, sink: Sink) {
        let [address, _]: [u64; 2] = bytemuck::cast(key.0);
        self.reads.push_back((address.wrapping_add(offset), sink));
    }

    /// Copies up to `budget` bytes into the bulk ring. Returns whether any fitted.
    pub fn send(
        &mut self,
        peer: Rank,
        to: &mut Outgoing,
        budget: usize,
        inbox: &mut dyn Inbox,
    ) -> bool {
        let mut left = budget;
        while let Some(source) = self.sources.front() {
            left -= to.bulk.write_with(
                &to.memory,
                left.min(source.size() - self.sent),
                |offset, len| {
                    to.memory.pack(offset, source, self.sent, len);
                    self.sent += len;
                },
            );
            if self.sent < source.size() {
                break;
            }
            self.sent = 0;
            self.sources.pop_front().into_iter().for_each(|source| inbox.sent(peer, source));
        }
        left < budget
    }

    /// Copies about `budget` bytes at most out of the bulk ring. Returns how many.
    pub fn receive(
        &mut self,
        peer: Rank,
        from: &mut Incoming,
        budget: usize,
        inbox: &mut dyn Inbox,
    ) -> io::Result<usize> {
        let mut spent = 0;
        while let Some(sink) = self.sinks.front_mut()
            && spent < budget
            && from.bulk.available(&from.memory)? > 0
        {
            let count =
                from.bulk.read_with(&from.memory, sink.size() - self.filled, |offset, len| {
                    from.memory.unpack(offset, sink, self.filled, len)
                });
            (self.filled, spent) = (self.filled + count, spent + count);
            if self.filled == sink.size() {
                self.filled = 0;
                self.sinks.pop_front().into_iter().for_each(|sink| inbox.received(peer, sink));
            }
        }
        Ok(spent)
    }

    /// Does the next remote read. Returns its length, or zero if there was none.
    pub fn read(
        &mut self,
        peer: Rank,
        from: &Incoming,
        inbox: &mut dyn Inbox,
    ) -> io::Result<usize> {
        let Some((address, sink)) = self.reads.front_mut() else { return Ok(0) };
        let len = sink.len();
        from.read(*address, sink).map_err(|cause| {
            io::Error::new(cause.kind(), format!("can't read the peer's memory: {cause}"))
        })?;
        self.reads.pop_front().into_iter().for_each(|(_, sink)| inbox.received(peer, sink));
        Ok(len)
    }

    /// Hands everything back as it is. Returns whether there was anything.
    pub fn return_all(&mut self, peer: Rank, inbox: &mut dyn Inbox) -> bool {
        let Self { sources, sinks, reads, exposed, withdrawn, .. } = std::mem::take(self);
        let sources = sources.into_iter().chain(exposed.into_values()).chain(withdrawn);
        let sinks = sinks.into_iter().chain(reads.into_iter().map(|(_, sink)| sink));
        sources.map(|source| inbox.sent(peer, source)).count()
            + sinks.map(|sink| inbox.received(peer, sink)).count()
            > 0
    }

    /// How the sinks will be filled, if there are some and it is the same for all.
    #[inline]
    pub fn waiting(&self) -> Option<CopyMode> {
        match (self.reads.is_empty(), self.sinks.is_empty()) {
            (false, true) => Some(CopyMode::OneCopy),
            (true, false) => Some(CopyMode::TwoCopies),
            _ => None,
        }
    }

    pub fn is_sending(&self) -> bool {
        !self.sources.is_empty() || !self.exposed.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
            && self.sinks.is_empty()
            && self.reads.is_empty()
            && self.exposed.is_empty()
            && self.withdrawn.is_empty()
    }
}
