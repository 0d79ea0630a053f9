//! Builds the events of the audit log. The store writes a change's event in the same transaction as
//! the change.

use zeroshot_protocol::api::Method;
use zeroshot_protocol::audit::AuditEvent;
use zeroshot_protocol::text::Name;

use crate::auth::{Authorized, Caller};

/// Describes a change that the caller makes in their own team.
pub fn change<M: Method>(caller: &Authorized<M>, detail: impl ToString) -> AuditEvent {
    change_in(caller.team(), caller, detail)
}

/// Describes a change that the caller makes in `team`.
pub fn change_in<M: Method>(
    team: &Name,
    caller: &Authorized<M>,
    detail: impl ToString,
) -> AuditEvent {
    let event = event(Some(caller), M::NAME);
    AuditEvent {
        team: Some(team.clone()),
        detail: detail.to_string(),
        ..event
    }
}

/// Describes a command that is run on the target's machine, with no key.
pub fn command(name: &str, detail: impl ToString) -> AuditEvent {
    AuditEvent {
        detail: detail.to_string(),
        ..event(None, name)
    }
}

pub fn event(caller: Option<&Caller>, action: &str) -> AuditEvent {
    AuditEvent {
        team: caller.map(|caller| caller.team().clone()),
        actor: caller.map(|caller| caller.name().clone()),
        key_id: caller.and_then(|caller| caller.key_id().cloned()),
        address: caller.and_then(Caller::address),
        action: action.into(),
        ..AuditEvent::default()
    }
}
