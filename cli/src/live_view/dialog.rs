//! Lets the person at the terminal decide an approval or answer a question.

use zeroshot_protocol::api::{InboxList, RunApprove, RunReject, RunSummary};
use zeroshot_protocol::ids::RunId;
use zeroshot_protocol::inbox::{Decide, InboxItem, InboxParams, Request};
use zeroshot_protocol::task::Words;

use super::keyboard;
use crate::output::{self, Output};
use crate::successor::Predecessor;
use crate::target::Target;
use crate::{patch, request_text, result_text};

const VERDICT_PROMPT: &str =
    "Type `approve`, `reject WHAT MUST CHANGE` or `diff`, or Enter to leave it:";
const ANSWER_PROMPT: &str = "\nType your answer, or Enter to leave it for later:";

/// Shows the work that waits, and takes a verdict on it if the person may give one.
pub async fn offer_approval(
    target: &Target,
    run: &RunSummary,
    request: &Request,
) -> anyhow::Result<()> {
    let run_id = Some(run.run.header.run_id.clone());
    let inbox = target.call::<InboxList>(&InboxParams { run_id }).await?;
    let mut items = inbox.items.into_iter();
    let Some(item) = items.find(|item| item.request.execution == request.execution) else {
        return Ok(());
    };
    let mut lines = result_text::describe_work(target, run).await;
    lines.push(String::new());
    lines.extend(request_text::describe(request));
    output::print_line(lines.join("\n"))?;
    if item.may_approve && keyboard::is_available() && take_verdict(target, &item).await? {
        return Ok(());
    }
    output::print_line(request_text::commands(target, &item).join("\n"))
}

/// Returns false if the person gives no verdict. Only the word `approve` approves.
async fn take_verdict(target: &Target, item: &InboxItem) -> anyhow::Result<bool> {
    let request = &item.request;
    while let Some(line) = keyboard::read_line(VERDICT_PROMPT).await? {
        let line = line.trim_start();
        let (verb, words) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        let words = match verb {
            "reject" => keyboard::read_more(words).await?.unwrap_or_default(),
            _ => words.into(),
        };
        let params = Decide {
            run_id: item.run_id.clone(),
            node: Some(request.node.clone()),
            execution: Some(request.execution),
            tree: request.tree.clone(),
            words: words.parse().ok(),
        };
        let decided = match verb {
            "" => break,
            "approve" => target.call::<RunApprove>(&params).await,
            "reject" => match words.parse::<Words>() {
                Ok(_) => target.call::<RunReject>(&params).await,
                Err(error) => Err(error.into()),
            },
            "diff" => {
                let patch = patch::fetch(target, &item.run_id, params.tree).await?;
                output::print_line(patch.to_safe_text())?;
                continue;
            }
            _ => continue,
        };
        match decided {
            Ok(_) => return Ok(true),
            Err(error) => output::note(format_args!("zeroshot: {error:#}")),
        }
    }
    Ok(false)
}

/// Takes the answer to a finished run's question, and returns the run that goes on with it.
pub async fn offer_answer(target: &Target, run_id: &RunId) -> anyhow::Result<Option<RunId>> {
    if !keyboard::is_available() || target.copied_file().is_some() {
        return Ok(None);
    }
    let read_answer = async {
        match keyboard::read_line(ANSWER_PROMPT).await? {
            Some(first) if !first.is_empty() => keyboard::read_more(&first).await,
            _ => Ok(None),
        }
    };
    let answer = tokio::select! {
        answer = read_answer => answer?,
        _ = tokio::signal::ctrl_c() => None,
    };
    let Some(answer) = answer else {
        return Ok(None);
    };
    let words = answer.parse()?;
    let asking = Predecessor::find(target, run_id, false, Output::silent()).await?;
    let successor = asking
        .continue_with(words, Default::default())
        .await?
        .run_id;
    output::print_line(format_args!("It goes on as the run {successor}."))?;
    Ok(Some(successor))
}
