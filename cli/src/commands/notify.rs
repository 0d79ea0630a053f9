//! `zeroshot notify`: manages the receivers to which a target posts notifications.

use anyhow::Context;
use zeroshot_protocol::api::{
    EmptyParams, Method, NotifyList, NotifyRemove, NotifySet, NotifyTest,
};
use zeroshot_protocol::notifications::{
    NotificationFormat, Receiver, ReceiverRef, RunEvent, SavedReceiver, SetReceiver,
};
use zeroshot_protocol::submission::Secret;
use zeroshot_protocol::teams::Owner;
use zeroshot_protocol::text::ShortName;

use crate::args::{TargetArgs, text_or_stdin};
use crate::format;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a receiver, replacing any with the same name. A new one's signing secret is printed once
    Set(SetArgs),
    /// List your and your team's receivers, each with its last failure
    List(TargetArgs),
    /// Send a receiver a test notification, and wait for its answer
    Test(ReceiverArgs),
    /// Delete a receiver, with the notifications that it has not had yet
    Remove(ReceiverArgs),
}

#[derive(clap::Args)]
pub struct ReceiverArgs {
    /// The receiver's name
    name: ShortName,
    /// `org` hears of all the team's runs, and `user` of your own [default: `org` for an admin, and
    /// `user` for anyone else]
    #[arg(long)]
    scope: Option<Owner>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct SetArgs {
    #[command(flatten)]
    receiver: ReceiverArgs,
    /// Where to post, or `-` to read that from stdin. The target keeps it secret
    #[arg(long)]
    url: String,
    /// The events to send: started, waiting, succeeded or failed [default: succeeded,failed,waiting]
    #[arg(long, value_name = "EVENT,...", value_delimiter = ',')]
    on: Vec<RunEvent>,
    /// `json` or `slack` [default: `slack` for hooks.slack.com, and otherwise `json`]
    #[arg(long)]
    format: Option<NotificationFormat>,
    /// Replace the signing secret, and print the new one. The old one signs too, for a day
    #[arg(long)]
    rotate_secret: bool,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set(args) => {
                let target = args.receiver.target.resolve_server()?;
                let url = text_or_stdin(&args.url).context("cannot read the URL from stdin")?;
                let params = SetReceiver {
                    name: args.receiver.name,
                    scope: args.receiver.scope,
                    url: Secret::new(url),
                    on: args.on.try_into().ok(),
                    format: args.format,
                    rotate_secret: args.rotate_secret,
                };
                output.show(&target.call::<NotifySet>(&params).await?, format_saved)
            }
            Self::List(target) => {
                let target = target.resolve_server()?;
                let list = target.call::<NotifyList>(&EmptyParams {}).await?;
                output.show(&list, |list| table(&list.receivers))
            }
            Self::Test(args) => output.show(&args.call::<NotifyTest>().await?, |receiver| {
                format!("{} accepted the test.", receiver.origin)
            }),
            Self::Remove(args) => {
                output.show(&args.call::<NotifyRemove>().await?, format::deletion)
            }
        }
    }
}

impl ReceiverArgs {
    async fn call<M: Method<Params = ReceiverRef>>(self) -> anyhow::Result<M::Result> {
        let Self {
            name,
            scope,
            target,
        } = self;
        target
            .resolve_server()?
            .call::<M>(&ReceiverRef { name, scope })
            .await
    }
}

fn format_saved(saved: &SavedReceiver) -> String {
    let secret = saved.secret.as_ref().map(|secret| {
        format!(
            "\n\nThe signing secret is shown only this once: {}",
            secret.expose()
        )
    });
    table(std::slice::from_ref(&saved.receiver)) + &secret.unwrap_or_default()
}

fn table(receivers: &[Receiver]) -> String {
    let rows = receivers.iter().map(|receiver| {
        let events = if receiver.is_disabled {
            "nothing (disabled)".into()
        } else {
            format::join(receiver.on.iter().map(|event| event.name()), ",")
        };
        let failure = receiver.last_failure.as_ref();
        [
            receiver.name.to_string(),
            receiver.scope.name().into(),
            format!("{} ({})", receiver.origin, receiver.format.name()),
            events,
            receiver.pending.to_string(),
            receiver.dropped.to_string(),
            format::or_dash(receiver.last_success_at),
            format::or_dash(failure.map(|failure| format!("{}: {}", failure.at, failure.message))),
        ]
    });
    let header = [
        "RECEIVER",
        "SCOPE",
        "TO",
        "ON",
        "PENDING",
        "DROPPED",
        "LAST SUCCESS",
        "LAST FAILURE",
    ];
    format::table(header, rows)
}
