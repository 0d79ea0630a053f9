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
pub(super) enum Fate {
    CarriedOut,
    /// The run has finished without reading it.
    TooLate,
}

impl Service {
    /// Returns what the run did with the command. After an error, the command has had no effect.
    pub(super) async fn ask_run(
        &self,
        run: &StoredRun,
        command: &Command,
        audit: Option<AuditEvent>,
    ) -> Result<Fate, Error> {
        self.store.send_command(run.number, command, audit).await?;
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
                        return reply.refusal.clone().map_or(Ok(Fate::CarriedOut), Err);
                    }
                }
            }
            Ok(Fate::TooLate)
        });
        if let Ok(fate) = timeout(REPLY_TIMEOUT, &mut replied).await {
            return fate;
        }
        if !self.store.withdraw_command(run.number, command).await?
            && let Ok(fate) = timeout(NOTIFICATION_TIMEOUT, replied).await
        {
            return fate;
        }
        let message =
            "the server that has the run does not respond, so nothing has changed; try again";
        Err(Error::new(Code::RunUnresponsive, message))
    }
}
