//! End-to-end tests, through the built binary. Run them with `tests/run`.
//!
//! A test that needs more than Git and Python says so in its name, with `agent_clis`, `clippy`,
//! `compose`, `docker`, `gitea`, `nginx`, `postgres`, `ruff`, `sshd`, `stock` or `tmpfs`. That is how
//! `tests/run` leaves it out where that is missing.

mod access;
mod adapters;
mod agents;
mod backup;
mod budgets;
mod changes;
mod chaos;
mod ci;
mod cli;
mod cluster;
mod comments;
mod compose;
mod constraints;
mod containers;
mod docs;
mod fallbacks;
mod forge_replies;
mod forges;
mod full_disk;
mod grants;
mod graphs;
mod guest;
mod hooks;
mod insight;
mod isolation;
mod limits;
mod local;
mod logins;
mod nodes;
mod operations;
mod outages;
mod parking;
mod people;
mod pool;
mod providers;
mod pulls;
mod quotas;
mod receipts;
mod recovery;
mod reproduction;
mod resume;
mod retention;
mod secrets;
mod serving;
mod skills;
mod sockets;
mod sources;
mod stock;
mod stopped_deliveries;
mod store;
mod stored;
mod story;
mod streams;
mod submissions;
mod support;
mod teams;
mod unloadable;
mod usage;
mod workspaces;
