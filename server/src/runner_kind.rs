//! The choice between running jobs in Docker containers and as plain processes.

use anyhow::Context;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunnerKind {
    Docker,
    Process,
}

impl RunnerKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Process => "process",
        }
    }
}

impl std::str::FromStr for RunnerKind {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let kind = [Self::Docker, Self::Process]
            .into_iter()
            .find(|kind| kind.name() == text);
        kind.context("the runner is `docker` or `process`")
    }
}
