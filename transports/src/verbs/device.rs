//! An open port, and memory that is registered with it.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::IpAddr;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr};

use super::library::{self, Functions, Handle, check};
use super::port::{self, Options, PortChoice};
use super::sys::*;
use super::{locked, survey};

pub(super) struct Device {
    pub domain: Handle<ibv_pd>,
    pub context: Handle<ibv_context>,
    pub verbs: &'static Functions,
    pub choice: PortChoice,
}

/// What the device says besides completions.
pub(super) enum Event {
    /// The queue pair of this number has failed.
    PairFailed(u32),
    Fatal,
    Harmless,
}

/// Who may do what to registered memory. This rank's NIC may always read it.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Source,
    Sink,
    Exposure,
    /// Any of those three.
    Messages,
    Window,
}

/// Memory that the NIC can reach until this is dropped.
pub(super) struct Registration {
    _region: Handle<ibv_mr>,
    pub local_key: u32,
    pub remote_key: u32,
    _device: Arc<Device>,
}

/// The ports that the options allow, the likeliest to work first. There is at least one.
pub(super) fn usable_ports(options: &Options, job: IpAddr) -> io::Result<Vec<PortChoice>> {
    let verbs = library::functions()?;
    let (mut ports, mut refusal) = (Vec::new(), None);
    for device in survey::open(verbs, |_| true) {
        let name = device.name.clone();
        match device.ports(verbs) {
            Ok(found) => ports.extend(found),
            Err(cause) if options.allows(&name) => refusal = Some(cannot_open(&name, &cause)),
            Err(_) => {}
        }
    }
    port::choose(&ports, options, job).map_err(|error| refusal.unwrap_or(error))
}

fn cannot_open(name: &str, cause: &io::Error) -> io::Error {
    io::Error::other(format!(
        "the device {name} can't be opened ({cause}); this user needs access to /dev/infiniband, \
         and enough locked memory (`ulimit -l`)"
    ))
}

impl Device {
    pub fn open(choice: &PortChoice) -> io::Result<Arc<Self>> {
        let (verbs, name) = (library::functions()?, &choice.port.device);
        let listed = survey::open(verbs, |listed| listed == name).pop();
        let context = listed.map_or(Err(io::ErrorKind::NotFound.into()), |listed| listed.context);
        let context = context.map_err(|cause| cannot_open(name, &cause))?;
        // SAFETY: the context is open, and is dropped after the domain.
        let domain =
            unsafe { Handle::new((verbs.ibv_alloc_pd)(context.get()), verbs.ibv_dealloc_pd) }
                .map_err(|cause| locked::explain("a protection domain", &cause))?;
        let device = Self { domain, context, verbs, choice: choice.clone() };
        rustix::io::ioctl_fionbio(device.events(), true)?;
        Ok(Arc::new(device))
    }

    /// Has the functions that the header calls inline.
    #[inline]
    pub fn operations(&self) -> &ibv_context {
        // SAFETY: the context is open, and this much of it never changes.
        unsafe { &*self.context.get() }
    }

    /// Readable while there is an [`Event`].
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw(self.operations().async_fd) }
    }

    pub fn next_event(&self) -> Option<Event> {
        let mut event = ibv_async_event { element: ptr::null_mut(), event_type: 0 };
        // SAFETY: the context is open, and its descriptor doesn't block.
        check(unsafe { (self.verbs.ibv_get_async_event)(self.context.get(), &mut event) }).ok()?;
        let meaning = match event.event_type {
            IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                // SAFETY: these events name a queue pair, which lives until they are acknowledged.
                Event::PairFailed(unsafe { (*event.element.cast::<ibv_qp>()).qp_num })
            }
            IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => Event::Fatal,
            _ => Event::Harmless,
        };
        // SAFETY: each event is acknowledged once.
        unsafe { (self.verbs.ibv_ack_async_event)(&mut event) };
        Some(meaning)
    }

    pub fn is_port_up(&self) -> bool {
        survey::query_port(self.verbs, &self.context, self.choice.port.number)
            .is_ok_and(|port| port.state == IBV_PORT_ACTIVE)
    }

    /// The library's words for a completion's status.
    pub fn describe(&self, status: u32) -> String {
        // SAFETY: it returns a static string for any number.
        unsafe { CStr::from_ptr((self.verbs.ibv_wc_status_str)(status)) }.to_string_lossy().into()
    }

    /// Pins the pages. Nothing touches them until a request names one of the keys.
    pub fn register(
        self: &Arc<Self>,
        (address, len): (usize, usize),
        purpose: Use,
    ) -> io::Result<Registration> {
        // A message is looked at only after its completion, so its bytes may land in any order.
        // That is faster on some CPUs, and ignored where the NIC can't do it.
        let access = match purpose {
            Use::Source => IBV_ACCESS_RELAXED_ORDERING,
            Use::Sink => IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_LOCAL_WRITE,
            Use::Exposure => IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_REMOTE_READ,
            Use::Messages => {
                IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ
            }
            Use::Window => IBV_ACCESS_LOCAL_WRITE | self.remote_access(),
        };
        let (start, verbs) = (ptr::with_exposed_provenance_mut(address), self.verbs);
        // SAFETY: the kernel checks the range, and the registration keeps the domain.
        let (_region, local_key, remote_key) = unsafe {
            let made =
                (verbs.ibv_reg_mr_iova2)(self.domain.get(), start, len, address as u64, access);
            (Handle::new(made, verbs.ibv_dereg_mr)?, (*made).lkey, (*made).rkey)
        };
        Ok(Registration { _region, local_key, remote_key, _device: self.clone() })
    }

    /// All that a peer can be allowed.
    pub fn remote_access(&self) -> u32 {
        let atomics =
            if self.choice.port.limits.has_atomics { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics
    }
}
