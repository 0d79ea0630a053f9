//! Sends a command's calls to a server or, if no target is named, to this machine's local runs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use serde_json::json;
use zeroshot_client::{self as client, CertificateProblem, Client};
use zeroshot_protocol::api::{Method, RunInspect, RunRef, RunSearch, RunSummary, Search};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::origin::Origin;

use crate::credentials::Credential;
use crate::local::LocalRuns;
use crate::run_id;
use crate::target_registry::{Access, TargetRegistry};

const MAX_RETRIES: u32 = 2;
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// How many runs are listed when a partial id matches several.
const MAX_CANDIDATES: u32 = 5;

/// The receiver of a command's calls.
pub enum Target {
    /// A server, which may be on this machine, as the one named `local` is.
    Server {
        name: String,
        origin: Origin,
        credential: Credential,
    },
    /// The runs that work directly on this machine, with no server.
    Local(LocalRuns),
}

impl Target {
    /// Finds a server and what to sign in with, by its URL or by its name in the registry.
    pub fn server(name_or_url: &str) -> anyhow::Result<Self> {
        if let Some(origin) = parse_url(name_or_url).transpose()? {
            return Ok(Self::Server {
                name: origin.to_string(),
                credential: Credential::find(&origin, None)?,
                origin,
            });
        }
        let registry = TargetRegistry::load()?;
        let entry = registry.get(name_or_url)?;
        let credential = match entry.access {
            Access::Direct => Credential::None,
            Access::Hosted { .. } => Credential::find(&entry.origin, registry.key_file(entry))?,
        };
        Ok(Self::Server {
            name: name_or_url.into(),
            origin: entry.origin.clone(),
            credential,
        })
    }

    pub fn local_runs(&self) -> Option<&LocalRuns> {
        match self {
            Self::Local(local_runs) => Some(local_runs),
            Self::Server { .. } => None,
        }
    }

    pub fn is_local(&self) -> bool {
        self.local_runs().is_some()
    }

    /// Returns the user's directory that a run works in, if it is a local run that has one.
    pub fn working_directory(&self, run_id: &RunId) -> Option<PathBuf> {
        self.local_runs()?.working_directory(run_id)
    }

    /// Returns the database file that `--file` named, if any.
    pub fn copied_file(&self) -> Option<&Path> {
        self.local_runs()?.copied_file()
    }

    /// Returns a command line to suggest to the user, such as `zeroshot watch ID --target NAME`.
    pub fn command_line(&self, subcommand: &str, run_id: &RunId) -> String {
        let flag = match (self, self.copied_file()) {
            (Self::Server { name, .. }, _) => format!(" --target {name}"),
            (_, Some(file)) => format!(" --file {}", file.display()),
            (_, None) => String::new(),
        };
        format!("zeroshot {subcommand} {}{flag}", run_id::shorten(run_id))
    }

    /// Opens a connection for a call. Each local run has a socket of its own, so the connection
    /// depends on the method and its parameters.
    pub async fn connect<M: Method>(&self, params: &M::Params) -> Result<Client, client::Error> {
        match self {
            Self::Server {
                origin, credential, ..
            } => credential.connect(origin).await,
            Self::Local(local_runs) => local_runs.connect(M::NAME, M::SCOPE, &json!(params)).await,
        }
    }

    /// Calls a method. A call to a server is made only once.
    pub async fn call<M: Method>(&self, params: &M::Params) -> anyhow::Result<M::Result> {
        if self.is_local() {
            // The run's controller may be exiting at this very moment.
            return self.call_with_retries::<M>(params).await;
        }
        let result = self.call_once::<M>(params).await;
        result.map_err(|error| self.explain(error))
    }

    /// Calls a method that is safe to repeat, and retries it after a transient error. Use this
    /// where the result must not be lost with a broken connection, as for a submission.
    pub async fn call_with_retries<M: Method>(
        &self,
        params: &M::Params,
    ) -> anyhow::Result<M::Result> {
        if let Some(local_runs) = self.local_runs()
            && let Some(result) = local_runs.answer_listing(M::NAME, json!(params)).await?
        {
            return Ok(serde_json::from_value(result)?);
        }
        let mut result = match self.connect::<M>(params).await {
            Ok(mut client) => client.call::<M>(params).await,
            // Nothing was sent to the server, so there is no result to recover.
            Err(error) if !self.is_local() => return Err(self.explain(error)),
            Err(error) => Err(error),
        };
        // The first retry of a local call needs no delay, because it starts a new controller.
        let mut delay = if self.is_local() {
            Duration::ZERO
        } else {
            RETRY_DELAY
        };
        for _ in 0..MAX_RETRIES {
            if !result.as_ref().is_err_and(client::Error::is_transient) {
                break;
            }
            tokio::time::sleep(delay).await;
            delay += RETRY_DELAY;
            result = self.call_once::<M>(params).await;
        }
        result.map_err(|error| self.explain(error))
    }

    async fn call_once<M: Method>(&self, params: &M::Params) -> Result<M::Result, client::Error> {
        self.connect::<M>(params).await?.call::<M>(params).await
    }

    pub async fn inspect_run(&self, run_id: &RunId) -> anyhow::Result<RunSummary> {
        let run_id = run_id.clone();
        self.call::<RunInspect>(&RunRef { run_id }).await
    }

    /// Returns the full id of the one run whose id is, begins with or ends with `partial_id`.
    pub async fn find_run(&self, partial_id: RunId) -> anyhow::Result<RunId> {
        self.find_run_in(partial_id, false).await
    }

    /// Does what `find_run` does. With `all_teams`, an operator also finds the runs of other teams.
    pub async fn find_run_in(&self, partial_id: RunId, all_teams: bool) -> anyhow::Result<RunId> {
        if partial_id.is_uuid_v7() {
            return Ok(partial_id);
        }
        let mut search = Search {
            id: Some(partial_id.clone()),
            limit: Some(MAX_CANDIDATES),
            ..Default::default()
        };
        let mut page = self.call::<RunSearch>(&search).await?;
        if page.runs.is_empty() && all_teams && !self.is_local() {
            search.all_teams = true;
            page = self.call::<RunSearch>(&search).await?;
        }
        let candidates: Vec<_> = page.runs.iter().map(|found| &found.run.header).collect();
        match &candidates[..] {
            [] => Err(run_id::not_found(&partial_id).into()),
            [only] => Ok(only.run_id.clone()),
            several => {
                let lines: String = several
                    .iter()
                    .map(|run| format!("\n  {}  {}", run.run_id, run.title))
                    .collect();
                bail!("`{partial_id}` fits several runs; give more of the id:{lines}")
            }
        }
    }

    /// Adds to a connection error what could not be reached, and what to do about it.
    pub fn explain(&self, error: client::Error) -> anyhow::Error {
        match (self, &error) {
            (Self::Server { origin, .. }, _) => explain_server_error(origin, error),
            (Self::Local(_), client::Error::Refused(_)) => error.into(),
            (Self::Local(local_runs), _) => {
                anyhow::Error::from(error).context(local_runs.explain_lost_controller())
            }
        }
    }
}

/// Returns the origin of a server, from its URL or from its name in the registry.
pub fn origin_of(name_or_url: &str) -> anyhow::Result<Origin> {
    match parse_url(name_or_url) {
        Some(origin) => origin,
        None => Ok(TargetRegistry::load()?.get(name_or_url)?.origin.clone()),
    }
}

/// Returns `None` for a name. A registered name never contains the characters that a URL must.
fn parse_url(name_or_url: &str) -> Option<anyhow::Result<Origin>> {
    let parse = || {
        name_or_url
            .parse()
            .context("the target's address is invalid")
    };
    name_or_url.contains([':', '.']).then(parse)
}

pub fn explain_server_error(origin: &Origin, error: client::Error) -> anyhow::Error {
    if let client::Error::Refused(_) = error {
        return error.into();
    }
    let context = format!(
        "cannot reach the target at {origin}; {}",
        connection_advice(&error)
    );
    anyhow::Error::from(error).context(context)
}

fn connection_advice(error: &client::Error) -> &'static str {
    let client::Error::Certificate { problem, .. } = error else {
        return "check its address, and that it is running";
    };
    match problem {
        CertificateProblem::Untrusted => {
            "if you issued its certificate yourself, set SSL_CERT_FILE to the issuer's certificate"
        }
        CertificateProblem::Invalid => {
            "check the host's name, and run `zeroshot doctor` on the target's machine"
        }
    }
}
