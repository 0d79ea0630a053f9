//! Decides whether a run takes a person's command, and which fact that command is.

use zeroshot_engine::run::{Run, WordsRefused};
use zeroshot_ledger::Fact;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::task::{Addition, AdditionKind};
use zeroshot_protocol::text::Label;
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::{Command, HumanVerdict};

/// Returns the fact for a command, or `None` if the command changes nothing.
pub fn to_fact(
    engine: &Run,
    submitters: &[Label],
    command: &Command,
    now: Timestamp,
) -> Result<Option<Fact>, Error> {
    match command.clone() {
        Command::Stop | Command::Abort { .. } | Command::Preview => Ok(None),
        Command::Steer { addition, .. }
            if engine
                .last_addition()
                .is_some_and(|last| last.repeats(&addition)) =>
        {
            Ok(None)
        }
        Command::Steer {
            addition,
            forge_users,
        } => {
            engine.check_steering(&addition).map_err(words_refused)?;
            Ok(Some(Fact::Steered {
                addition,
                forge_users,
            }))
        }
        Command::Decide(verdict) => {
            check_verdict(engine, submitters, &verdict, now)?;
            Ok(Some(Fact::VerdictGiven {
                execution: verdict.execution,
                person: verdict.person.name,
                is_approval: verdict.is_approval,
                words: verdict.words,
            }))
        }
    }
}

pub fn words_refused(cause: WordsRefused) -> Error {
    match cause {
        WordsRefused::Ended | WordsRefused::BetweenWorkers | WordsRefused::AwaitingApproval => {
            Error::new(Code::NotWaiting, cause)
        }
        WordsRefused::NotResumable(_) => Error::new(Code::NotResumable, cause),
        WordsRefused::NoAgent | WordsRefused::TaskIsFull => Error::new(Code::RequestInvalid, cause),
    }
}

/// The service has checked the same, but the run may have moved on since.
fn check_verdict(
    engine: &Run,
    submitters: &[Label],
    verdict: &HumanVerdict,
    now: Timestamp,
) -> Result<(), Error> {
    let requests = engine.requests(submitters);
    let request = requests.iter().find(|request| {
        request.execution == verdict.execution && request.until.is_none_or(|until| now < until)
    });
    let Some(request) = request else {
        let message = format!(
            "`{}` no longer waits for a verdict; see `zeroshot status`",
            verdict.node
        );
        return Err(Error::new(Code::NotWaiting, message));
    };
    if let Some(refusal) = request.refusal_for(&verdict.person, verdict.is_approval) {
        return Err(Error::new(Code::Forbidden, refusal));
    }
    let Some(words) = verdict.words.clone().filter(|_| !verdict.is_approval) else {
        return Ok(());
    };
    let rejection = Addition::new(AdditionKind::Rejection, &verdict.person.name, words, now);
    engine.check_room_for(&rejection).map_err(words_refused)
}
