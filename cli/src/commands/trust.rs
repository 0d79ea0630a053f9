//! `zeroshot trust`: lets CI jobs sign in with their id tokens.

use std::collections::BTreeMap;

use anyhow::Context;
use zeroshot_protocol::api::{EmptyParams, TrustList, TrustRemove, TrustSet};
use zeroshot_protocol::issuer::Issuer;
use zeroshot_protocol::text::Label;
use zeroshot_protocol::trust::{RequiredClaims, SetTrustRule, TrustRule};

use crate::args::{RightsArgs, RuleArgs, TargetArgs};
use crate::format;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give rights to the CI jobs whose id tokens have certain claims
    Set(SetArgs),
    /// List the trust rules
    List(TargetArgs),
    /// Delete a trust rule, and end the keys that jobs have from it
    Remove(RuleArgs),
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// The rule's name, which is also the user that its jobs act as
    name: Label,
    /// The CI system's issuer, such as https://token.actions.githubusercontent.com or
    /// https://gitlab.com
    #[arg(long, value_name = "URL")]
    issuer: Issuer,
    /// A claim that a token must have, such as `repository_id=123`. Repeat it for more claims, or to
    /// allow more values of one
    #[arg(long, value_name = "KEY=VALUE", required = true, value_parser = parse_claim)]
    claim: Vec<(Label, Label)>,
    #[command(flatten)]
    rights: RightsArgs,
    /// Confirm that the jobs are to act as the existing user of this name, with their secrets
    #[arg(long)]
    same_user: bool,
    #[command(flatten)]
    target: TargetArgs,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set(args) => set(args, output).await,
            Self::List(target) => {
                let list = target
                    .resolve_server()?
                    .call::<TrustList>(&EmptyParams {})
                    .await?;
                output.show(&list, |list| table(&list.rules))
            }
            Self::Remove(args) => {
                let (target, rule) = args.resolve()?;
                output.show(&target.call::<TrustRemove>(&rule).await?, format::deletion)
            }
        }
    }
}

async fn set(args: SetArgs, output: Output) -> anyhow::Result<()> {
    let params = SetTrustRule {
        name: args.name,
        issuer: args.issuer,
        claims: group_by_name(args.claim)?,
        scopes: args.rights.scopes()?,
        grants: args.rights.grants(),
        team: args.rights.team,
        same_user: args.same_user,
    };
    let rule = args
        .target
        .resolve_server()?
        .call::<TrustSet>(&params)
        .await?;
    output.show(&rule, |rule| table(std::slice::from_ref(rule)))
}

fn parse_claim(text: &str) -> anyhow::Result<(Label, Label)> {
    let (name, value) = text.split_once('=').context("write it as KEY=VALUE")?;
    Ok((name.trim().parse()?, value.trim().parse()?))
}

fn group_by_name(claims: Vec<(Label, Label)>) -> anyhow::Result<RequiredClaims> {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (name, value) in claims {
        by_name.entry(name).or_default().push(value);
    }
    by_name
        .into_iter()
        .map(|(name, values)| Ok((name, values.try_into()?)))
        .collect()
}

fn table(rules: &[TrustRule]) -> String {
    let row = |rule: &TrustRule| {
        let claims = rule.claims.iter();
        let claims = claims.map(|(name, values)| format!("{name}={}", values.join(" or ")));
        [
            rule.name.to_string(),
            rule.team.to_string(),
            rule.issuer.to_string(),
            format::join(claims, ", "),
            format::scopes(&rule.scopes),
            format::join(rule.grants.descriptions(), ", "),
        ]
    };
    format::table(
        ["RULE", "TEAM", "ISSUER", "CLAIMS", "SCOPES", "GRANTS"],
        rules.iter().map(row),
    )
}
