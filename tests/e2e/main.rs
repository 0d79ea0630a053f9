//! End-to-end tests, which drive the built binary. Run them with `tests/run`. The helpers that they
//! share are in `support`.
//!
//! A test that needs more than Git and Python has one of these words in its name: `agent_clis`,
//! `clippy`, `compose`, `docker`, `git_lfs`, `gitea`, `nginx`, `postgres`, `ruff`, `sshd`, `stock` or `tmpfs`.
//! `tests/run` uses the word to skip the test on a machine that lacks the requirement. "Stock"
//! means the released Zeroshot 10.19.1.

mod access;
mod adapters;
mod agent_clis;
mod agents;
mod architecture;
mod audit;
mod backup;
mod budgets;
mod chaos;
mod checkouts;
mod ci;
mod cli;
mod client_limits;
mod cluster;
mod commits;
mod compose;
mod constraints;
mod containers;
mod damaged_runs;
mod diffs;
mod docker_engines;
mod docs;
mod fake_forges;
mod fallbacks;
mod first_run;
mod forge_ci;
mod forge_replies;
mod forge_reviews;
mod full_disk;
mod full_workflow;
mod git_lfs;
mod grants;
mod graphs;
mod hooks;
mod ignored_files;
mod incomplete_work;
mod input_files;
mod inspection;
mod isolation;
mod local;
mod local_workspace;
mod merge_permissions;
mod nodes;
mod operations;
mod outages;
mod parking;
mod providers;
mod pull_requests;
mod purge;
mod receipts;
mod recovery;
mod reproduction;
mod resource_limits;
mod resume;
mod retention;
mod review_templates;
mod scheduling;
mod scripts;
mod secrets;
mod serving;
mod skills;
mod sockets;
mod sources;
mod stock;
mod stopped_deliveries;
mod store;
mod stored_connections;
mod stored_profiles;
mod streams;
mod submissions;
mod submodules;
mod support;
mod teams;
mod terminal_output;
mod upgrade;
mod usage;
mod user_directory;
mod virtual_environments;
mod workspaces;
