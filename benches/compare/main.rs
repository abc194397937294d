//! Compares Rankwire with MPI and bare sockets.

fn main() {}
