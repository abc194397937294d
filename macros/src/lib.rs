//! Rankwire's macros. Use them through the `rankwire` crate.
