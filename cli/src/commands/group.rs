//! `zeroshot group`: gives the identity provider's groups their rights.

use zeroshot_protocol::api::{EmptyParams, GroupList, GroupRemove, GroupSet};
use zeroshot_protocol::groups::{GroupRule, SetGroupRule};
use zeroshot_protocol::text::Label;

use crate::args::{RightsArgs, RuleArgs, TargetArgs};
use crate::format;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give a group's members rights in a team. This replaces the group's earlier rights there
    Set {
        /// The group, exactly as the identity provider writes it, such as `acme:developers`
        name: Label,
        #[command(flatten)]
        rights: RightsArgs,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// List the groups that have rights
    List(TargetArgs),
    /// Take a group's rights in a team away, also from those who are signed in
    Remove(RuleArgs),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set {
                name,
                rights,
                target,
            } => {
                let params = SetGroupRule {
                    name,
                    scopes: rights.scopes()?,
                    grants: rights.grants(),
                    team: rights.team,
                };
                let rule = target.resolve_server()?.call::<GroupSet>(&params).await?;
                output.show(&rule, |rule| table(std::slice::from_ref(rule)))
            }
            Self::List(target) => {
                let list = target
                    .resolve_server()?
                    .call::<GroupList>(&EmptyParams {})
                    .await?;
                output.show(&list, |list| table(&list.rules))
            }
            Self::Remove(args) => {
                let (target, rule) = args.resolve()?;
                output.show(&target.call::<GroupRemove>(&rule).await?, format::deletion)
            }
        }
    }
}

fn table(rules: &[GroupRule]) -> String {
    let row = |rule: &GroupRule| {
        [
            rule.name.to_string(),
            rule.team.to_string(),
            format::scopes(&rule.scopes),
            format::join(rule.grants.descriptions(), ", "),
        ]
    };
    format::table(["GROUP", "TEAM", "SCOPES", "GRANTS"], rules.iter().map(row))
}
