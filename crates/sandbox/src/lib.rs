//! Runs jobs, in Docker containers or as plain processes, and reads their output.
//!
//! Starting, waiting, stopping and removing are separate calls that find a job by its name. There
//! is no handle to lose, so a restarted server adopts the jobs that it started before.

mod containers;
mod docker;
mod forwarder;
pub mod job;
pub mod output;
mod process;
mod sandbox;

pub use self::containers::{Build, Containers, Image};
pub use self::docker::{
    DockerDiagnostics, DockerSandbox, DockerSettings, check_docker_reachable, network_variables,
};
pub use self::forwarder::{FORWARD, SOCKET_NAME, forward};
pub use self::process::{ProcessSandbox, SUPERVISE, supervise};
pub use self::sandbox::{BuildProgress, JobPaths, Sandbox};
