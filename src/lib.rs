//! Async message passing for Ethernet clusters.
