//! One reliable-connected queue pair: making it, connecting it, and posting to it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, ptr, thread};

use rustix::io::Errno;

use super::address::{PortInfo, RemoteAddress};
use super::completions::Completions;
use super::library::{Handle, check};
use super::locked;
use super::port::Class;
use super::slots::{SharedQueue, Slot, Slots};
use super::sys::*;

/// The first fills a request of 256 bytes on ConnectX. Other NICs take less, and can't be asked.
const INLINE_SIZES: [usize; 3] = [MOST_INLINE, 96, 32];
pub(super) const MOST_INLINE: usize = 220;
/// Seven is the most, but Soft-RoCE takes that to mean for ever.
const RETRIES: u8 = 6;
/// What RoCE fabrics are run with: it outlasts their pauses, and a lost last packet costs no more.
const USUAL_TIMEOUT: Duration = Duration::from_secs(1);
/// A peer without receive buffers is asked again every 0.64 ms, for ever: it may be only stopped,
/// and the control channel judges who is alive.
const NOT_READY_DELAY: u8 = 12;
const FOR_EVER: u8 = 7;
const HOP_LIMIT: u8 = 64;
/// Between tries to resolve a peer's address.
const PAUSE: Duration = Duration::from_millis(50);

/// What a send holds. It is the high half of the immediate word, and the credits returned are the low.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// The lane's next bytes.
    Bytes,
    Note,
    /// Nothing but those credits.
    Credits,
}

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Send(Content),
    Read(RemoteAddress),
    Write(RemoteAddress),
    /// A write of nothing, which only the peer's NIC sees.
    Probe,
    Add(RemoteAddress, u64),
    CompareSwap {
        at: RemoteAddress,
        expected: u64,
        new: u64,
    },
}

/// A work request.
pub(super) struct Request {
    pub id: u64,
    pub verb: Verb,
    pub local: ibv_sge,
    /// For a send, the credits that it returns.
    pub credits: u16,
    /// The local bytes are copied as it is posted, and need no registration.
    pub is_inline: bool,
    pub is_signalled: bool,
    /// It waits for the reads and atomics before it.
    pub is_fenced: bool,
}

/// Where a pair's arrivals go.
#[derive(Clone)]
pub(super) enum Receives {
    Shared(Arc<SharedQueue>),
    /// A queue of its own, with room for this many.
    Own(usize),
}

/// How long a NIC waits before it sends a packet again: 4.096 us times two to this power.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct AckTimeout(u8);

/// The other end of a pair.
#[derive(Clone, Copy)]
pub(super) struct Remote {
    pub port: PortInfo,
    pub number: u32,
    /// Both directions number their packets from here.
    pub first_packet: u32,
}

pub(super) struct Pair {
    pair: Handle<ibv_qp>,
    post_send: unsafe extern "C" fn(*mut ibv_qp, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int,
    completions: Arc<Completions>,
    receives: Receives,
    pub number: u32,
    /// The longest inline request that was granted.
    pub inline: usize,
}

impl Content {
    /// Splits an immediate word.
    #[inline]
    pub fn of(immediate: u32) -> (Self, u16) {
        let word = u32::from_be(immediate);
        let content = match word >> 16 {
            0 => Self::Bytes,
            1 => Self::Note,
            _ => Self::Credits,
        };
        (content, word as u16)
    }
}

impl Verb {
    /// Whether it writes to local memory.
    pub fn brings_bytes(self) -> bool {
        !matches!(self, Self::Send(_) | Self::Write(_) | Self::Probe)
    }
}

impl AckTimeout {
    /// By default the tries together take no longer than `patience` needs.
    pub fn new(set: Option<Duration>, patience: Duration) -> Self {
        let share = (patience / u32::from(RETRIES + 1)).max(Duration::from_millis(50));
        let wanted = set.unwrap_or(share.min(USUAL_TIMEOUT));
        (1..31).map(Self).find(|timeout| timeout.duration() >= wanted).unwrap_or(Self(31))
    }

    fn duration(self) -> Duration {
        Duration::from_nanos(4096 << self.0)
    }
}

impl Pair {
    pub fn new(
        completions: &Arc<Completions>,
        receives: Receives,
        depth: usize,
    ) -> io::Result<Self> {
        let device = &completions.device;
        let create = |inline: usize| {
            // SAFETY: zeros are valid attributes, and the pair is dropped before the queues.
            unsafe {
                let mut wanted: ibv_qp_init_attr = mem::zeroed();
                (wanted.send_cq, wanted.recv_cq) =
                    (completions.queue.get(), completions.queue.get());
                (wanted.max_send_wr, wanted.max_send_sge) = (depth as u32, 1);
                (wanted.max_inline_data, wanted.qp_type) = (inline as u32, IBV_QPT_RC);
                match &receives {
                    Receives::Shared(shared) => wanted.srq = shared.queue.get(),
                    &Receives::Own(count) => {
                        (wanted.max_recv_wr, wanted.max_recv_sge) = (count as u32, 1);
                    }
                }
                let made = (device.verbs.ibv_create_qp)(device.domain.get(), &mut wanted);
                io::Result::Ok(Self {
                    pair: Handle::new(made, device.verbs.ibv_destroy_qp)?,
                    post_send: device.operations().post_send,
                    completions: completions.clone(),
                    receives: receives.clone(),
                    number: (*made).qp_num,
                    inline: (wanted.max_inline_data as usize).min(MOST_INLINE),
                })
            }
        };
        let [first, others @ ..] = INLINE_SIZES;
        let made =
            others.into_iter().fold(create(first), |made, size| made.or_else(|_| create(size)));
        let pair = made.map_err(|cause| locked::explain("a queue pair", &cause))?;
        pair.enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, |to| {
            (to.port_num, to.qp_access_flags) = (device.choice.port.number, device.remote_access());
        })?;
        Ok(pair)
    }

    /// Readies it for sending and receiving. The kernel resolves the peer's address meanwhile, which
    /// can take a second and fail, and is tried for as long as a packet would be.
    pub fn connect(&self, remote: Remote, class: Class, timeout: AckTimeout) -> io::Result<()> {
        let choice = &self.completions.device.choice;
        let mask = (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN)
            | (IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        let limits = &choice.port.limits;
        let route = |to: &mut ibv_qp_attr| {
            to.path_mtu = choice.mtu.min(remote.port.mtu).code().into();
            (to.dest_qp_num, to.rq_psn) = (remote.number, remote.first_packet);
            (to.max_dest_rd_atomic, to.min_rnr_timer) = (limits.reads_served, NOT_READY_DELAY);
            let path = &mut to.ah_attr;
            (path.is_global, path.port_num, path.hop_limit) = (1, choice.port.number, HOP_LIMIT);
            (path.dgid, path.sgid_index) = (remote.port.gid.octets(), choice.gid.index);
            (path.traffic_class, path.sl) = (class.traffic_class, class.service_level);
        };
        let deadline = Instant::now() + timeout.duration() * u32::from(RETRIES + 1);
        while let Err(cause) = self.enter(IBV_QPS_RTR, mask, route) {
            let may_pass =
                matches!(Errno::from_io_error(&cause), Some(Errno::TIMEDOUT | Errno::HOSTUNREACH));
            if !may_pass || Instant::now() >= deadline {
                return Err(cause);
            }
            thread::sleep(PAUSE);
        }

        let mask = (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY)
            | (IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
        self.enter(IBV_QPS_RTS, mask, |to| {
            (to.timeout, to.retry_cnt, to.rnr_retry) = (timeout.0, RETRIES, FOR_EVER);
            to.sq_psn = remote.first_packet;
            to.max_rd_atomic = limits.reads_started.min(remote.port.reads_served);
        })
    }

    /// Stops it for good. What was posted completes with an error, and the peer is shut out.
    pub fn stop(&self) {
        // This fails only where the device is gone, which stops it too.
        let _ = self.enter(IBV_QPS_ERR, 0, |_| ());
    }

    fn enter(&self, state: u32, mask: u32, fill: impl FnOnce(&mut ibv_qp_attr)) -> io::Result<()> {
        // SAFETY: the attributes are plain numbers.
        let mut attributes: ibv_qp_attr = unsafe { mem::zeroed() };
        attributes.qp_state = state;
        fill(&mut attributes);
        let (verbs, mask) = (self.completions.device.verbs, (mask | IBV_QP_STATE) as c_int);
        // SAFETY: the pair is alive.
        check(unsafe { (verbs.ibv_modify_qp)(self.pair.get(), &mut attributes, mask) })
    }

    #[inline]
    pub fn receive_into(&self, slot: Slot, slots: &Slots) -> io::Result<()> {
        if let Receives::Shared(shared) = &self.receives {
            return shared.receive_into(slot, slots);
        }
        let post = self.completions.device.operations().post_recv;
        // SAFETY: the slot is registered, and nobody holds it until its completion.
        slots.lend(slot, |request| unsafe { post(self.pair.get(), request, &mut ptr::null_mut()) })
    }

    /// # Safety
    /// Inline bytes are readable now. Any others belong to the NIC until the request completes.
    #[inline(always)]
    pub unsafe fn post(&mut self, mut request: Request) -> io::Result<()> {
        // SAFETY: zeros are a valid request, with no successor.
        let mut work: ibv_send_wr = unsafe { mem::zeroed() };
        (work.wr_id, work.sg_list, work.num_sge) = (request.id, &mut request.local, 1);
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        work.send_flags = flag(request.is_inline, IBV_SEND_INLINE)
            | flag(request.is_signalled, IBV_SEND_SIGNALED)
            | flag(request.is_fenced, IBV_SEND_FENCE);
        match request.verb {
            Verb::Send(content) => {
                work.opcode = IBV_WR_SEND_WITH_IMM;
                work.imm_data = ((content as u32) << 16 | u32::from(request.credits)).to_be();
            }
            Verb::Probe => (work.opcode, work.num_sge) = (IBV_WR_RDMA_WRITE, 0),
            Verb::Read(at) | Verb::Write(at) => {
                let is_read = request.verb.brings_bytes();
                work.opcode = if is_read { IBV_WR_RDMA_READ } else { IBV_WR_RDMA_WRITE };
                (work.remote_addr, work.operand.rkey) = (at.address, at.key);
            }
            Verb::Add(at, term) => {
                (work.opcode, work.operand.compare_add) = (IBV_WR_ATOMIC_FETCH_AND_ADD, term);
                (work.remote_addr, work.atomic_rkey) = (at.address, at.key);
            }
            Verb::CompareSwap { at, expected, new } => {
                (work.opcode, work.operand.compare_add) = (IBV_WR_ATOMIC_CMP_AND_SWP, expected);
                (work.remote_addr, work.atomic_rkey, work.swap) = (at.address, at.key, new);
            }
        }
        // SAFETY: the caller's promise.
        check(unsafe { (self.post_send)(self.pair.get(), &mut work, &mut ptr::null_mut()) })
    }
}
