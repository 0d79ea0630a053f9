//! `zeroshot adapter`, and the file that declares adapters.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use zeroshot_agents::AdapterConfig;
use zeroshot_executor::{AdapterCheck, Finding};
use zeroshot_protocol::plan::{Choice, Connections, Harness, Model, Provider, Variable};
use zeroshot_protocol::text::Name;

use crate::failure::Coded;
use crate::files;
use crate::output::{self, Output};
use crate::secrets;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give an adapter a small task on this machine, uncontained, and hold it to the contract
    Check(Check),
    /// Print the JSON Schema of the request and the events
    Schema,
}

#[derive(clap::Args)]
pub struct Check {
    /// Its name in the file
    name: Name,
    /// The file that declares it, as given to `target serve`
    #[arg(long, value_name = "FILE", env = "ZEROSHOT_ADAPTERS")]
    adapters: PathBuf,
    /// The model to ask, up to three times
    #[arg(long)]
    model: Model,
    /// Its variables are passed on from this command's environment
    #[arg(long, default_value = "none", value_parser = |text: &str| serde_json::from_value::<Provider>(text.into()))]
    provider: Provider,
    /// Further variables to pass on
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    env: Vec<Variable>,
    /// How long each turn may take
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Check(check) => check.execute(output).await,
            Self::Schema => {
                output::line(format_args!("{:#}", zeroshot_protocol::adapter::schemas()))
            }
        }
    }
}

impl Check {
    async fn execute(self, output: Output) -> anyhow::Result<()> {
        let Self {
            name,
            adapters,
            model,
            provider,
            env,
            timeout,
        } = self;
        let declared = read(&adapters)?;
        let declaration = declared
            .get(&name)
            .with_context(|| format!("{} declares no adapter `{name}`", adapters.display()))?;
        let value_of =
            |name: &str| Some((name.to_owned(), secrets::named(name)?.expose().to_owned()));
        let needed = provider
            .variables()
            .iter()
            .copied()
            .chain(env.iter().map(Variable::as_str));
        let needed = needed.map(|name| {
            value_of(name).with_context(|| format!("set {name} in this command's environment"))
        });
        let secrets = needed
            .chain(provider.options().filter_map(value_of).map(Ok))
            .collect::<anyhow::Result<_>>()?;
        let choice = Choice {
            harness: Harness::Adapter(name),
            provider,
            model,
            effort: None,
            connections: Connections::default(),
        };
        let findings = AdapterCheck {
            declaration,
            choice,
            secrets,
            timeout,
        }
        .hold()
        .await?;
        for Finding { point, found } in &findings {
            let (Ok(detail) | Err(detail)) = found;
            let word = if found.is_ok() { "ok" } else { "FAIL" };
            output.show(
                &json!({"check": point, "ok": found.is_ok(), "detail": detail}),
                |_| format!("{word:4}  {point:6}  {detail}"),
            )?;
        }
        ensure!(
            findings.iter().all(|finding| finding.found.is_ok()),
            Coded(
                "adapter.failed",
                "the adapter did not pass; `zeroshot adapter schema` gives the contract".into()
            )
        );
        Ok(())
    }
}

pub fn read(file: &Path) -> anyhow::Result<BTreeMap<Name, AdapterConfig>> {
    let mut declared: BTreeMap<Name, AdapterConfig> = files::read("adapters", file)?;
    for (name, declaration) in &mut declared {
        declaration
            .complete(|script| files::text(File::open(file.parent().unwrap_or(file).join(script))?))
            .with_context(|| format!("the adapter `{name}` in {} is wrong", file.display()))?;
    }
    Ok(declared)
}
