//! Where a command's calls go: to a target, or with none to this machine's own runs.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, bail};
use serde_json::json;
use zeroshot_client::{self as client, Client};
use zeroshot_protocol::api::{Method, RunSearch, Search};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::origin::Origin;
use zeroshot_protocol::submission::Secret;

use crate::failure::Coded;
use crate::local::Local;
use crate::registry::{Access, Registry};

const TRIES: u32 = 3;
const RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_CANDIDATES: u32 = 5;

#[derive(clap::Args)]
pub struct TargetArg {
    /// A URL, or a name from `zeroshot target list`; `local` is the one served on this machine [default: none, for local runs]
    #[arg(
        long,
        value_name = "NAME|URL",
        env = "ZEROSHOT_TARGET",
        hide_env_values = true
    )]
    target: Option<String>,
}

/// Where the runs to look at are.
#[derive(clap::Args)]
pub struct RunsArg {
    #[command(flatten)]
    target: TargetArg,
    /// Read a copy of a local run's zeroshot.sqlite, as from another machine
    #[arg(long, value_name = "FILE")]
    file: Option<PathBuf>,
}

pub enum Target {
    Served {
        name: String,
        origin: Origin,
        key: Option<Secret>,
    },
    Local(Local),
}

impl TargetArg {
    pub fn name(&self) -> Option<&str> {
        self.target
            .as_deref()
            .map(str::trim)
            .filter(|name| !name.is_empty())
    }

    pub fn resolve(&self) -> anyhow::Result<Target> {
        self.name()
            .map_or_else(|| Local::open().map(Target::Local), Target::named)
    }

    /// Guards a command that would start work on this machine. A key with no target means that the
    /// work was meant for a target, as in a CI job that lacks a variable.
    pub fn refuse_key_without_target(&self) -> Result<(), Coded> {
        if self.name().is_some() || api_key().is_none() {
            return Ok(());
        }
        let message = "ZEROSHOT_API_KEY is set but no target is named, so the run would work on this \
            machine, uncontained; set ZEROSHOT_TARGET or pass `--target`, or unset ZEROSHOT_API_KEY \
            for a local run";
        Err(Coded("target.required", message.into()))
    }

    /// For what local runs do not have.
    pub fn served(&self) -> anyhow::Result<Target> {
        Target::named(self.name().context(
            "name a target with `--target` or ZEROSHOT_TARGET; `local` is the one that `zeroshot target serve` starts",
        )?)
    }
}

impl RunsArg {
    pub fn refuse_key_without_target(&self) -> Result<(), Coded> {
        self.target.refuse_key_without_target()
    }

    pub fn resolve(&self) -> anyhow::Result<Target> {
        match &self.file {
            Some(file) => Local::of_copy(file).map(Target::Local),
            None => self.target.resolve(),
        }
    }
}

impl Target {
    pub fn named(name: &str) -> anyhow::Result<Self> {
        let given = api_key();
        let trimmed = |key: String| Secret::new(key.trim());
        // No name has these.
        if name.contains([':', '.']) {
            let origin: Origin = name.parse().context("the target's address is wrong")?;
            return Ok(Self::Served {
                name: origin.to_string(),
                origin,
                key: given.map(trimmed),
            });
        }
        let registry = Registry::load()?;
        let entry = registry.get(name)?;
        let key = match (given, registry.key_file(entry)) {
            _ if entry.access == Access::Direct => None,
            (None, Some(file)) => Some(fs::read_to_string(file).with_context(|| {
                format!("cannot read the key in {}; set ZEROSHOT_API_KEY, or run `zeroshot target reset-admin-key`", file.display())
            })?),
            (given, _) => given,
        };
        Ok(Self::Served {
            name: name.into(),
            origin: entry.origin.clone(),
            key: key.map(trimmed),
        })
    }

    pub fn local(&self) -> Option<&Local> {
        if let Self::Local(local) = self {
            Some(local)
        } else {
            None
        }
    }

    /// A command about the run, for a person to type.
    pub fn command(&self, verb: &str, run: &RunId) -> String {
        let place = match self {
            Self::Served { name, .. } => format!(" --target {name}"),
            Self::Local(local) => local
                .copied_file()
                .map(|file| format!(" --file {}", file.display()))
                .unwrap_or_default(),
        };
        format!("zeroshot {verb} {}{place}", short(run))
    }

    /// A connection that can answer this call.
    pub async fn connect<M: Method>(&self, params: &M::Params) -> Result<Client, client::Error> {
        match self {
            Self::Served { origin, key, .. } => Client::connect(origin, key.as_ref()).await,
            Self::Local(local) => local.connect(M::NAME, M::SCOPE, &json!(params)).await,
        }
    }

    pub async fn call<M: Method>(&self, params: &M::Params) -> anyhow::Result<M::Result> {
        match self {
            // A controller may be ending just then.
            Self::Local(_) => self.call_until_answered::<M>(params).await,
            _ => self
                .call_once::<M>(params)
                .await
                .map_err(|error| self.explain(error)),
        }
    }

    /// For a call that is safe to repeat, and whose answer must not be lost with a connection.
    pub async fn call_until_answered<M: Method>(
        &self,
        params: &M::Params,
    ) -> anyhow::Result<M::Result> {
        if let Some(local) = self.local()
            && let Some(answer) = local.answer_for_all(M::NAME, json!(params)).await?
        {
            return Ok(serde_json::from_value(answer)?);
        }
        let mut answer = match self.connect::<M>(params).await {
            Ok(mut client) => client.call::<M>(params).await,
            Err(error) if self.local().is_none() => return Err(self.explain(error)),
            Err(error) => Err(error),
        };
        for tried in 1..TRIES {
            if answer.as_ref().is_err_and(client::Error::may_pass) {
                tokio::time::sleep(RETRY_DELAY * (tried - u32::from(self.local().is_some()))).await;
                answer = self.call_once::<M>(params).await;
            }
        }
        answer.map_err(|error| self.explain(error))
    }

    async fn call_once<M: Method>(&self, params: &M::Params) -> Result<M::Result, client::Error> {
        self.connect::<M>(params).await?.call::<M>(params).await
    }

    /// The run whose id is, begins or ends with this.
    pub async fn find(&self, part: RunId) -> anyhow::Result<RunId> {
        if part.is_uuid_v7() {
            return Ok(part);
        }
        let search = Search {
            id: Some(part.clone()),
            limit: Some(MAX_CANDIDATES),
            ..Default::default()
        };
        let runs = self.call::<RunSearch>(&search).await?.runs;
        match &runs
            .into_iter()
            .map(|run| run.run.header)
            .collect::<Vec<_>>()[..]
        {
            [] => Err(no_run(&part).into()),
            [only] => Ok(only.run_id.clone()),
            several => {
                let lines: String = several
                    .iter()
                    .map(|run| format!("\n  {}  {}", run.run_id, run.title))
                    .collect();
                bail!("`{part}` fits several runs; give more of the id:{lines}")
            }
        }
    }

    pub fn explain(&self, error: client::Error) -> anyhow::Error {
        let (text, is_refusal) = (
            error.to_string(),
            matches!(error, client::Error::Refused(_)),
        );
        let context = match self {
            _ if is_refusal => return error.into(),
            Self::Local(local) => local.last_words(),
            Self::Served { origin, .. } => {
                let advice = if text.contains("UnknownIssuer") || text.contains("BadSignature") {
                    "if its certificate is your own, name that in SSL_CERT_FILE"
                } else if text.contains("certificate") {
                    "check the host's name, and run `zeroshot doctor` on the target's machine"
                } else {
                    "is it being served?"
                };
                format!("cannot reach the target at {origin}; {advice}")
            }
        };
        anyhow::Error::from(error).context(context)
    }
}

/// CI systems give an empty string for a secret that is not set.
fn api_key() -> Option<String> {
    let key = env::var_os("ZEROSHOT_API_KEY")?
        .to_string_lossy()
        .into_owned();
    (!key.trim().is_empty()).then_some(key)
}

pub fn no_run(id: impl std::fmt::Display) -> client::Error {
    Error::new(
        Code::NotFound,
        format!("there is no run {id}; `zeroshot list` shows the ids"),
    )
    .into()
}

/// The end of an id, which is its random part.
pub fn short(run: &RunId) -> &str {
    &run.as_str()[run.as_str().len().saturating_sub(8)..]
}
