//! The states of one connection.

use rankwire_runtime::os::Interest;
use socket2::Socket;

use super::greeting::PartialGreeting;

#[derive(Default)]
pub(super) enum Connection {
    #[default]
    Closed,
    Dialling {
        socket: Socket,
        stage: Stage,
        answer: PartialGreeting,
        attempt: u32,
    },
    /// It will be dialled again.
    Pausing,
    /// Only the peer's own connection can open it. That is on its way, unless the rail is left out.
    Crossed,
    Open {
        socket: Socket,
        interest: Interest,
    },
}

impl Connection {
    /// Its socket, once it is open.
    #[inline]
    pub fn socket(&self) -> Option<&Socket> {
        if let Self::Open { socket, .. } = self { Some(socket) } else { None }
    }
}

/// What a connection that is being dialled waits for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    Connecting,
    /// The echo of a short probe, which shows that the path is up and the connection accepted.
    Short,
    /// The echo of a probe that fills a segment.
    Full {
        follows_short: bool,
    },
    Welcome,
}

/// Whether a rail carries segments of the size that both interfaces allow.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Width {
    #[default]
    Full,
    /// One was lost, as it would also be to an outage or to a full accept queue.
    Doubtful,
    /// Another was lost, just after a short one had passed.
    Narrow,
}
