//! A communicator that is called through either API, so that each case is written once.
//!
//! With `Api::Blocking` no method here ever suspends, and the cases need no executor.

use std::mem::take;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use rankwire::{Communicator, Rank, Tag, op};

use super::Result;

pub const PING: Tag = 0;
pub const DATA: Tag = 1;
pub const FIRST_FREE_TAG: Tag = 2;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Api {
    /// Owned buffers, awaited under tokio
    Async,
    /// Borrowed slices and `wait`, with no tokio runtime
    Blocking,
}

/// Awaits a request or waits for it, as the `Comm`'s API says. A function would add a future, whose
/// cost shows in a message's.
macro_rules! finish {
    ($comm:expr, $request:expr) => {
        match $comm.api {
            $crate::bench::comm::Api::Async => $request.await,
            $crate::bench::comm::Api::Blocking => $request.wait(),
        }
    };
}
pub(super) use finish;

pub struct Comm {
    pub world: Communicator,
    pub api: Api,
    pub rank: Rank,
    pub ranks: usize,
}

impl Comm {
    pub async fn open(api: Api) -> Result<Comm> {
        let world = match api {
            Api::Async => rankwire::init().await?,
            Api::Blocking => rankwire::init().wait()?,
        };
        Ok(Comm { rank: world.rank(), ranks: world.size(), world, api })
    }

    pub async fn close(self) -> Result<()> {
        Ok(finish!(self, self.world.shutdown())?)
    }

    pub async fn send(&self, peer: Rank, tag: Tag, data: &mut Vec<u64>) -> Result<()> {
        match self.api {
            Api::Async => *data = self.world.send(peer, tag, take(data)).await?,
            Api::Blocking => self.world.send_slice(peer, tag, data)?,
        }
        Ok(())
    }

    pub async fn recv(&self, peer: Rank, tag: Tag, data: &mut Vec<u64>) -> Result<()> {
        match self.api {
            Api::Async => *data = self.world.recv_into(peer, tag, take(data)).await?.data,
            Api::Blocking => _ = self.world.recv_slice(peer, tag, data)?,
        }
        Ok(())
    }

    pub async fn barrier(&self) -> Result<()> {
        Ok(finish!(self, self.world.barrier())?)
    }

    /// The largest of all ranks' values, place by place.
    pub async fn largest(&self, values: Vec<f64>) -> Result<Vec<f64>> {
        Ok(finish!(self, self.world.allreduce(values, op::Max))?)
    }
}

/// Runs a future that uses a `Comm` with `Api::Blocking`.
pub fn run_blocking<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => unreachable!("the blocking API awaits no request"),
    }
}
