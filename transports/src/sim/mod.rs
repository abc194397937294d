//! A simulated network in virtual time, the transport that runs over it, and whole jobs on top.
//!
//! Everything follows from a seed, so a failure replays. The transport also checks the engine's
//! half of the contract, and panics where a real one would misbehave.

mod clock;
mod conditions;
mod end;
mod executor;
mod fabric;
mod network;
mod simulation;
#[cfg(test)]
mod tests;
mod transport;
mod wire;

pub use clock::Clock;
pub use conditions::Conditions;
pub use network::Network;
pub use simulation::{Incident, Outcome, Simulation};
pub use transport::Sim;
pub use wire::Counters;
