//! Lets one rank fetch an allgather's table for all the ranks of its host.
//!
//! Before it gives the hub its entry, each rank tries to bind an abstract Unix socket whose name
//! follows from the key. The one that can is the leader, and the others wait in its accept queue. So
//! by the time that the table exists, they are all there. The leader passes them a file that holds it.
//! Nothing here must work: a rank that gets no table asks the hub itself.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

use rankwire_runtime::transport::JobKey;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};

use crate::control::table::Table;
use crate::system::process::is_same_user;
use crate::system::sealed::{self, Mapping};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// The most ranks that wait for one leader. Files in transit count against `ulimit -n`.
const FOLLOWERS: i32 = 255;

/// A rank that finds a leader's queue full tries the next name. With a `somaxconn` of 128, these hold
/// the largest job on one host.
const NAMES: u8 = 32;

pub(super) enum Relay {
    Leader(OwnedFd),
    Follower(OwnedFd),
    Alone,
}

impl Relay {
    /// `round` counts the job's allgathers.
    pub fn join(key: &JobKey, round: u8) -> Self {
        let take = |index| {
            let name = key.prove("rankwire relay name", &[round, index]);
            let name = format!("rankwire-{}", hex::encode(&name[..16]));
            let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
            let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None)?;
            if net::bind(&socket, &address).is_ok() {
                return net::listen(&socket, FOLLOWERS).map(|()| Self::Leader(socket));
            }
            net::connect(&socket, &address)?;
            if is_same_user(socket.as_fd()) { Ok(Self::Follower(socket)) } else { Err(Errno::PERM) }
        };
        (0..NAMES).find_map(|index| take(index).ok()).unwrap_or(Self::Alone)
    }

    /// A follower's table. `WouldBlock` if the leader has not sent it within `patience`.
    pub fn receive(&self, size: usize, patience: Duration) -> io::Result<Table> {
        let Self::Follower(socket) = self else { return Err(io::ErrorKind::NotConnected.into()) };
        let patience = Timespec::try_from(patience).map_err(io::Error::other)?;
        // If it is interrupted, the read finds nothing.
        let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&patience));
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
        let parts = &mut [IoSliceMut::new(&mut byte)];
        net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let file = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut files) => files.next().map(File::from),
            _ => None,
        });
        let file = file.ok_or(io::ErrorKind::UnexpectedEof)?;
        Table::new(Mapping::new(&file, Table::limit(size))?, size)
    }

    /// Never blocks. Followers that are left when it fails see their connections close.
    pub fn pass_on(self, table: &Table) -> io::Result<()> {
        let Self::Leader(listener) = self else { return Ok(()) };
        let file = sealed::file("rankwire-table", table.as_bytes())?;
        let files = [file.as_fd()];
        let followers = std::iter::from_fn(|| net::accept_with(&listener, FLAGS).ok());
        for follower in followers.take(FOLLOWERS as usize + 1).filter(|it| is_same_user(it.as_fd()))
        {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            control.push(SendAncillaryMessage::ScmRights(&files));
            // It may have died.
            let _ =
                net::sendmsg(follower, &[IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn followers_get_their_leaders_table_or_hear_at_once_that_it_is_gone() {
        let key = JobKey::new(bytemuck::cast([getrandom::u64().unwrap(); 4]));
        let table = Table::unpack(&Table::pack([vec![1; 500], vec![2]].into_iter()), 2).unwrap();
        let [leader, first, second] = [0; 3].map(|round| Relay::join(&key, round));
        let kind = |relay: &Relay, seconds| {
            relay.receive(2, Duration::from_secs(seconds)).err().unwrap().kind()
        };
        assert_eq!(kind(&first, 0), io::ErrorKind::WouldBlock);
        leader.pass_on(&table).unwrap();
        for follower in [first, second] {
            assert_eq!(follower.receive(2, Duration::ZERO).unwrap().to_vecs(), table.to_vecs());
        }

        let [leader, follower] = [1; 2].map(|round| Relay::join(&key, round));
        drop(leader);
        assert_eq!(kind(&follower, 30), io::ErrorKind::ConnectionReset);
    }
}
