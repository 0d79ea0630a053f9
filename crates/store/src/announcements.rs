//! Passes a run's progress on to receivers, status comments and blocked runs, in the transaction
//! that appends it to the ledger.

use sqlx::AnyConnection;
use zeroshot_ledger::Fact;
use zeroshot_protocol::inbox::RequestKind;
use zeroshot_protocol::notifications::RunEvent;
use zeroshot_protocol::status::{Parked, State};

use super::background_tasks::{TaskKind, wake_all};
use super::columns::json_column;
use super::entry::{Body, Entry};
use super::error::Error;
use super::notifications;
use super::run_number::RunNumber;

const STATUS_COMMENTS: &str =
    "SELECT status_comments.id FROM status_comments JOIN runs USING (lineage)
    WHERE number = $1 AND is_restored = 0 ORDER BY 1";
const BLOCKED_RUNS: &str =
    "SELECT blocked_run FROM dependencies JOIN runs USING (lineage) WHERE number = $1 ORDER BY 1";

/// Returns true if it has woken a background task. The run's row must have the entries' changes.
pub(super) async fn announce(
    transaction: &mut AnyConnection,
    run: RunNumber,
    entries: &[Entry],
) -> Result<bool, Error> {
    let for_run = |sql| sqlx::query_scalar(sql).bind(run.0);
    let mut has_woken = false;
    for entry in entries {
        let event = event_of(transaction, run, entry).await?;
        if let Some(event) = event {
            has_woken |= notifications::enqueue(transaction, run, event, entry.at).await?;
        }
        let changes_comment = matches!(
            entry.body,
            Body::Requests(_) | Body::Delivery(_) | Body::Parked(_)
        );
        if event.is_some() || changes_comment {
            has_woken |= wake_all(
                transaction,
                TaskKind::StatusComment,
                for_run(STATUS_COMMENTS),
            )
            .await?;
        }
        if matches!(event, Some(RunEvent::Succeeded | RunEvent::Failed)) {
            has_woken |=
                wake_all(transaction, TaskKind::Dependencies, for_run(BLOCKED_RUNS)).await?;
        }
    }
    Ok(has_woken)
}

async fn event_of(
    transaction: &mut AnyConnection,
    run: RunNumber,
    entry: &Entry,
) -> Result<Option<RunEvent>, Error> {
    Ok(match &entry.body {
        Body::Fact(Fact::Claimed) => Some(RunEvent::Started),
        Body::Status(status) if status.state() == State::Succeeded => Some(RunEvent::Succeeded),
        Body::Status(status) if status.state() == State::Failed => Some(RunEvent::Failed),
        Body::Requests(requests) => {
            let mut requests = requests.items.iter();
            let has_new =
                requests.any(|one| one.kind == RequestKind::Approval && one.since == entry.at);
            has_new.then_some(RunEvent::Waiting)
        }
        Body::Parked(parked) => match parked.iter().find(|one| one.needs_person) {
            Some(wait) if !has_needed_person(transaction, run, entry, wait).await? => {
                Some(RunEvent::Waiting)
            }
            _ => None,
        },
        _ => None,
    })
}

/// Returns true if the execution has waited for a person before `entry`. A delivery reports its
/// wait again after each outage of the forge, which must not notify anyone again.
async fn has_needed_person(
    transaction: &mut AnyConnection,
    run: RunNumber,
    entry: &Entry,
    wait: &Parked,
) -> Result<bool, Error> {
    let query =
        sqlx::query("SELECT body FROM ledger WHERE run = $1 AND kind = 'parked' AND seq < $2");
    let query = query.bind(run.0).bind(entry.cursor.0.cast_signed());
    for row in query.fetch_all(transaction).await? {
        let earlier: Vec<Parked> = json_column(&row, "body")?;
        let is_same = |one: &Parked| one.needs_person && one.execution == wait.execution;
        if earlier.iter().any(is_same) {
            return Ok(true);
        }
    }
    Ok(false)
}
