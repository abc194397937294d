//! Safe programs that misbehave: none may reach freed memory, and misuse names the caller's line.

mod misuse;
mod rogue;
mod transports;
mod unwinding;
