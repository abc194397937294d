//! An open device, and memory that is registered with it.
//!
//! No registration is cached: each ends before its memory is handed back, so none can go stale.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{io, mem, ptr, slice};

use rdma_mummy_sys::{
    ibv_access_flags, ibv_atomic_cap, ibv_context, ibv_device_attr, ibv_event_type, ibv_gid_entry,
    ibv_mr, ibv_pd, ibv_port_attr, ibv_port_state, ibv_qp,
};

use super::library::{self, AsyncEvent, Functions};
use super::locked;
use super::port::{self, Gid, Mtu, Options, Port, PortChoice};

const GID_TYPE_ROCE_V2: u32 = 2;
/// Reads and atomics in flight on one queue pair. Common NICs allow no more.
const MOST_READS: c_int = 16;

/// An object of the library's, and the function that destroys it.
pub(super) struct Handle<T>(NonNull<T>, unsafe extern "C" fn(*mut T) -> c_int);

// SAFETY: libibverbs lets any thread use any of its objects.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes what a constructor has just returned, or its `errno`.
    ///
    /// # Safety
    /// `destroy` is the object's destructor, and what the object was made from outlives the handle.
    pub unsafe fn new(
        made: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        NonNull::new(made).map(|made| Self(made, destroy)).ok_or_else(io::Error::last_os_error)
    }

    #[inline]
    pub fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the constructor's contract.
        unsafe { (self.1)(self.get()) };
    }
}

/// Turns a function's returned `errno` into a result.
pub(super) fn check(code: c_int) -> io::Result<()> {
    match code {
        0 => Ok(()),
        1.. => Err(io::Error::from_raw_os_error(code)),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(super) struct Device {
    pub domain: Handle<ibv_pd>,
    pub context: Handle<ibv_context>,
    pub verbs: &'static Functions,
    pub choice: PortChoice,
    pub has_atomics: bool,
    /// The reads and atomics that one queue pair may start, and may serve, at once.
    pub reads_started: u8,
    pub reads_served: u8,
    pub max_completions: usize,
    /// The bytes of users' memory that may still be locked.
    room: AtomicUsize,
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
    Window,
}

/// Memory that the NIC can reach until this is dropped.
pub(super) struct Registration {
    region: Handle<ibv_mr>,
    pub local_key: u32,
    pub remote_key: u32,
    charge: usize,
    device: Arc<Device>,
}

impl Device {
    /// Looks at every device, and keeps the one with the best port.
    pub fn open(options: &Options, job: IpAddr, ranks: usize) -> io::Result<Arc<Self>> {
        let verbs = library::functions()?;
        let (mut contexts, mut ports, mut refusal) = (Vec::new(), Vec::new(), None);
        for (name, context) in open_all(verbs) {
            match context.and_then(|context| Ok((survey(verbs, &name, &context)?, context))) {
                Ok(((attributes, found), context)) => {
                    ports.extend(found);
                    contexts.push((name, context, attributes));
                }
                Err(cause) if options.device.as_ref().is_none_or(|set| *set == name) => {
                    refusal = Some(io::Error::other(format!(
                        "the device {name} can't be opened ({cause}); this user needs access to \
                         /dev/infiniband, and enough locked memory (`ulimit -l`)"
                    )));
                }
                Err(_) => {}
            }
        }
        let choice =
            port::choose(&ports, options, job).map_err(|error| refusal.unwrap_or(error))?;
        let chosen = contexts.into_iter().find(|(name, ..)| *name == choice.port.device);
        let (_, context, attributes) = chosen.expect("the port is of one of the devices");
        // SAFETY: the context is open, and is dropped after the domain.
        let domain =
            unsafe { Handle::new((verbs.ibv_alloc_pd)(context.get()), verbs.ibv_dealloc_pd) }
                .map_err(|cause| locked::explain("a protection domain", &cause))?;
        let device = Self {
            domain,
            context,
            verbs,
            choice,
            has_atomics: attributes.atomic_cap != ibv_atomic_cap::IBV_ATOMIC_NONE,
            reads_started: attributes.max_qp_init_rd_atom.clamp(1, MOST_READS) as u8,
            reads_served: attributes.max_qp_rd_atom.clamp(1, MOST_READS) as u8,
            max_completions: attributes.max_cqe.max(0) as usize,
            room: AtomicUsize::new(locked::room_for_users(ranks)),
        };
        rustix::io::ioctl_fionbio(device.events(), true)?;
        Ok(Arc::new(device))
    }

    /// Readable while there is an [`Event`].
    pub fn events(&self) -> BorrowedFd<'_> {
        // SAFETY: the context keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.context.get()).async_fd) }
    }

    pub fn next_event(&self) -> Option<Event> {
        use ibv_event_type as Kind;
        let mut event = AsyncEvent { element: ptr::null_mut(), kind: 0 };
        // SAFETY: the context is open, and its descriptor doesn't block.
        check(unsafe { (self.verbs.ibv_get_async_event)(self.context.get(), &mut event) }).ok()?;
        let among = |kinds: [Kind; 3]| kinds.map(|kind| kind as u32).contains(&event.kind);
        let of_a_pair =
            [Kind::IBV_EVENT_QP_FATAL, Kind::IBV_EVENT_QP_REQ_ERR, Kind::IBV_EVENT_QP_ACCESS_ERR];
        let fatal = [Kind::IBV_EVENT_DEVICE_FATAL, Kind::IBV_EVENT_CQ_ERR, Kind::IBV_EVENT_SRQ_ERR];
        let meaning = match (among(of_a_pair), among(fatal)) {
            // SAFETY: these events name a queue pair, which lives until they are acknowledged.
            (true, _) => Event::PairFailed(unsafe { (*event.element.cast::<ibv_qp>()).qp_num }),
            (_, true) => Event::Fatal,
            _ => Event::Harmless,
        };
        // SAFETY: each event is acknowledged once.
        unsafe { (self.verbs.ibv_ack_async_event)(&mut event) };
        Some(meaning)
    }

    pub fn is_port_up(&self) -> bool {
        query_port(self.verbs, &self.context, self.choice.port.number)
            .is_ok_and(|port| port.state == ibv_port_state::IBV_PORT_ACTIVE)
    }

    /// The library's words for a completion's status.
    pub fn describe(&self, status: u32) -> String {
        // SAFETY: it returns a static string for any number.
        unsafe { CStr::from_ptr((self.verbs.ibv_wc_status_str)(status)) }.to_string_lossy().into()
    }

    /// Registers users' memory, if the limit on locked memory leaves room.
    ///
    /// # Safety
    /// As for [`Self::register_own`].
    pub unsafe fn register(
        self: &Arc<Self>,
        bytes: *const [u8],
        purpose: Use,
    ) -> Option<Registration> {
        // It may straddle a page at each end. Where pages are larger, the kernel still keeps the limit.
        let charge = bytes.len() + 2 * 4096;
        let take = |room: usize| room.checked_sub(charge);
        self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()?;
        // SAFETY: the caller's promise.
        let mut registration = unsafe { self.register_own(bytes, purpose) }.ok();
        match &mut registration {
            Some(registration) => registration.charge = charge,
            None => _ = self.room.fetch_add(charge, Ordering::Relaxed),
        }
        registration
    }

    /// # Safety
    /// The bytes outlive the registration. For a sink or a window, the NIC may change them.
    pub unsafe fn register_own(
        self: &Arc<Self>,
        bytes: *const [u8],
        purpose: Use,
    ) -> io::Result<Registration> {
        let access = match purpose {
            Use::Source => ibv_access_flags(0),
            Use::Sink => ibv_access_flags::IBV_ACCESS_LOCAL_WRITE,
            Use::Exposure => ibv_access_flags::IBV_ACCESS_REMOTE_READ,
            Use::Window => ibv_access_flags::IBV_ACCESS_LOCAL_WRITE | self.remote_access(),
        };
        let (start, verbs) = (bytes.cast_mut().cast(), self.verbs);
        // SAFETY: the caller's promise, and the registration keeps the domain.
        let (region, local_key, remote_key) = unsafe {
            let made = (verbs.ibv_reg_mr)(self.domain.get(), start, bytes.len(), access.0 as c_int);
            (Handle::new(made, verbs.ibv_dereg_mr)?, (*made).lkey, (*made).rkey)
        };
        Ok(Registration { region, local_key, remote_key, charge: 0, device: self.clone() })
    }

    /// All that a peer can be allowed.
    pub fn remote_access(&self) -> ibv_access_flags {
        let moves =
            ibv_access_flags::IBV_ACCESS_REMOTE_READ | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE;
        if self.has_atomics { moves | ibv_access_flags::IBV_ACCESS_REMOTE_ATOMIC } else { moves }
    }
}

impl Registration {
    pub fn address(&self) -> u64 {
        // SAFETY: the region is alive.
        unsafe { (*self.region.get()).addr as u64 }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.device.room.fetch_add(self.charge, Ordering::Relaxed);
    }
}

fn open_all(verbs: &Functions) -> Vec<(String, io::Result<Handle<ibv_context>>)> {
    let mut count = 0;
    // SAFETY: the list holds `count` devices, and those that are open stay valid without it.
    unsafe {
        let list = (verbs.ibv_get_device_list)(&mut count);
        // So it is where the kernel has no RDMA at all.
        if list.is_null() {
            return Vec::new();
        }
        let open = |&device| {
            let name = CStr::from_ptr((verbs.ibv_get_device_name)(device)).to_string_lossy();
            (name.into(), Handle::new((verbs.ibv_open_device)(device), verbs.ibv_close_device))
        };
        let opened = slice::from_raw_parts(list, count as usize).iter().map(open).collect();
        (verbs.ibv_free_device_list)(list);
        opened
    }
}

fn query_port(
    verbs: &Functions,
    context: &Handle<ibv_context>,
    number: u8,
) -> io::Result<ibv_port_attr> {
    // SAFETY: the attributes are plain numbers, and the context is open.
    unsafe {
        let mut port = mem::zeroed();
        check((verbs.ibv_query_port)(context.get(), number, &mut port)).map(|()| port)
    }
}

fn survey(
    verbs: &Functions,
    name: &str,
    context: &Handle<ibv_context>,
) -> io::Result<(ibv_device_attr, Vec<Port>)> {
    // SAFETY: the attributes are plain numbers, and the context is open.
    let device = unsafe {
        let mut device: ibv_device_attr = mem::zeroed();
        check((verbs.ibv_query_device)(context.get(), &mut device)).map(|()| device)?
    };
    let ports = (1..=device.phys_port_cnt).map(|number| query_port(verbs, context, number));
    let ports = ports.collect::<io::Result<Vec<_>>>()?;

    let most = ports.iter().map(|port| port.gid_tbl_len.max(0) as usize).sum();
    let mut table = Vec::<ibv_gid_entry>::with_capacity(most);
    // SAFETY: there is room for `most` entries, and it says how many it has filled.
    unsafe {
        let size = size_of::<ibv_gid_entry>();
        let filled = (verbs._ibv_query_gid_table)(context.get(), table.as_mut_ptr(), most, 0, size);
        table.set_len(filled.try_into().map_err(|_| io::Error::from_raw_os_error(-filled as i32))?);
    }
    let gid = |entry: &ibv_gid_entry| {
        // SAFETY: every view of a GID is the same 16 bytes.
        let address = Ipv6Addr::from(unsafe { entry.gid.raw });
        let index = entry.gid_index.try_into().ok()?;
        (entry.gid_type == GID_TYPE_ROCE_V2).then_some(Gid { index, address })
    };
    let describe = |(number, port): (u8, ibv_port_attr)| {
        let entries = table.iter().filter(|entry| entry.port_num == u32::from(number));
        Some(Port {
            device: name.into(),
            number,
            is_up: port.state == ibv_port_state::IBV_PORT_ACTIVE,
            mtu: Mtu::from_code(port.active_mtu.max(1))?,
            max_message: port.max_msg_sz as usize,
            gids: entries.filter_map(gid).collect(),
        })
    };
    Ok((device, (1..=u8::MAX).zip(ports).filter_map(describe).collect()))
}
