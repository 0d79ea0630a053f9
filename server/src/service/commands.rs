//! Sends a command to the server that has a run, and waits for its reply.

use std::time::Duration;

use tokio::time::timeout;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_store::{Body, Command, Selection, StoredRun};

use super::state::Service;

/// This must be less than the 30 seconds after which a client gives up.
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a reply that is committed may take to reach this server.
const NOTIFICATION_TIMEOUT: Duration = Duration::from_secs(5);

/// What became of a command that was not refused.
#[derive(PartialEq)]
pub(super) enum CommandOutcome {
    Applied,
    /// The run has finished without reading it.
    RunEnded,
}

impl Service {
    /// Returns what the run did with the command. A command without a reply is withdrawn.
    pub(super) async fn send_and_wait(
        &self,
        run: &StoredRun,
        command: &Command,
        audit: Option<AuditEvent>,
    ) -> Result<CommandOutcome, Error> {
        self.store
            .send_for_reply(run.number, command, audit.as_ref())
            .await?;
        self.scheduler.wake_for_command();
        let after = run.summary.run.at_cursor;
        let mut replies = self.broadcaster.read(run.number, Selection::Replies, after);
        let key = command.key();
        let mut replied = std::pin::pin!(async {
            while let Some(entries) = replies.next().await? {
                for entry in entries {
                    if let Body::Reply(reply) = &entry.body
                        && reply.command.key() == key
                    {
                        return reply
                            .refusal
                            .clone()
                            .map_or(Ok(CommandOutcome::Applied), Err);
                    }
                }
            }
            Ok(CommandOutcome::RunEnded)
        });
        if let Ok(outcome) = timeout(REPLY_TIMEOUT, &mut replied).await {
            if outcome.is_err() {
                self.store.withdraw_command(run.number, command).await?;
            }
            return outcome;
        }
        let message = if self.store.withdraw_command(run.number, command).await? {
            "the server that has the run does not respond, so nothing has changed; try again"
        } else if let Ok(outcome) = timeout(NOTIFICATION_TIMEOUT, replied).await {
            return outcome;
        } else {
            "the run's reply has not arrived; try again, which changes nothing twice"
        };
        Err(Error::new(Code::RunUnresponsive, message))
    }
}
