//! `zeroshot adapter`: tests an adapter against its contract, or prints that contract.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use zeroshot_executor::{AdapterCheck, Finding};
use zeroshot_protocol::plan::{Choice, Connections, Harness, Model, Provider, Variable};
use zeroshot_protocol::text::Name;

use crate::args::parse_variant;
use crate::error::CodedError;
use crate::output::{self, Output};
use crate::{secrets, settings};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give an adapter a small task, and check that it follows the contract. It runs on this
    /// machine, with no container
    Check(CheckArgs),
    /// Print the JSON Schema of the request and the events
    Schema,
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The adapter's name in the file
    name: Name,
    /// The file that declares the adapter, as given to `target serve`
    #[arg(long, value_name = "FILE", env = "ZEROSHOT_ADAPTERS")]
    adapters: PathBuf,
    /// The model to use. The check takes up to three turns
    #[arg(long)]
    model: Model,
    /// The model's provider. Its variables are passed on from this command's environment
    #[arg(long, default_value = "none", value_parser = parse_variant::<Provider>)]
    provider: Provider,
    /// Further environment variables to pass on
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    env: Vec<Variable>,
    /// How long each turn may take
    #[arg(long, value_name = "TIME", default_value = "5m")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Check(args) => args.execute(output).await,
            Self::Schema => {
                output::print_line(format_args!("{:#}", zeroshot_protocol::adapter::schemas()))
            }
        }
    }
}

impl CheckArgs {
    async fn execute(self, output: Output) -> anyhow::Result<()> {
        let adapters = settings::adapters::read(&self.adapters)?;
        let config = adapters.get(&self.name).with_context(|| {
            format!(
                "{} declares no adapter `{}`",
                self.adapters.display(),
                self.name
            )
        })?;
        let secrets = self.read_secrets()?.into_iter().collect();
        let choice = Choice {
            harness: Harness::Adapter(self.name),
            provider: self.provider,
            model: self.model,
            effort: None,
            connections: Connections::default(),
        };
        let check = AdapterCheck {
            config,
            choice,
            secrets,
            timeout: self.timeout,
        };
        let findings = check.run().await?;
        for Finding { point, found } in &findings {
            let (Ok(detail) | Err(detail)) = found;
            let verdict = if found.is_ok() { "ok" } else { "FAIL" };
            let json = json!({"check": point, "ok": found.is_ok(), "detail": detail});
            output.show(&json, |_| format!("{verdict:4}  {point:6}  {detail}"))?;
        }
        ensure!(
            findings.iter().all(|finding| finding.found.is_ok()),
            CodedError::new(
                "adapter.failed",
                "the adapter did not pass; `zeroshot adapter schema` prints the contract"
            )
        );
        Ok(())
    }

    /// Returns the names and values of the variables to pass to the adapter.
    fn read_secrets(&self) -> anyhow::Result<Vec<(String, String)>> {
        let read = |name: &str| Some((name.into(), secrets::from_variable(name)?.expose().into()));
        let provider_names = self.provider.variables().iter().copied();
        let mut variables = Vec::new();
        for name in provider_names.chain(self.env.iter().map(Variable::as_str)) {
            let variable =
                read(name).with_context(|| format!("set {name} in this command's environment"))?;
            variables.push(variable);
        }
        variables.extend(self.provider.options().filter_map(read));
        Ok(variables)
    }
}
