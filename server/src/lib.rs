//! The server behind `zeroshot target serve`: it authenticates callers, serves the API and
//! schedules runs.
//!
//! A request passes from `api` through `auth` to `service`, which writes to the store. The
//! `scheduler` takes runs from the store, and drives each with the engine and an executor.

mod admin;
mod admin_key;
mod api;
mod audit;
mod auth;
mod broadcaster;
mod budget;
mod cipher;
mod cluster;
mod config;
pub mod local;
mod metrics;
mod oidc;
mod private_file;
mod random;
mod refusal_log;
mod retention;
mod runner_kind;
mod scheduler;
mod server;
mod service;
mod storage;
mod ui;
pub mod ui_proxy;

pub use self::admin::{AdminTool, RotatedKeyFiles, restore};
pub use self::api::{ROUTES, TlsFiles};
pub use self::auth::{AuthConfig, KeyLimits};
pub use self::config::{Config, NetworkConfig};
pub use self::oidc::OidcConfig;
pub use self::retention::Retention;
pub use self::runner_kind::RunnerKind;
pub use self::server::Server;
pub use self::service::OtlpConfig;
pub use self::storage::StorageConfig;
