//! The `rankwire` command.

fn main() {}
