//! `zeroshot server`: shows operators a target's servers.

use zeroshot_protocol::api::{EmptyParams, ServerList};
use zeroshot_protocol::servers::{ServerInfo, ServerReport, ServerState, Servers};

use crate::args::TargetArgs;
use crate::format;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the servers, with their load, versions and disk use
    List(TargetArgs),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let Self::List(target) = self;
        let servers = target
            .resolve_server()?
            .call::<ServerList>(&EmptyParams {})
            .await?;
        output.show(&servers, table)
    }
}

fn table(list: &Servers) -> String {
    let header = [
        "SERVER",
        "HOST",
        "VERSION",
        "STATE",
        "RUNS",
        "SLOTS",
        "FREE DISK",
    ];
    let table = format::table(header, list.servers.iter().map(row));
    format!("{table}\nThe database takes {}.", size(list.database_bytes))
}

fn row(server: &ServerInfo) -> [String; 7] {
    let reported =
        |text: fn(&ServerReport) -> String| format::or_dash(server.report.as_ref().map(text));
    let state = match server.state {
        ServerState::Serving => "serving".into(),
        ServerState::Draining => "draining".into(),
        ServerState::Offline => format!("offline since {}", server.last_seen_at),
    };
    [
        server.id.clone(),
        reported(|report| report.host.clone()),
        reported(|report| report.version.clone()),
        state,
        server.running.to_string(),
        reported(|report| report.max_runs.to_string()),
        reported(|report| {
            format!(
                "{} of {}",
                size(report.free_disk_bytes),
                size(report.disk_bytes)
            )
        }),
    ]
}

fn size(bytes: u64) -> String {
    let mebibytes = bytes as f64 / f64::from(1 << 20);
    if mebibytes < 1024.0 {
        return format!("{mebibytes:.1} MiB");
    }
    format!("{:.1} GiB", mebibytes / 1024.0)
}
