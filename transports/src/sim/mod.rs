//! A simulated network in virtual time, and the transport that runs over it.
//!
//! Everything follows from a seed, so a failure replays. The transport also checks the engine's
//! half of the contract, and panics where a real one would misbehave.

mod conditions;
mod end;
mod fabric;
mod network;
mod transport;
mod wire;

pub use conditions::Conditions;
pub use network::Network;
pub use transport::Sim;
pub use wire::Counters;
