//! `zeroshot whoami`: shows whom a target takes the caller for.

use zeroshot_protocol::api::{EmptyParams, UserCurrent};
use zeroshot_protocol::keys::KeyKind;
use zeroshot_protocol::users::Identity;

use crate::args::TargetArgs;
use crate::format;
use crate::output::Output;

pub async fn execute(target: TargetArgs, output: Output) -> anyhow::Result<()> {
    let identity = target
        .resolve_server()?
        .call::<UserCurrent>(&EmptyParams {})
        .await?;
    output.show(&identity, describe)
}

pub fn describe(identity: &Identity) -> String {
    let way = match (&identity.job, identity.kind) {
        (Some(job), _) => job.to_string(),
        (None, Some(KeyKind::Api)) => "an API key".into(),
        (None, Some(_)) => "a login".into(),
        (None, None) => "nothing, since the target uses no keys".into(),
    };
    let other_teams = identity.teams.iter().filter(|team| **team != identity.team);
    let facts = [
        ("user", identity.name.to_string()),
        ("team", identity.team.to_string()),
        ("scopes", format::scopes(&identity.scopes)),
        ("grants", format::join(identity.grants.descriptions(), ", ")),
        ("signed in by", way),
        ("until", format::join(identity.expires_at, "")),
        ("other teams", format::join(other_teams, ", ")),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    format::join(
        facts.map(|(name, value)| format!("{name:<13} {value}")),
        "\n",
    )
}
