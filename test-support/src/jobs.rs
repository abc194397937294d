//! The transports that a test covers.

use std::sync::LazyLock;

use rankwire::testing::{Ranks, TRANSPORTS};
use rankwire::{Communicator, Result};

/// All that need no hardware, or those that `TEST_TRANSPORTS` lists between commas.
pub fn transports() -> &'static [&'static str] {
    static CHOSEN: LazyLock<Vec<&str>> = LazyLock::new(|| match std::env::var("TEST_TRANSPORTS") {
        Ok(names) => names.leak().split(',').collect(),
        Err(_) => TRANSPORTS.into(),
    });
    &CHOSEN
}

/// Runs the body on each transport in turn.
pub fn everywhere(ranks: usize, body: impl Fn(Communicator) -> Result<()> + Copy) {
    for transport in transports() {
        Ranks::new(ranks).transport(transport).run(body);
    }
}
