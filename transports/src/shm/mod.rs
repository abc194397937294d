//! Lanes between the ranks of one host.
