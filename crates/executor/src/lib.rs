//! Carries out a run's work: prepares its workspace, runs its nodes and delivers the result.
//!
//! Nothing here decides what runs next or stores anything. The server's driver asks for work
//! through [`Executor`], and everything that happens goes back to it as an [`ExecutorEvent`]. Any
//! turn can be requested twice: the second request finds the process that the first one started.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `api` | The interface between the driver and an executor |
//! | `machine` | What all runs on this machine share |
//! | `run_executor` | One run's life cycle, built from the modules below |
//! | `workspace` | Creates and restores the directory in which steps work |
//! | `content` | Fetches submodules and the files in Git LFS |
//! | `environment` | The image, the `setup` and `startup` hooks, the services and the cache |
//! | `nodes` | Runs one turn of an agent, a script or a constraints gate |
//! | `review` | A verifier's private copy of the work, and what it is told about the change |
//! | `jobs` | Starts a process in the sandbox, and follows its output |
//! | `network` | Decides what each container may reach, and meters an agent's model calls |
//! | `snapshots` | Records the workspace after each step |
//! | `conversations` | Stores a worker's conversation for a follow-up |
//! | `delivery` | Pushes, opens pull requests, waits for CI and merges |
//! | `ignored_files` | Records who wrote each ignored file, which decides whether checks get it |
//! | `retry` | Waits for Docker or for disk space |

mod adapter_check;
mod api;
mod attachments;
mod content;
mod context;
mod conversations;
mod delivery;
mod disk_limit;
mod disk_suspects;
mod environment;
mod error;
mod events;
mod factory;
mod ignored_files;
mod jobs;
mod listing;
mod machine;
mod network;
mod nodes;
mod paths;
mod retry;
mod review;
mod run_executor;
mod snapshots;
mod source;
mod task;
mod unsupported;
mod workspace;

pub use adapter_check::{AdapterCheck, Finding};
pub use api::{
    Cleanup, DriverLink, Executor, ExecutorEvent, ExecutorFactory, InterruptedDelivery,
    NetworkEvent, PackPart, Preparation, PullRequestMetadata, Release, Retain, RunSpec,
    TurnRequest,
};
pub use delivery::{MARKER, STATUS_MARKER, quote_all};
pub use events::redact_for_run;
pub use machine::{AllowedHosts, Limits, Local, Machine, Settings};
pub use source::{find_tip, pull_request_state};
pub use task::{add_comments, issue_task, mentions, pull_request_task, resolve_task, visible_text};
pub use unsupported::check_support;
pub use workspace::USER_CHANGES_PATCH;
pub use zeroshot_forge::{PullRequestState, Transport};
pub use zeroshot_git::TipError;
