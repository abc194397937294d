//! The UDP datagram parser, and the handlers behind it.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwire_transports::udp::fuzz::datagrams(bytes));
