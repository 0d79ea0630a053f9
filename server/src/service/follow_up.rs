//! Starts a run from a finished one, with a person's further words.

use std::sync::Arc;

use zeroshot_engine::run::{BranchState, ReplayedRun};
use zeroshot_executor::{PullRequestState, pull_request_state};
use zeroshot_protocol::api::{RunContinue, RunRef};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::follow_up::Continue;
use zeroshot_protocol::source::Source;
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::RunRecord;

use super::errors::source_error;
use super::people::redact;
use super::state::Service;
use super::submit::{digest, new_run_id};
use super::successors::Successor;
use crate::auth::{Authorized, Caller};
use crate::scheduler::commands::words_refused;

impl Service {
    pub async fn continue_run(
        self: Arc<Self>,
        caller: Authorized<RunContinue>,
        params: Continue,
    ) -> Result<RunRef, Error> {
        let run = self.find_run(&caller, &params.run_id).await?;
        let digest = follow_up_digest(&caller, &params);
        if let Some(repeated) = self.find_repeated_successor(&caller, &run, &digest).await? {
            return Ok(repeated);
        }
        let (mut record, replayed) = self.load_predecessor(&caller, &run).await?;
        let author = self.person(&caller).name;
        let successor = self
            .follow_up(&caller, &mut record, replayed, author, params)
            .await?;
        self.queue_successor_once(&caller, record, successor).await
    }

    /// Returns the run that goes on from `record` with the words of `author`.
    pub(super) async fn follow_up(
        &self,
        caller: &Caller,
        record: &mut RunRecord,
        replayed: ReplayedRun,
        author: Label,
        params: Continue,
    ) -> Result<Successor, Error> {
        let digest = follow_up_digest(caller, &params);
        let (mut definition, secrets) = self
            .with_callers_secrets(caller, record, params.secrets)
            .await?;
        let text = redact(&secrets, &params.words)?;
        let new_title = text.lines().next().and_then(Label::from_title);
        let addition = Addition::new(AdditionKind::FollowUp, author, text, Timestamp::now());
        let forge_users = self.forge_accounts(caller).await?;
        let mut state = replayed
            .into_follow_up(addition, forge_users)
            .map_err(words_refused)?;
        let branch = match record
            .header
            .source
            .as_ref()
            .zip(state.pull_request_number())
        {
            Some((source, number)) => self.branch_state(source, &secrets, number).await?,
            None => BranchState::Open,
        };
        state.adapt_to(branch);
        // The earlier title describes work that the new pull request does not contain.
        if let Some(title) = new_title.filter(|_| branch == BranchState::Merged) {
            record.header.title = title;
        }
        definition.resume_state = state;
        Ok(Successor {
            run_id: new_run_id(params.successor_run_id)?,
            definition,
            secrets,
            budget: params.budget,
            delivery: Default::default(),
            digest,
        })
    }

    async fn branch_state(
        &self,
        source: &Source,
        secrets: &Secrets,
        number: u64,
    ) -> Result<BranchState, Error> {
        let state = async {
            let (address, transport) = self.route_to(source, secrets)?;
            pull_request_state(address, secrets.git.clone(), transport, number).await
        };
        let refused = |cause| source_error("cannot read the run's pull request", cause);
        Ok(match state.await.map_err(refused)? {
            PullRequestState::Open(_) => BranchState::Open,
            PullRequestState::Merged(_) => BranchState::Merged,
            PullRequestState::Closed => BranchState::Closed,
        })
    }
}

fn follow_up_digest(caller: &Caller, params: &Continue) -> String {
    digest(&(caller.user(), params.words.as_str().trim()))
}
