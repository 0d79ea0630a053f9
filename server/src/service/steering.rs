//! Adds a person's words to the task of a run that is going.

use std::sync::Arc;

use zeroshot_engine::run::{Run, WordsRefused};
use zeroshot_ledger::Fact;
use zeroshot_protocol::api::RunSteer;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::status::Status;
use zeroshot_protocol::task::{Acknowledged, Addition, AdditionKind, Steer};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Command, RunRecord};

use super::commands::CommandOutcome;
use super::people::check_may_change_task;
use super::state::Service;
use crate::audit;
use crate::auth::Authorized;
use crate::scheduler::commands::words_refused;

impl Service {
    pub async fn steer(
        self: Arc<Self>,
        caller: Authorized<RunSteer>,
        Steer { run_id, words }: Steer,
    ) -> Result<Acknowledged, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        let record = self.store.run_record(run.number).await?;
        check_may_change_task(&caller, &record, "steer another user's run")?;
        let text = self.redact_words(&record, &words)?;
        let author = self.person(&caller).name;
        let addition = Addition::new(AdditionKind::Steering, author, text, Timestamp::now());
        let forge_users = self.forge_accounts(&caller).await?;
        let command = Command::Steer {
            addition: addition.clone(),
            forge_users: forge_users.into_iter().collect(),
        };
        // A queued run has no server to reply. The one that claims it reads its commands first.
        let is_queued = record.status == Status::Admitted && record.owner.is_none();
        let mut accepted = self.store.accepted_commands(run.number).await?;
        if is_queued {
            accepted.extend(self.store.unanswered_commands(run.number).await?);
        }
        let is_repeat = repeats_last_steering(&addition, &accepted);
        let acknowledged = Acknowledged { run_id, is_repeat };
        if is_repeat {
            return Ok(acknowledged);
        }
        if record.status.is_finished() {
            return Err(words_refused(WordsRefused::Ended));
        }
        self.check_may_use_secrets(
            &caller,
            &record,
            "stop it, and use `zeroshot continue` with your own",
        )
        .await?;
        let event = audit::change(&caller, &acknowledged.run_id);
        if is_queued {
            check_queued_run_takes(&record, accepted, &addition).map_err(words_refused)?;
            // Words that are given again after others must come last.
            self.store.withdraw_command(run.number, &command).await?;
            self.store.send_command(run.number, &command, event).await?;
            self.scheduler.wake_for_command();
        } else if self.send_and_wait(&run, &command, Some(event)).await? == CommandOutcome::RunEnded
        {
            return Err(words_refused(WordsRefused::Ended));
        }
        Ok(acknowledged)
    }
}

/// Fails if the run will refuse the `new` words, after the commands that it has been sent so far.
fn check_queued_run_takes(
    run: &RunRecord,
    sent: Vec<Command>,
    new: &Addition,
) -> Result<(), WordsRefused> {
    let definition = &run.definition;
    let mut engine = Run::new(definition.admitted.clone(), definition.resume_state.clone());
    for command in sent {
        if let Command::Steer {
            addition,
            forge_users,
        } = command
        {
            engine.apply(
                addition.at,
                &Fact::Steered {
                    addition,
                    forge_users,
                },
            );
        }
    }
    engine.check_steering(new)
}

/// Only an author's last words count, since they may go back to something that they said before.
fn repeats_last_steering(new: &Addition, accepted: &[Command]) -> bool {
    let last = accepted.iter().rev().find_map(|command| match command {
        Command::Steer { addition, .. } if addition.author == new.author => Some(addition),
        _ => None,
    });
    last.is_some_and(|last| last.repeats(new))
}
