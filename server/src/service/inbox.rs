//! Lists what runs need from people, and passes their verdicts on.

use std::sync::Arc;

use zeroshot_protocol::api::{InboxList, Method, RunApprove, RunReject, RunSummary, Search};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::inbox::{Decide, Inbox, InboxItem, InboxParams, Request, RequestKind};
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::task::Acknowledged;
use zeroshot_store::{Command, HumanVerdict};

use super::commands::CommandOutcome;
use super::errors::{forbidden, invalid};
use super::state::Service;
use crate::audit;
use crate::auth::Authorized;

const MAX_ITEMS: usize = 200;

impl Service {
    pub async fn inbox(
        self: Arc<Self>,
        caller: Authorized<InboxList>,
        InboxParams { run_id }: InboxParams,
    ) -> Result<Inbox, Error> {
        let search = Search::needing_person();
        let runs = match &run_id {
            Some(id) => vec![self.find_run(&caller, id).await?],
            None => {
                self.store
                    .search(caller.viewer(), &search, None, MAX_ITEMS as u32 + 1)
                    .await?
            }
        };
        let person = self.person(&caller);
        let has_scope = caller.require(Scope::RunsApprove, "").is_ok();
        let may_decide = |request: &Request, is_approval| {
            has_scope && request.refusal_for(&person, is_approval).is_none()
        };
        let items = runs
            .iter()
            .flat_map(|run| InboxItem::all_of(&run.summary, may_decide));
        let mut items = Vec::from_iter(items.take(MAX_ITEMS + 1));
        let has_more = items.len() > MAX_ITEMS;
        items.truncate(MAX_ITEMS);
        Ok(Inbox { items, has_more })
    }

    pub async fn approve(
        self: Arc<Self>,
        caller: Authorized<RunApprove>,
        params: Decide,
    ) -> Result<Acknowledged, Error> {
        self.decide(&caller, params, true).await
    }

    pub async fn reject(
        self: Arc<Self>,
        caller: Authorized<RunReject>,
        params: Decide,
    ) -> Result<Acknowledged, Error> {
        if params.words.is_none() {
            return Err(invalid(
                "a rejection needs `words` that say what must change",
            ));
        }
        self.decide(&caller, params, false).await
    }

    async fn decide<M: Method>(
        &self,
        caller: &Authorized<M>,
        params: Decide,
        is_approval: bool,
    ) -> Result<Acknowledged, Error> {
        let run = self.find_run(caller, &params.run_id).await?;
        let record = self.store.run_record(run.number).await?;
        let person = self.person(caller);
        let words = params
            .words
            .as_ref()
            .map(|words| self.redact_words(&record, words));
        let words = words.transpose()?;
        let accepted = self.store.accepted_commands(run.number).await?;
        let same_verdicts = Vec::from_iter(
            accepted
                .iter()
                .filter_map(|command| match command {
                    Command::Decide(earlier) => Some(earlier),
                    _ => None,
                })
                .filter(|earlier| {
                    (&earlier.person.name, earlier.is_approval) == (&person.name, is_approval)
                        && (is_approval || earlier.words == words)
                        && params.selects(earlier.execution, &earlier.node, earlier.tree.as_ref())
                }),
        );
        let acknowledged = |is_repeat| Acknowledged {
            run_id: params.run_id.clone(),
            is_repeat,
        };
        let selection = Decide {
            words: None,
            ..params.clone()
        };
        // A retry must not decide the round or the step that the first call has led to.
        if same_verdicts
            .iter()
            .any(|earlier| earlier.selection == selection)
        {
            return Ok(acknowledged(true));
        }
        let request = match find_request(&run.summary, &params) {
            Err(error) if error.code == Code::NotWaiting && !same_verdicts.is_empty() => {
                return Ok(acknowledged(true));
            }
            found => found?,
        };
        if let Some(refusal) = request.refusal_for(&person, is_approval) {
            return Err(forbidden(refusal));
        }
        // A process that names its approvers has chosen to trust their words.
        if !is_approval && request.by.is_empty() {
            self.check_may_use_secrets(caller, &record, "ask to be named in the step's `by`")
                .await?;
        }
        let tree = request
            .tree
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let detail = format!("{}, {}, on the tree {tree}", params.run_id, request.node);
        let command = Command::Decide(HumanVerdict {
            execution: request.execution,
            node: request.node.clone(),
            tree: request.tree.clone(),
            person,
            is_approval,
            words,
            selection,
        });
        match self
            .send_and_wait(&run, &command, Some(audit::change(caller, detail)))
            .await?
        {
            CommandOutcome::Applied => Ok(acknowledged(false)),
            CommandOutcome::RunEnded => {
                Err(not_waiting("the run has ended; see `zeroshot status`"))
            }
        }
    }
}

/// Returns the one approval that a verdict is for.
fn find_request<'a>(run: &'a RunSummary, params: &Decide) -> Result<&'a Request, Error> {
    let waiting = run
        .requests
        .iter()
        .filter(|request| request.kind == RequestKind::Approval);
    let is_selected = |one: &&Request| params.selects(one.execution, &one.node, one.tree.as_ref());
    let described = Vec::from_iter(waiting.clone().map(describe)).join(", ");
    match Vec::from_iter(waiting.filter(is_selected))[..] {
        [only] => Ok(only),
        [] if run.run.status.is_finished() => Err(not_waiting(
            "the run has ended, and takes no verdict; `zeroshot resume` asks again after a failure, \
             and `zeroshot continue` takes further words",
        )),
        [] if described.is_empty() => Err(not_waiting(
            "the run does not wait for a verdict now; `zeroshot inbox` lists those that do",
        )),
        [] => Err(not_waiting(format!(
            "that step or tree does not wait for a verdict; what waits is {described}. Read its \
             change with `zeroshot diff`"
        ))),
        _ => Err(invalid(format!(
            "several approvals wait; choose one with `--node` or `--execution`: {described}"
        ))),
    }
}

fn describe(request: &Request) -> String {
    let tree = request
        .tree
        .as_ref()
        .map(|tree| format!(" on the tree {tree}"));
    format!(
        "`{}` ({}){}",
        request.node,
        request.execution,
        tree.unwrap_or_default()
    )
}

fn not_waiting(message: impl ToString) -> Error {
    Error::new(Code::NotWaiting, message)
}
