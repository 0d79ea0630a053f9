//! End-to-end tests, through the built binary. Run them with `tests/run`.
//!
//! A test that needs more than Git and Python says so in its name, with `docker`, `postgres`,
//! `sshd`, `stock` or `tmpfs`. That is how `tests/run` leaves it out where that is missing.

mod access;
mod agents;
mod chaos;
mod cli;
mod cluster;
mod containers;
mod hooks;
mod limits;
mod nodes;
mod parking;
mod pool;
mod recovery;
mod resume;
mod sources;
mod stock;
mod store;
mod story;
mod streams;
mod submissions;
mod support;
