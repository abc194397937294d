//! The engine's parser of the frames on the priority lane.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| rankwire_runtime::fuzzing::fuzz_priority_lane(bytes));
