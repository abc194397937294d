//! Rankwire's transports, one module each. They move bytes and know nothing of tags or collectives.

#[cfg(target_os = "linux")]
mod address;
#[cfg(target_os = "linux")]
mod datagrams;
mod priority;
#[cfg(all(target_os = "linux", feature = "quic"))]
pub mod quic;
#[cfg(target_os = "linux")]
pub mod shm;
#[cfg(feature = "sim")]
pub mod sim;
mod sinks;
pub mod tcp;
#[cfg(target_os = "linux")]
pub mod udp;
#[cfg(all(target_os = "linux", feature = "verbs"))]
pub mod verbs;
