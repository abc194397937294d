//! The little of `<infiniband/verbs.h>` that is used, under its own names. A test compares every
//! offset and value with the installed header.
#![allow(non_camel_case_types, unsafe_code)]

use std::ffi::{c_char, c_int, c_void};

/// After each name comes how our size compares with the header's: a structure that only the
/// library allocates may end early, and one that it fills may have room to grow. A field is compared
/// with the header's of the same name, or with the one after `as`. Those that begin with `_` are gaps.
macro_rules! structures {
    ($($name:ident $size:tt { $($field:ident $(as $path:literal)?: $type:ty,)* })*) => {
        $(#[repr(C)]
        #[derive(Clone, Copy)]
        pub(super) struct $name {
            $(pub $field: $type,)*
        })*

        #[cfg(test)]
        fn layouts() -> Vec<String> {
            let mut claims = Vec::new();
            $(let name = concat!("struct ", stringify!($name));
            claims.push(format!("{} {} sizeof({name})", size_of::<$name>(), stringify!($size)));
            $(let path = [$($path,)? stringify!($field)][0];
            if !path.starts_with('_') {
                let (offset, size) = (std::mem::offset_of!($name, $field), size_of::<$type>());
                claims.push(format!("{offset} == offsetof({name}, {path})"));
                claims.push(format!("{size} == sizeof((({name} *)0)->{path})"));
            })*)*
            claims
        }
    };
}

macro_rules! constants {
    ($($name:ident = $value:expr,)*) => {
        $(pub(super) const $name: u32 = $value;)*

        #[cfg(test)]
        const VALUES: &[(&str, u32)] = &[$((stringify!($name), $name)),*];
    };
}

pub(super) enum ibv_pd {}

type Post<Queue, Request> =
    unsafe extern "C" fn(*mut Queue, *mut Request, *mut *mut Request) -> c_int;

/// What follows the remote address of a request.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) union Operand {
    pub rkey: u32,
    pub compare_add: u64,
}

structures! {
    ibv_device <= {
        _ops: [usize; 2],
        _types: [c_int; 2],
        name: [c_char; 64],
        _uverbs: [c_char; 64 + 256],
        ibdev_path: [c_char; 256],
    }
    ibv_context <= {
        _first: [usize; 12],
        poll_cq as "ops.poll_cq": unsafe extern "C" fn(*mut ibv_cq, c_int, *mut ibv_wc) -> c_int,
        req_notify_cq as "ops.req_notify_cq": unsafe extern "C" fn(*mut ibv_cq, c_int) -> c_int,
        _second: [usize; 7],
        post_srq_recv as "ops.post_srq_recv": Option<Post<ibv_srq, ibv_recv_wr>>,
        _third: [usize; 4],
        post_send as "ops.post_send": Post<ibv_qp, ibv_send_wr>,
        post_recv as "ops.post_recv": Post<ibv_qp, ibv_recv_wr>,
        _fourth: [usize; 5],
        _commands: c_int,
        async_fd: c_int,
        num_comp_vectors: c_int,
    }
    ibv_device_attr >= {
        _identity: [u64; 12],
        _vendor: [u32; 3],
        max_qp: c_int,
        _requests: [c_int; 5],
        max_cqe: c_int,
        _regions: [c_int; 2],
        max_qp_rd_atom: c_int,
        _reads: [c_int; 2],
        max_qp_init_rd_atom: c_int,
        _datagrams: c_int,
        atomic_cap: u32,
        _others: [c_int; 11],
        max_srq: c_int,
        max_srq_wr: c_int,
        _last: [u8; 7],
        phys_port_cnt: u8,
    }
    ibv_port_attr >= {
        state: u32,
        _max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: c_int,
        _flags: u32,
        max_msg_sz: u32,
        _subnet: [u8; 19],
        active_width: u8,
        active_speed: u8,
        _rest: [u8; 64],
    }
    ibv_gid_entry == {
        gid: [u8; 16],
        gid_index: u32,
        port_num: u32,
        gid_type: u32,
        _interface: u32,
        _alignment: [u64; 0],
    }
    ibv_async_event == {
        element: *mut c_void,
        event_type: u32,
    }
    ibv_mr <= {
        _place: [usize; 4],
        _handle: u32,
        lkey: u32,
        rkey: u32,
    }
    ibv_comp_channel <= {
        _context: usize,
        fd: c_int,
    }
    ibv_cq <= {
        _context: usize,
    }
    ibv_srq <= {
        _context: usize,
    }
    ibv_qp <= {
        _queues: [usize; 6],
        _handle: u32,
        qp_num: u32,
    }
    ibv_wc == {
        wr_id: u64,
        status: u32,
        _kind: [u32; 2],
        byte_len: u32,
        imm_data: u32,
        qp_num: u32,
        _rest: [u32; 4],
    }
    ibv_srq_init_attr == {
        _context: usize,
        max_wr as "attr.max_wr": u32,
        max_sge as "attr.max_sge": u32,
        _limit: u32,
    }
    ibv_qp_init_attr == {
        _context: usize,
        send_cq: *mut ibv_cq,
        recv_cq: *mut ibv_cq,
        srq: *mut ibv_srq,
        max_send_wr as "cap.max_send_wr": u32,
        max_recv_wr as "cap.max_recv_wr": u32,
        max_send_sge as "cap.max_send_sge": u32,
        max_recv_sge as "cap.max_recv_sge": u32,
        max_inline_data as "cap.max_inline_data": u32,
        qp_type: u32,
        _signals_all: c_int,
    }
    ibv_ah_attr == {
        _alignment: [u64; 0],
        dgid as "grh.dgid": [u8; 16],
        _flow: u32,
        sgid_index as "grh.sgid_index": u8,
        hop_limit as "grh.hop_limit": u8,
        traffic_class as "grh.traffic_class": u8,
        _lid: u16,
        sl: u8,
        _path: [u8; 2],
        is_global: u8,
        port_num: u8,
    }
    ibv_qp_attr >= {
        qp_state: u32,
        _current: u32,
        path_mtu: u32,
        _migration: [u32; 2],
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: u32,
        _capacity: [u32; 5],
        ah_attr: ibv_ah_attr,
        _alternative: ibv_ah_attr,
        _partitions: [u8; 6],
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        _rest: [u8; 11],
    }
    ibv_sge == {
        addr: u64,
        length: u32,
        lkey: u32,
    }
    ibv_recv_wr == {
        wr_id: u64,
        next: *mut ibv_recv_wr,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
    }
    ibv_send_wr >= {
        wr_id: u64,
        _next: usize,
        sg_list: *mut ibv_sge,
        num_sge: c_int,
        opcode: u32,
        send_flags: u32,
        imm_data: u32,
        remote_addr as "wr.rdma.remote_addr": u64,
        operand as "wr.atomic.compare_add": Operand,
        swap as "wr.atomic.swap": u64,
        atomic_rkey as "wr.atomic.rkey": u32,
        _rest: [u64; 7],
    }
}

constants! {
    IBV_FORK_DISABLED = 0,
    IBV_FORK_UNNEEDED = 2,
    IBV_ATOMIC_NONE = 0,
    IBV_PORT_ACTIVE = 4,
    IBV_GID_TYPE_ROCE_V2 = 2,
    IBV_EVENT_CQ_ERR = 0,
    IBV_EVENT_QP_FATAL = 1,
    IBV_EVENT_QP_REQ_ERR = 2,
    IBV_EVENT_QP_ACCESS_ERR = 3,
    IBV_EVENT_DEVICE_FATAL = 8,
    IBV_EVENT_SRQ_ERR = 14,
    IBV_ACCESS_LOCAL_WRITE = 1,
    IBV_ACCESS_REMOTE_WRITE = 1 << 1,
    IBV_ACCESS_REMOTE_READ = 1 << 2,
    IBV_ACCESS_REMOTE_ATOMIC = 1 << 3,
    IBV_ACCESS_RELAXED_ORDERING = 1 << 20,
    IBV_QPT_RC = 2,
    IBV_QPS_INIT = 1,
    IBV_QPS_RTR = 2,
    IBV_QPS_RTS = 3,
    IBV_QPS_ERR = 6,
    IBV_QP_STATE = 1,
    IBV_QP_ACCESS_FLAGS = 1 << 3,
    IBV_QP_PKEY_INDEX = 1 << 4,
    IBV_QP_PORT = 1 << 5,
    IBV_QP_AV = 1 << 7,
    IBV_QP_PATH_MTU = 1 << 8,
    IBV_QP_TIMEOUT = 1 << 9,
    IBV_QP_RETRY_CNT = 1 << 10,
    IBV_QP_RNR_RETRY = 1 << 11,
    IBV_QP_RQ_PSN = 1 << 12,
    IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
    IBV_QP_MIN_RNR_TIMER = 1 << 15,
    IBV_QP_SQ_PSN = 1 << 16,
    IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
    IBV_QP_DEST_QPN = 1 << 20,
    IBV_WR_RDMA_WRITE = 0,
    IBV_WR_SEND_WITH_IMM = 3,
    IBV_WR_RDMA_READ = 4,
    IBV_WR_ATOMIC_CMP_AND_SWP = 5,
    IBV_WR_ATOMIC_FETCH_AND_ADD = 6,
    IBV_SEND_FENCE = 1,
    IBV_SEND_SIGNALED = 1 << 1,
    IBV_SEND_INLINE = 1 << 3,
    IBV_WC_SUCCESS = 0,
    IBV_WC_REM_ACCESS_ERR = 10,
    IBV_WC_RETRY_EXC_ERR = 12,
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rankwire_test_support::requires;

    #[test]
    fn every_offset_and_value_is_the_installed_headers() {
        if !requires("libibverbs-dev", std::fs::exists("/usr/include/infiniband/verbs.h").unwrap())
        {
            return;
        }
        let values = super::VALUES.iter().map(|(name, value)| format!("{name} == {value}"));
        let claims = super::layouts().into_iter().chain(values);
        let claims = claims.map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
        let source = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        std::fs::write(&source, claims.collect::<String>()).unwrap();
        let flags = ["-fsyntax-only", "-include", "infiniband/verbs.h"];
        let said = Command::new("cc").args(flags).arg(source.path()).output().unwrap();
        assert!(said.status.success(), "{}", String::from_utf8_lossy(&said.stderr));
    }
}
