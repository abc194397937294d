//! Congestion marks (ECN), which a switch sets in place of dropping a datagram.

use libc::c_int;

/// In the traffic class: the datagram may be marked, and it was.
pub const CAPABLE: u32 = 0b10;
const MARKED: u8 = 0b11;

/// The kernel's `cmsghdr`: a length, a level and a type.
pub const CONTROL_HEADER: usize = size_of::<usize>() + 2 * size_of::<c_int>();
/// Room for an arrival's control messages: its GRO segment's size, and its traffic class.
pub const CONTROL: usize = 2 * (CONTROL_HEADER + 8);

/// Reads an arrival's control messages.
pub fn is_marked(control: &[u8]) -> bool {
    traffic_class(control).is_some_and(|class| class & MARKED == MARKED)
}

fn traffic_class(mut control: &[u8]) -> Option<u8> {
    loop {
        let (len, rest) = control.split_first_chunk()?;
        let (level, rest) = rest.split_first_chunk()?;
        let (kind, value) = rest.split_first_chunk()?;
        match (c_int::from_ne_bytes(*level), c_int::from_ne_bytes(*kind)) {
            (libc::SOL_IP, libc::IP_TOS) => return value.first().copied(),
            (libc::SOL_IPV6, libc::IPV6_TCLASS) => {
                return Some(c_int::from_ne_bytes(*value.first_chunk()?) as u8);
            }
            _ => {}
        }
        let len = usize::from_ne_bytes(*len).max(CONTROL_HEADER);
        control = control.get(len.next_multiple_of(size_of::<usize>())..)?;
    }
}
