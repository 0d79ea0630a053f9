//! `zeroshot inbox`, `approve` and `reject`: list what runs need from people, and give verdicts.

use zeroshot_protocol::api::{InboxList, RunApprove, RunReject};
use zeroshot_protocol::ids::{ExecutionId, ObjectId};
use zeroshot_protocol::inbox::{Decide, InboxItem, InboxParams};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use crate::args::{RunIdArgs, TargetOrFileArgs, WordsArg};
use crate::output::Output;
use crate::target::Target;
use crate::{format, request_text, run_id};

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    request: RequestArgs,
    /// A remark for the record
    words: Option<WordsArg>,
}

#[derive(clap::Args)]
pub struct RejectArgs {
    #[command(flatten)]
    request: RequestArgs,
    /// What the worker must change, or `-` to read that from stdin
    words: WordsArg,
}

#[derive(clap::Args)]
struct RequestArgs {
    #[command(flatten)]
    run: RunIdArgs,
    /// The step to decide, if several wait
    #[arg(long, value_name = "NAME")]
    node: Option<Name>,
    /// The execution to decide, if one step waits for several items
    #[arg(long, value_name = "ID")]
    execution: Option<ExecutionId>,
    /// The tree that you have read, from `zeroshot inbox`. The verdict is refused if another waits
    #[arg(long, value_name = "ID")]
    tree: Option<ObjectId>,
}

pub async fn list(location: TargetOrFileArgs, output: Output) -> anyhow::Result<()> {
    let target = location.resolve()?;
    let inbox = target.call::<InboxList>(&InboxParams::default()).await?;
    output.show(&inbox, |inbox| {
        let mut items = Vec::from_iter(inbox.items.iter().map(|item| format_item(&target, item)));
        items.extend(
            items
                .is_empty()
                .then(|| "Nothing waits for a person.".into()),
        );
        items.extend(
            inbox
                .has_more
                .then(|| "Older items appear as these are settled.".into()),
        );
        items.join("\n\n")
    })
}

impl ApproveArgs {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, params) = self.request.resolve(self.words).await?;
        let decided = target.call::<RunApprove>(&params).await?;
        output.show(&decided, |decided| match decided.is_repeat {
            true => {
                "You have given this approval already, so nothing has changed. To approve a later \
                     round or step, use its command from `zeroshot inbox`."
                    .into()
            }
            false => "Approved.".into(),
        })
    }
}

impl RejectArgs {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        let (target, params) = self.request.resolve(Some(self.words)).await?;
        let decided = target.call::<RunReject>(&params).await?;
        output.show(&decided, |decided| match decided.is_repeat {
            true => "You have rejected the work with these words already, so nothing has changed. \
                     To reject a later round, use its command from `zeroshot inbox`."
                .into(),
            false => "Rejected.".into(),
        })
    }
}

impl RequestArgs {
    async fn resolve(self, words: Option<WordsArg>) -> anyhow::Result<(Target, Decide)> {
        let (target, run_id) = self.run.resolve().await?;
        let params = Decide {
            run_id,
            node: self.node,
            execution: self.execution,
            tree: self.tree,
            words: words.as_ref().map(WordsArg::read).transpose()?,
        };
        Ok((target, params))
    }
}

fn format_item(target: &Target, item: &InboxItem) -> String {
    let age = format::duration(Timestamp::now().since(item.request.since));
    let mut heading = format!(
        "{}  {}  ({age} ago",
        run_id::shorten(&item.run_id),
        item.title
    );
    if !target.is_local() {
        heading += &format!(", submitted by {}", item.submitter);
    }
    let mut lines = vec![heading + ")"];
    lines.extend(request_text::describe(&item.request));
    lines.extend(request_text::commands(target, item));
    lines.join("\n")
}
