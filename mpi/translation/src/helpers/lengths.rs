//! The lengths of arrays that no argument gives. One that is zero has a wrong communicator.

use std::ffi::c_int;

use crate::arguments::read;
use crate::call;
use crate::conversion::Interface;
use crate::library::Symbol;

const IN_PLACE: isize = -1;
const GRAPH: c_int = 1;
const CARTESIAN: c_int = 2;
const DISTRIBUTED_GRAPH: c_int = 3;

/// How many ranks a collective exchanges with.
pub fn peers(comm: c_int) -> c_int {
    let (mut is_inter, mut size) = (0, 0);
    // SAFETY: each call writes one integer.
    unsafe {
        match (call!(MPI_Comm_test_inter(comm, &raw mut is_inter)), is_inter) {
            (0, 0) => call!(MPI_Comm_size(comm, &raw mut size)),
            (0, _) => call!(MPI_Comm_remote_size(comm, &raw mut size)),
            _ => 0,
        }
    };
    size
}

/// With `MPI_IN_PLACE`, the arrays of what is sent need not exist.
pub fn peers_unless_in_place(buffer: isize, comm: c_int) -> c_int {
    if buffer == IN_PLACE { 0 } else { peers(comm) }
}

/// How many neighbours this rank hears from.
pub fn sources(comm: c_int) -> c_int {
    degrees(comm).0
}

/// How many neighbours this rank sends to.
pub fn destinations(comm: c_int) -> c_int {
    degrees(comm).1
}

fn degrees(comm: c_int) -> (c_int, c_int) {
    let (mut topology, mut first, mut second, mut third) = (0, 0, 0, 0);
    // SAFETY: each pointer is to the one integer that is written through it.
    unsafe {
        call!(MPI_Topo_test(comm, &raw mut topology));
        match topology {
            CARTESIAN => {
                call!(MPI_Cartdim_get(comm, &raw mut first));
                (2 * first, 2 * first)
            }
            GRAPH => {
                call!(MPI_Comm_rank(comm, &raw mut first));
                call!(MPI_Graph_neighbors_count(comm, first, &raw mut second));
                (second, second)
            }
            DISTRIBUTED_GRAPH => {
                let places = (&raw mut first, &raw mut second, &raw mut third);
                call!(MPI_Dist_graph_neighbors_count(comm, places.0, places.1, places.2));
                (first, second)
            }
            _ => (0, 0),
        }
    }
}

/// A graph's weights, or the library's pointer for having none.
pub fn own_weights<I: Interface>(address: usize) -> usize {
    static UNWEIGHTED: Symbol = Symbol::new("MPI_UNWEIGHTED\0");
    static EMPTY: Symbol = Symbol::new("MPI_WEIGHTS_EMPTY\0");
    let variable = match address {
        _ if address == I::UNWEIGHTED => &UNWEIGHTED,
        _ if address == I::WEIGHTS_EMPTY => &EMPTY,
        _ => return address,
    };
    // SAFETY: the library's variable holds a pointer.
    unsafe { read(variable.address().expect("the library has it")) }
}
