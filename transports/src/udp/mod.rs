//! Reliable lanes over datagrams.
