//! End-to-end tests, through the built binary. Run them with `tests/run`.
//!
//! A test that needs more than Git and Python says so in its name, with `docker`, `postgres`,
//! `sshd` or `stock`. That is how `tests/run` leaves it out where that is missing.

mod access;
mod agents;
mod cli;
mod containers;
mod hooks;
mod nodes;
mod pool;
mod sources;
mod stock;
mod store;
mod story;
mod streams;
mod submissions;
mod support;
