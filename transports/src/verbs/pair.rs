//! One reliable-connected queue pair: making it, connecting it, and posting to it.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem, ptr};

use rdma_mummy_sys::{
    atomic_t, ibv_post_send, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_init_attr,
    ibv_qp_state, ibv_qp_type, ibv_send_flags, ibv_send_wr, ibv_sge, ibv_wr_opcode, rdma_t,
};

use super::address::{EndpointInfo, RemoteAddress};
use super::completions::Completions;
use super::device::{Device, Handle, check};
use super::limits::DEPTH;
use super::locked;
use super::slots::Slots;

/// The first fills a request of 256 bytes on ConnectX. Other NICs take less, and can't be asked.
const INLINE_SIZES: [usize; 3] = [MOST_INLINE, 96, 32];
pub(super) const MOST_INLINE: usize = 220;
/// Seven is the most, but Soft-RoCE takes that to mean for ever.
const RETRIES: u8 = 6;
/// A peer without receive buffers is asked again every 0.64 ms, for ever: it may be only stopped,
/// and the control channel judges who is alive.
const NOT_READY_DELAY: u8 = 12;
const FOR_EVER: u8 = 7;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy)]
pub(super) enum Verb {
    Send,
    Read(RemoteAddress),
    Write(RemoteAddress),
    Add(RemoteAddress, u64),
    CompareSwap { at: RemoteAddress, expected: u64, new: u64 },
}

/// A work request.
pub(super) struct Request {
    pub id: u64,
    pub verb: Verb,
    pub local: ibv_sge,
    /// The local bytes are copied as it is posted, and need no registration.
    pub is_inline: bool,
    pub is_signalled: bool,
    /// It waits for the reads and atomics before it.
    pub is_fenced: bool,
}

pub(super) struct Pair {
    pair: Handle<ibv_qp>,
    device: Arc<Device>,
    pub number: u32,
    /// The longest inline request that was granted.
    pub inline: usize,
}

impl Verb {
    /// Whether it writes to local memory.
    pub fn brings_bytes(self) -> bool {
        !matches!(self, Self::Send | Self::Write(_))
    }
}

/// How long a NIC waits before it sends a packet again: 4.096 us times two to this power. Its tries
/// together outlast `patience`, but each takes from 67 ms to 17 s.
fn ack_timeout(patience: Duration) -> u8 {
    let outlasts =
        |&power: &u8| Duration::from_nanos(4096 << power) * u32::from(RETRIES + 1) >= patience;
    (14..22).find(outlasts).unwrap_or(22)
}

impl Pair {
    /// # Safety
    /// It is dropped before the two queues.
    pub unsafe fn new(
        device: &Arc<Device>,
        completions: &Completions,
        slots: &Slots,
    ) -> io::Result<Self> {
        let create = |inline: usize| {
            // SAFETY: zeros are valid attributes, and the caller keeps the queues.
            unsafe {
                let mut wanted: ibv_qp_init_attr = mem::zeroed();
                (wanted.send_cq, wanted.recv_cq) =
                    (completions.queue.get(), completions.queue.get());
                (wanted.srq, wanted.qp_type) = (slots.queue.get(), ibv_qp_type::IBV_QPT_RC);
                (wanted.cap.max_send_wr, wanted.cap.max_send_sge) = (DEPTH as u32, 1);
                wanted.cap.max_inline_data = inline as u32;
                let made = (device.verbs.ibv_create_qp)(device.domain.get(), &mut wanted);
                let pair = Handle::new(made, device.verbs.ibv_destroy_qp)?;
                let inline = (wanted.cap.max_inline_data as usize).min(MOST_INLINE);
                io::Result::Ok(Self {
                    pair,
                    device: device.clone(),
                    number: (*made).qp_num,
                    inline,
                })
            }
        };
        let [first, others @ ..] = INLINE_SIZES;
        let made =
            others.into_iter().fold(create(first), |made, size| made.or_else(|_| create(size)));
        made.map_err(|cause| locked::explain("a queue pair", &cause))
    }

    /// Readies it for sending and receiving. Both directions number their packets from `first`.
    pub fn connect(
        &mut self,
        peer: &EndpointInfo,
        number: u32,
        first: u32,
        traffic_class: u8,
        patience: Duration,
    ) -> io::Result<()> {
        let (device, choice) = (&self.device, &self.device.choice);
        let mask = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_ACCESS_FLAGS;
        self.enter(ibv_qp_state::IBV_QPS_INIT, mask, |to| {
            (to.port_num, to.qp_access_flags) = (choice.port.number, device.remote_access().0);
        })?;

        let mask = (Mask::IBV_QP_AV | Mask::IBV_QP_PATH_MTU | Mask::IBV_QP_DEST_QPN)
            | (Mask::IBV_QP_RQ_PSN | Mask::IBV_QP_MAX_DEST_RD_ATOMIC | Mask::IBV_QP_MIN_RNR_TIMER);
        self.enter(ibv_qp_state::IBV_QPS_RTR, mask, |to| {
            to.path_mtu = choice.mtu.min(peer.mtu).code().into();
            (to.dest_qp_num, to.rq_psn) = (number, first);
            (to.max_dest_rd_atomic, to.min_rnr_timer) = (device.reads_served, NOT_READY_DELAY);
            (to.ah_attr.is_global, to.ah_attr.port_num) = (1, choice.port.number);
            let route = &mut to.ah_attr.grh;
            (route.dgid.raw, route.sgid_index) = (peer.gid.octets(), choice.gid.index);
            (route.hop_limit, route.traffic_class) = (HOP_LIMIT, traffic_class);
        })?;

        let mask = (Mask::IBV_QP_TIMEOUT | Mask::IBV_QP_RETRY_CNT | Mask::IBV_QP_RNR_RETRY)
            | (Mask::IBV_QP_SQ_PSN | Mask::IBV_QP_MAX_QP_RD_ATOMIC);
        self.enter(ibv_qp_state::IBV_QPS_RTS, mask, |to| {
            (to.timeout, to.retry_cnt, to.rnr_retry) = (ack_timeout(patience), RETRIES, FOR_EVER);
            (to.sq_psn, to.max_rd_atomic) = (first, device.reads_started.min(peer.reads_served));
        })
    }

    /// Stops it for good. What was posted completes with an error, and the peer is shut out.
    pub fn stop(&mut self) {
        // This fails only where the device is gone, which stops it too.
        let _ = self.enter(ibv_qp_state::IBV_QPS_ERR, Mask(0), |_| ());
    }

    fn enter(
        &self,
        state: ibv_qp_state::Type,
        mask: Mask,
        fill: impl FnOnce(&mut ibv_qp_attr),
    ) -> io::Result<()> {
        // SAFETY: the attributes are plain numbers.
        let mut attributes: ibv_qp_attr = unsafe { mem::zeroed() };
        attributes.qp_state = state;
        fill(&mut attributes);
        let mask = (mask | Mask::IBV_QP_STATE).0 as c_int;
        // SAFETY: the pair is alive.
        check(unsafe { (self.device.verbs.ibv_modify_qp)(self.pair.get(), &mut attributes, mask) })
    }

    /// # Safety
    /// Inline bytes are readable now. Any others belong to the NIC until the request completes or
    /// their registration ends.
    #[inline(always)]
    pub unsafe fn post(&mut self, mut request: Request) -> io::Result<()> {
        // SAFETY: zeros are a valid request, with no successor.
        let mut work: ibv_send_wr = unsafe { mem::zeroed() };
        (work.wr_id, work.sg_list, work.num_sge) = (request.id, &mut request.local, 1);
        let flag = |is_set, flag: ibv_send_flags| if is_set { flag.0 } else { 0 };
        work.send_flags = flag(request.is_inline, ibv_send_flags::IBV_SEND_INLINE)
            | flag(request.is_signalled, ibv_send_flags::IBV_SEND_SIGNALED)
            | flag(request.is_fenced, ibv_send_flags::IBV_SEND_FENCE);
        let rdma = |at: RemoteAddress| rdma_t { remote_addr: at.address, rkey: at.key };
        let atomic = |at: RemoteAddress, compare_add, swap| atomic_t {
            remote_addr: at.address,
            compare_add,
            swap,
            rkey: at.key,
        };
        match request.verb {
            Verb::Send => work.opcode = ibv_wr_opcode::IBV_WR_SEND,
            Verb::Read(at) => {
                (work.opcode, work.wr.rdma) = (ibv_wr_opcode::IBV_WR_RDMA_READ, rdma(at));
            }
            Verb::Write(at) => {
                (work.opcode, work.wr.rdma) = (ibv_wr_opcode::IBV_WR_RDMA_WRITE, rdma(at));
            }
            Verb::Add(at, term) => {
                work.opcode = ibv_wr_opcode::IBV_WR_ATOMIC_FETCH_AND_ADD;
                work.wr.atomic = atomic(at, term, 0);
            }
            Verb::CompareSwap { at, expected, new } => {
                work.opcode = ibv_wr_opcode::IBV_WR_ATOMIC_CMP_AND_SWP;
                work.wr.atomic = atomic(at, expected, new);
            }
        }
        // SAFETY: the caller's promise.
        check(unsafe { ibv_post_send(self.pair.get(), &mut work, &mut ptr::null_mut()) })
    }
}
