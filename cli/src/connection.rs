//! `zeroshot connection`.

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

use crate::files;
use crate::output::{self, Output};
use crate::shelf::OwnerScope;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a connection, in place of all that it held
    ///
    /// Git credentials are GIT_USERNAME and GIT_PASSWORD, or GIT_SSH_PRIVATE_KEY and
    /// GIT_SSH_KNOWN_HOSTS. They need the field GIT_HOST too, such as `git.example` or
    /// `github.com/acme`, and are sent nowhere else.
    Set {
        /// What plans call it, such as `anthropic`
        key: ConnectionKey,
        /// Ask for this variable's value, without showing it. May be repeated
        #[arg(long, value_name = "ENV", required_unless_present = "json_stdin")]
        field: Vec<String>,
        /// Read the values from stdin, as {"NAME": "value"}
        #[arg(long, conflicts_with = "field")]
        json_stdin: bool,
        #[command(flatten)]
        shelf: OwnerScope,
    },
    /// List the connections and the names of their fields
    List(OwnerScope),
    /// Delete a connection
    Delete {
        key: ConnectionKey,
        #[command(flatten)]
        shelf: OwnerScope,
    },
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set {
                key,
                field,
                json_stdin,
                shelf,
            } => {
                let target = shelf.resolve()?;
                let values = if json_stdin {
                    from_stdin()?
                } else {
                    ask(field)?
                };
                let set = SetConnection {
                    key,
                    scope: shelf.scope(),
                    values,
                };
                output.show(&target.call::<ConnectionSet>(&set).await?, |saved| {
                    table(std::slice::from_ref(&saved.connection))
                })
            }
            Self::List(shelf) => {
                let lists = shelf.list::<ConnectionList>().await?;
                let connections = lists
                    .into_iter()
                    .flat_map(|list| list.connections)
                    .collect();
                output.show(&ConnectionInfos { connections }, |list| {
                    table(&list.connections)
                })
            }
            Self::Delete { key, shelf } => {
                let connection = ConnectionRef {
                    key,
                    scope: shelf.scope(),
                };
                let deleted = shelf
                    .resolve()?
                    .call::<ConnectionDelete>(&connection)
                    .await?;
                output.show(&deleted, output::deleted)
            }
        }
    }
}

fn from_stdin() -> anyhow::Result<BTreeMap<Variable, Secret>> {
    let read = || {
        let text = files::text(std::io::stdin())?;
        // The parser's own message would quote it.
        ensure!(
            text.trim_start().starts_with('{'),
            r#"it must be JSON, such as {{"NAME": "value"}}"#
        );
        Ok(json::parse(text.as_bytes())?)
    };
    read().context("cannot read the values from stdin")
}

fn ask(fields: Vec<String>) -> anyhow::Result<BTreeMap<Variable, Secret>> {
    // The refusal must not repeat a value.
    let fields: Option<Vec<Variable>> = fields.iter().map(|name| name.parse().ok()).collect();
    let fields = fields.context("`--field` takes only a variable's name, and asks for its value; a script can use `--json-stdin`")?;
    // The lines after the first would go to the shell, and into its history.
    let several_lines = |name: &Variable| {
        anyhow!(
            "{name} has several lines, so it cannot be typed here; pipe it to `--json-stdin`, as from \
             `jq -n --rawfile {name} FILE '$ARGS.named'`"
        )
    };
    if let Some(name) = fields
        .iter()
        .find(|name| name.as_str() == GitCredentials::SSH_FIELDS[0])
    {
        return Err(several_lines(name));
    }
    let ask = |name: Variable| {
        let value = rpassword::prompt_password(format!("{name}: "));
        let value = value.context("cannot ask on a terminal; use `--json-stdin`")?;
        if value.starts_with("-----BEGIN") {
            tcflush(File::open("/dev/tty")?, QueueSelector::IFlush)?;
            return Err(several_lines(&name));
        }
        Ok((name, Secret::new(value)))
    };
    fields.into_iter().map(ask).collect()
}

fn table(connections: &[ConnectionInfo]) -> String {
    let row = |ConnectionInfo {
                   key, scope, fields, ..
               }: &ConnectionInfo| {
        let fields: Vec<_> = fields.iter().map(Variable::as_str).collect();
        [key.to_string(), scope.name().into(), fields.join(", ")]
    };
    output::table(
        ["CONNECTION", "SCOPE", "FIELDS"],
        connections.iter().map(row),
    )
}
