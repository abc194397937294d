//! Messages between two ranks. They travel as plain bytes, so any datatype matches any other.

mod buffered;
mod exchange;
mod partitioned;
mod probe;
mod receive;
mod send;
