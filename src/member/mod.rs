//! A rank's end of the control channel: a blocking socket, read by one sleeping thread.

mod allgather;
#[cfg(target_os = "linux")]
mod relay;
pub(crate) mod reporter;
mod sender;
mod stall;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rankwire_runtime::node::{Node, Standing};
use rankwire_runtime::transport::JobKey;

use crate::Rank;
use crate::control::heartbeat::{Heartbeat, Probe};
use crate::control::reader::{hung_up, silence};
use crate::control::wire::{Caller, Decoder, Down, Hello, MAX_FRAME, Role, Up, frame};
use crate::control::{BEATS, handshake};
pub(crate) use sender::Sender;
use stall::StallWatch;

/// A rank that the hub has admitted.
#[derive(Debug)]
pub(crate) struct Member {
    pub sender: Arc<Sender>,
    /// This host's address on the way to the hub.
    pub ip: IpAddr,
    /// Whether the launcher placed every rank on one host.
    pub one_host: bool,
    rank: Rank,
    size: usize,
    key: JobKey,
    /// How many allgathers it has begun.
    rounds: u8,
    /// Frames that were read ahead of their turn.
    deferred: VecDeque<Down>,
    decoder: Decoder,
    liveness: Duration,
    heartbeat: Heartbeat,
    /// Reads that have timed out since the last frame, and how many make one heartbeat interval.
    timeouts: (u32, u32),
    stalls: StallWatch,
}

/// What a rank needs in order to call the hub.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub rank: Rank,
    pub size: usize,
    pub hub: SocketAddr,
    pub key: JobKey,
}

impl Member {
    pub fn enter(
        ticket: &Ticket,
        host: String,
        timeout: Duration,
        liveness: Duration,
    ) -> io::Result<Self> {
        let &Ticket { rank, size, hub, .. } = ticket;
        let stalls = StallWatch::new(size);
        let per_beat = (liveness / BEATS).as_nanos().div_ceil(stalls.interval.as_nanos()) as u32;
        let connect = || {
            let mut stream = handshake::dial(hub, &ticket.key, timeout)?;
            stream.set_read_timeout(Some(liveness / BEATS / per_beat))?;
            stream.set_write_timeout(Some(liveness))?;
            stream.write_all(&frame(&Hello { role: Role::Rank { rank, size, host }, liveness }))?;
            io::Result::Ok((stream.local_addr()?.ip(), stream))
        };
        let (ip, stream) = connect().map_err(|error| {
            io::Error::other(format!("rank {rank} cannot join its launcher at {hub}: {error}"))
        })?;
        let sender = Arc::new(Sender::new(stream));
        let decoder = Decoder::new((size + 1) * MAX_FRAME);
        let probe = Probe { hub, key: ticket.key.clone(), caller: Caller::Rank(rank), liveness };
        let (heartbeat, timeouts, one_host) = (Heartbeat::probing(probe), (0, per_beat), false);
        let mut member = Self {
            sender,
            ip,
            one_host,
            rank,
            size,
            key: ticket.key.clone(),
            rounds: 0,
            deferred: VecDeque::new(),
            decoder,
            liveness,
            heartbeat,
            timeouts,
            stalls,
        };
        match member.next() {
            Ok(Down::Welcome { one_host }) => member.one_host = one_host,
            other => return Err(start_error(other)),
        }
        Ok(member)
    }

    /// Has the hub take this rank's timeline, into `directory` on the hub's host.
    pub fn ask_for_trace(&mut self, directory: &std::path::Path) -> io::Result<()> {
        self.sender.send(&reporter::enrol(directory, self.size)?);
        match self.next() {
            Ok(Down::Traced) => Ok(()),
            other => Err(start_error(other)),
        }
    }

    /// Tells the engine of its peers for as long as the hub is there, and returns why it is not.
    pub fn serve(&mut self, node: &Node) -> io::Error {
        loop {
            if let Some(report) = self.stalls.look(node) {
                self.sender.send(&report);
            }
            let Some(next) = self.next_or_pause().transpose() else { continue };
            let (peer, standing) = match next {
                Ok(Down::Beat) => {
                    node.watch_links(BEATS);
                    continue;
                }
                Ok(Down::Decision(decision)) => {
                    node.on_decision(decision);
                    continue;
                }
                Ok(Down::Excused(peer)) if peer < self.size => {
                    node.excuse(peer);
                    continue;
                }
                Ok(Down::Explain(number)) => {
                    self.sender.send(&Up::Snapshot(number, node.snapshot()));
                    continue;
                }
                Ok(Down::Departures { leaving, done }) => {
                    let leaving = leaving.iter().map(|peer| (peer, Standing::Leaving));
                    leaving
                        .chain(done.iter().map(|peer| (peer, Standing::Done)))
                        .filter(|&(peer, _)| peer < self.size && peer != self.rank)
                        .for_each(|(peer, standing)| node.peer_is(peer, standing));
                    continue;
                }
                Ok(Down::Leaving(peer)) => (peer, Standing::Leaving),
                Ok(Down::Done(peer)) => (peer, Standing::Done),
                Ok(Down::Dead(peer, cause)) => (peer, Standing::Dead(cause)),
                Ok(Down::Farewell) => {
                    self.sender.close();
                    continue;
                }
                Ok(_) => return out_of_turn(),
                Err(error) => return error,
            };
            if peer >= self.size {
                return out_of_turn();
            }
            if peer != self.rank {
                node.peer_is(peer, standing);
            }
        }
    }

    /// The next frame that is not a heartbeat.
    fn next(&mut self) -> io::Result<Down> {
        loop {
            match self.next_or_pause()? {
                None | Some(Down::Beat) => {}
                Some(message) => return Ok(message),
            }
        }
    }

    /// The next frame, or nothing after a pause. A heartbeat has been answered.
    fn next_or_pause(&mut self) -> io::Result<Option<Down>> {
        if let Some(message) = self.deferred.pop_front() {
            return Ok(Some(message));
        }
        let mut space = [0; 4096];
        loop {
            match self.decoder.pop()? {
                Some(Down::Beat) => {
                    self.sender.send(&Up::Beat);
                    return Ok(Some(Down::Beat));
                }
                Some(Down::AskTime(asked)) => {
                    self.sender.send(&reporter::echo(asked));
                    return Ok(None);
                }
                Some(message) => return Ok(Some(message)),
                None => match (&self.sender.stream).read(&mut space) {
                    Ok(0) => return Err(hung_up()),
                    Ok(count) => {
                        self.decoder.push(&space[..count]);
                        self.heartbeat.heard();
                        self.timeouts.0 = 0;
                    }
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        let (count, per_beat) = &mut self.timeouts;
                        *count = (*count + 1) % *per_beat;
                        let is_alive = *count > 0 || self.heartbeat.count_silence();
                        return if is_alive { Ok(None) } else { Err(silence(self.liveness)) };
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                },
            }
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        // No thread is left to read the hub's answer to an exit.
        self.sender.close();
    }
}

fn out_of_turn() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it sent a frame that makes no sense here")
}

fn start_error(answer: io::Result<Down>) -> io::Error {
    let cause = match answer {
        Ok(Down::Refused(reason)) => return io::Error::other(reason),
        Ok(Down::Dead(rank, cause)) => {
            return io::Error::other(format!("rank {rank} {cause} while the job started"));
        }
        Ok(_) => out_of_turn(),
        Err(error) => error,
    };
    io::Error::other(format!("the launcher was lost while the job started: {cause}"))
}
