//! `zeroshot trigger`: manages the triggers that start runs on a target.

mod definition;
mod text;

use zeroshot_protocol::api::{
    EmptyParams, Method, TriggerFire, TriggerList, TriggerPause, TriggerRemove, TriggerResume,
    TriggerSet, TriggerShow,
};
use zeroshot_protocol::text::ShortName;
use zeroshot_protocol::triggers::{SetTrigger, TriggerRef};

use self::definition::DefinitionArgs;
use crate::args::TargetArgs;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a trigger, replacing any with the same name. Its runs have your key's rights and limits
    Set(Box<SetArgs>),
    /// List the team's triggers
    List(TargetArgs),
    /// Show a trigger's next times and its recent firings
    Show(NameArgs),
    /// Start a schedule's run now, or poll the forge of a label or a mention now
    Fire(NameArgs),
    /// Keep a trigger from firing. Its runs continue
    Pause(NameArgs),
    /// Let a paused trigger fire again, for what happens from now on
    Resume(NameArgs),
    /// Delete a trigger and its history. Its runs continue
    Remove(NameArgs),
}

#[derive(clap::Args)]
pub struct NameArgs {
    /// The trigger's name
    name: ShortName,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct SetArgs {
    #[command(flatten)]
    trigger: NameArgs,
    /// Replace the secret of the trigger's webhook, and print the new one
    #[arg(long, conflicts_with_all = ["cron", "every"])]
    rotate_secret: bool,
    #[command(flatten)]
    definition: DefinitionArgs,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set(args) => {
                let target = args.trigger.target.resolve_server()?;
                let params = SetTrigger {
                    name: args.trigger.name,
                    definition: args.definition.into_definition()?,
                    rotate_secret: args.rotate_secret,
                };
                output.show(&target.call::<TriggerSet>(&params).await?, text::saved)
            }
            Self::List(target) => {
                let target = target.resolve_server()?;
                let list = target.call::<TriggerList>(&EmptyParams {}).await?;
                output.show(&list, |list| text::table(&list.triggers))
            }
            Self::Show(args) => output.show(&args.call::<TriggerShow>().await?, text::details),
            Self::Fire(args) => {
                output.show(&args.call::<TriggerFire>().await?, |fired| {
                    match &fired.run_id {
                    Some(run) => format!("Submitted the run {run}."),
                    None => {
                        "The forge is polled now. `zeroshot trigger show` lists what comes of it."
                            .into()
                    }
                }
                })
            }
            Self::Pause(args) => output.show(&args.call::<TriggerPause>().await?, text::summary),
            Self::Resume(args) => output.show(&args.call::<TriggerResume>().await?, text::summary),
            Self::Remove(args) => output.show(&args.call::<TriggerRemove>().await?, |result| {
                let text = if result.deleted {
                    "Deleted it."
                } else {
                    "No trigger has that name."
                };
                text.into()
            }),
        }
    }
}

impl NameArgs {
    async fn call<M: Method<Params = TriggerRef>>(self) -> anyhow::Result<M::Result> {
        let target = self.target.resolve_server()?;
        target.call::<M>(&TriggerRef { name: self.name }).await
    }
}
