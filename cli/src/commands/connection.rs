//! `zeroshot connection`: manages stored secrets.

use std::collections::BTreeMap;
use std::fs::File;

use anyhow::{Context, anyhow, ensure};
use rustix::termios::{QueueSelector, tcflush};
use zeroshot_protocol::api::{ConnectionDelete, ConnectionList, ConnectionSet};
use zeroshot_protocol::connections::{
    ConnectionInfo, ConnectionInfos, ConnectionRef, SetConnection,
};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::{ConnectionKey, Variable};
use zeroshot_protocol::submission::Secret;

use crate::args::OwnerScopeArgs;
use crate::output::Output;
use crate::{files, format};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a connection, replacing all values that it held
    ///
    /// Git credentials are GIT_USERNAME and GIT_PASSWORD, or GIT_SSH_PRIVATE_KEY and
    /// GIT_SSH_KNOWN_HOSTS. They also need the field GIT_HOST, such as `git.example` or
    /// `github.com/acme`, and are never sent anywhere else.
    Set {
        /// The name by which plans refer to the connection, such as `anthropic`
        key: ConnectionKey,
        /// Prompt for this variable's value, without showing it. May be repeated
        #[arg(long, value_name = "ENV", required_unless_present = "json_stdin")]
        field: Vec<String>,
        /// Read the values from stdin, as {"NAME": "value"}
        #[arg(long, conflicts_with = "field")]
        json_stdin: bool,
        #[command(flatten)]
        owner: OwnerScopeArgs,
    },
    /// List the connections and the names of their fields
    List(OwnerScopeArgs),
    /// Delete a connection
    Delete {
        /// The connection's name
        key: ConnectionKey,
        #[command(flatten)]
        owner: OwnerScopeArgs,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set {
                key,
                field,
                json_stdin,
                owner,
            } => {
                owner.target.refuse_key_without_target()?;
                let target = owner.resolve_target()?;
                let values = if json_stdin {
                    read_values_from_stdin().context("cannot read the values from stdin")?
                } else {
                    prompt_for_values(&field)?
                };
                let params = SetConnection {
                    key,
                    scope: owner.owner_to_change(),
                    values,
                };
                let saved = target.call::<ConnectionSet>(&params).await?;
                output.show(&saved, |saved| {
                    table(std::slice::from_ref(&saved.connection))
                })
            }
            Self::List(owner) => {
                let lists = owner.list::<ConnectionList>().await?;
                let connections = lists
                    .into_iter()
                    .flat_map(|list| list.connections)
                    .collect();
                output.show(&ConnectionInfos { connections }, |list| {
                    table(&list.connections)
                })
            }
            Self::Delete { key, owner } => {
                let target = owner.resolve_target()?;
                let params = ConnectionRef {
                    key,
                    scope: owner.owner_to_change(),
                };
                let result = target.call::<ConnectionDelete>(&params).await?;
                output.show(&result, format::deletion)
            }
        }
    }
}

fn read_values_from_stdin() -> anyhow::Result<BTreeMap<Variable, Secret>> {
    let text = files::read_to_string(std::io::stdin())?;
    // The parser's own error would quote the text, which may be a secret.
    ensure!(
        text.trim_start().starts_with('{'),
        r#"it must be JSON, such as {{"NAME": "value"}}"#
    );
    Ok(json::parse(text.as_bytes())?)
}

/// Asks for each variable's value on the terminal, without echoing it.
fn prompt_for_values(fields: &[String]) -> anyhow::Result<BTreeMap<Variable, Secret>> {
    // The error must not quote the argument, because the user may have written `NAME=secret`.
    let names: Option<Vec<Variable>> = fields.iter().map(|name| name.parse().ok()).collect();
    let names = names.context(
        "`--field` takes only a variable's name, and asks for its value; \
         a script can use `--json-stdin`",
    )?;
    let [ssh_key_variable, _] = GitCredentials::SSH_FIELDS;
    if let Some(name) = names.iter().find(|name| name.as_str() == ssh_key_variable) {
        return Err(multiline_error(name));
    }
    let mut values = BTreeMap::new();
    for name in names {
        let value = rpassword::prompt_password(format!("{name}: "))
            .context("cannot ask on a terminal; use `--json-stdin`")?;
        if value.starts_with("-----BEGIN") {
            // The remaining lines of the pasted key would go to the shell, and into its history.
            tcflush(File::open("/dev/tty")?, QueueSelector::IFlush)?;
            return Err(multiline_error(&name));
        }
        values.insert(name, Secret::new(value));
    }
    Ok(values)
}

fn multiline_error(name: &Variable) -> anyhow::Error {
    anyhow!(
        "{name} has several lines, so it cannot be typed here; pipe it to `--json-stdin`, \
         for example from `jq -n --rawfile {name} FILE '$ARGS.named'`"
    )
}

fn table(connections: &[ConnectionInfo]) -> String {
    let rows = connections.iter().map(|connection| {
        [
            connection.key.to_string(),
            connection.scope.name().into(),
            format::join(&connection.fields, ", "),
        ]
    });
    format::table(["CONNECTION", "SCOPE", "FIELDS"], rows)
}
