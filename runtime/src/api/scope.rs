//! Lending parts of the caller's own arrays, for as long as a closure runs.
//!
//! A borrowed send is always staged, so it can go on from a copy if the closure fails. A scope
//! therefore never waits for a peer that has failed too.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;

use super::{Communicator, Request, Source, Status, TagFilter};
use crate::base::{Borrowed, Error, Rank, RecvData, Result, Scattered, SendData, Tag};

/// Operations on borrowed memory. See [`Communicator::scope`].
pub struct Scope<'env> {
    communicator: &'env Communicator,
    sends: RefCell<Vec<Request<()>>>,
    receives: RefCell<Vec<Option<Request<Status>>>>,
    /// Invariant, so that nothing shorter than the scope can be lent.
    borrows: PhantomData<&'env mut &'env ()>,
}

/// A receive that its [`Scope`] waits for, unless [`wait`](Self::wait) does so first.
#[derive(Debug)]
pub struct ScopedReceive<'scope, 'env> {
    scope: &'scope Scope<'env>,
    index: usize,
}

impl Communicator {
    /// Lends parts of arrays to several operations at once, while `work` computes on the rest. It
    /// returns when they have all ended, with the first error.
    ///
    /// If `work` fails or panics, receives that have not matched are cancelled, and sends go on from
    /// copies. This blocks, like the `_slice` methods, and takes only plain elements.
    ///
    /// ```
    /// # use rankwire_runtime::{Communicator, Result};
    /// fn shift(world: &Communicator, line: &mut [f64], left: usize, right: usize) -> Result<f64> {
    ///     let (ghost, own) = line.split_at_mut(1);
    ///     world.scope(|scope| {
    ///         scope.recv_into(left, 0, ghost);
    ///         scope.send(right, 0, &own[own.len() - 1..]);
    ///         Ok(own.iter().sum())
    ///     })
    /// }
    /// ```
    ///
    /// What is lent can't be touched until the scope has ended:
    ///
    /// ```compile_fail,E0506
    /// # fn race(world: &rankwire_runtime::Communicator, line: &mut [f64]) {
    /// world.scope(|scope| {
    ///     scope.send(1, 0, &line[..]);
    ///     line[0] = 1.0;
    ///     Ok::<_, rankwire_runtime::Error>(())
    /// });
    /// # }
    /// ```
    pub fn scope<'env, T, E: From<Error>>(
        &'env self,
        work: impl FnOnce(&Scope<'env>) -> Result<T, E>,
    ) -> Result<T, E> {
        self.shared().assert_may_block();
        let (sends, receives) = Default::default();
        let scope = Scope { communicator: self, sends, receives, borrows: PhantomData };
        let result = work(&scope)?;
        let count = scope.receives.borrow().len();
        for index in 0..count {
            scope.wait_for(index).transpose()?;
        }
        while let Some(send) = scope.sends.borrow_mut().pop() {
            send.wait()?;
        }
        Ok(result)
    }
}

impl<'env> Scope<'env> {
    /// Starts sending a slice, an array view or a [`Strided`](crate::Strided) view of one.
    pub fn send<B: SendData + Borrowed + 'env>(&self, dest: Rank, tag: Tag, data: B) {
        // SAFETY: the borrow outlasts the scope, which ends or detaches the send.
        let data = unsafe { Scattered::<B::Element, false>::borrowed(data.memory().into_staged()) };
        let request = self.communicator.send(dest, tag, data);
        self.sends
            .borrow_mut()
            .push(request.then(|sent| sent.map(drop).map_err(Error::without_buffer)));
    }

    /// Starts receiving into the start of one.
    pub fn recv_into<B: RecvData + Borrowed + 'env>(
        &self,
        source: impl Into<Source>,
        tag: impl Into<TagFilter>,
        mut data: B,
    ) -> ScopedReceive<'_, 'env> {
        // SAFETY: the borrow outlasts the scope, which ends the receive.
        let data =
            unsafe { Scattered::<B::Element, false>::borrowed(data.memory_mut().into_staged()) };
        let request = self.communicator.recv_into(source, tag, data);
        let request =
            request.then(|received| received.map(|it| it.status).map_err(Error::without_buffer));
        let mut receives = self.receives.borrow_mut();
        receives.push(Some(request));
        ScopedReceive { scope: self, index: receives.len() - 1 }
    }
}

impl Scope<'_> {
    fn wait_for(&self, index: usize) -> Option<Result<Status>> {
        let receive = self.receives.borrow_mut()[index].take();
        receive.map(Request::wait)
    }
}

impl ScopedReceive<'_, '_> {
    /// Blocks until the receive has ended, and describes its message.
    pub fn wait(self) -> Result<Status> {
        self.scope.wait_for(self.index).expect("only this takes it before the scope ends")
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        self.sends.get_mut().drain(..).for_each(Request::detach);
        let receives = self.receives.get_mut();
        receives.iter_mut().flatten().for_each(|receive| _ = receive.cancel());
        receives.drain(..).flatten().for_each(|receive| _ = receive.wait());
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(self.communicator).finish()
    }
}
