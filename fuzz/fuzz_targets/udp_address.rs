//! The parser of a UDP peer's address.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwire_transports::udp::fuzz::address(bytes));
