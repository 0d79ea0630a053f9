//! `zeroshot user`: lists and removes a target's users.

use std::io::{self, IsTerminal};

use anyhow::ensure;
use zeroshot_protocol::api::{EmptyParams, UserAllow, UserList, UserRemove};
use zeroshot_protocol::keys::{KeyInfo, KeyKind};
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::trust::RuleRef;
use zeroshot_protocol::users::{Removal, Removals, RemoveUser, User, UserRef, Users};

use crate::args::TargetArgs;
use crate::format;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the users
    List(TargetArgs),
    /// Remove a user: end their keys, logins, unfinished runs, triggers and personal secrets, and the
    /// keys that they made for others
    Remove(RemoveArgs),
    /// Let a person who was removed sign in again, as a new user
    Allow(UserArgs),
}

#[derive(clap::Args)]
pub struct UserArgs {
    /// The user's name, from `zeroshot user list`
    name: Label,
    /// The user's team [default: each team that you manage]
    #[arg(long)]
    team: Option<Name>,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct RemoveArgs {
    #[command(flatten)]
    user: UserArgs,
    /// Keep the keys and trust rules that the user made for others, and take them over
    #[arg(long)]
    hand_over: bool,
    /// Only list what would end
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first, even on a terminal
    #[arg(long, short)]
    yes: bool,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List(target) => {
                let users = target
                    .resolve_server()?
                    .call::<UserList>(&EmptyParams {})
                    .await?;
                output.show(&users, table)
            }
            Self::Remove(args) => remove(args, output).await,
            Self::Allow(UserArgs { name, team, target }) => {
                let user = UserRef { name, team };
                let users = target.resolve_server()?.call::<UserAllow>(&user).await?;
                output.show(&users, |_| format!("{} may sign in again.", user.name))
            }
        }
    }
}

async fn remove(args: RemoveArgs, output: Output) -> anyhow::Result<()> {
    let UserArgs { name, team, target } = args.user;
    let target = target.resolve_server()?;
    let params = RemoveUser {
        name,
        team,
        hand_over: args.hand_over,
        dry_run: args.dry_run,
    };
    if !args.dry_run && !args.yes && io::stdin().is_terminal() && io::stderr().is_terminal() {
        let preview = RemoveUser {
            dry_run: true,
            ..params.clone()
        };
        output::note(describe(
            &target.call::<UserRemove>(&preview).await?,
            &preview,
        ));
        output::note(format_args!(
            "Remove {}? This cannot be undone. [y/N]",
            params.name
        ));
        let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(
            matches!(answer.trim(), "y" | "Y" | "yes"),
            "nobody was removed"
        );
    }
    let removals = target.call::<UserRemove>(&params).await?;
    output.show(&removals, |removals| describe(removals, &params))
}

fn describe(removals: &Removals, params: &RemoveUser) -> String {
    let mut lines = Vec::new();
    for removal in &removals.removals {
        let Removal { name, team, .. } = removal;
        lines.push(if params.dry_run {
            format!("Removing {name} from the team {team} ends:")
        } else {
            format!("Removed {name} from the team {team}, which has ended:")
        });
        let (own, for_others) = (own_items(removal), items_for_others(removal));
        if own.is_empty() && (for_others.is_empty() || params.hand_over) {
            lines.push("  nothing else".into());
        }
        lines.extend(own);
        if !for_others.is_empty() {
            lines.push(match (params.hand_over, params.dry_run) {
                (true, _) => format!("What {name} made for others is kept, and counts as yours:"),
                (false, true) => {
                    format!("What {name} made for others ends too, unless you pass `--hand-over`:")
                }
                (false, false) => format!("What {name} made for others has ended too:"),
            });
            lines.extend(for_others);
        }
        if !removal.group_rules.is_empty() {
            lines.push(format!(
                "These group rules stay. Check that {name}, who set them, cannot join the groups:"
            ));
            lines.extend(
                removal
                    .group_rules
                    .iter()
                    .map(|rule| describe_rule("group", rule)),
            );
        }
    }
    lines.join("\n")
}

fn own_items(removal: &Removal) -> Vec<String> {
    let mut items = Vec::from_iter(removal.keys.iter().map(describe_key));
    items.extend(
        removal
            .has_trust_rule
            .then(|| format!("  the trust rule {}", removal.name)),
    );
    items.extend(removal.runs.iter().map(|id| format!("  the run {id}")));
    for (kind, names) in [
        ("trigger", &removal.triggers),
        ("personal connection", &removal.connections),
        ("personal profile", &removal.profiles),
        ("receiver of notifications", &removal.receivers),
    ] {
        items.extend(names.iter().map(|name| format!("  the {kind} {name}")));
    }
    items
}

fn items_for_others(removal: &Removal) -> Vec<String> {
    let keys = removal.keys_for_others.iter();
    let keys = keys.map(|key| {
        format!(
            "{} of {} in the team {}",
            describe_key(key),
            key.name,
            key.team
        )
    });
    let rules = removal.trust_rules_for_others.iter();
    let rules = rules.map(|rule| describe_rule("trust", rule));
    keys.chain(rules).collect()
}

fn describe_rule(kind: &str, RuleRef { name, team }: &RuleRef) -> String {
    format!(
        "  the {kind} rule {name} in the team {}",
        format::or_dash(team.as_ref())
    )
}

fn describe_key(key: &KeyInfo) -> String {
    let kind = match key.kind {
        KeyKind::Api | KeyKind::Automation => "key",
        KeyKind::Browser => "web UI session",
        KeyKind::Device => "login",
        KeyKind::Ci => "CI job's key",
    };
    format!("  the {kind} {}", key.id)
}

fn table(list: &Users) -> String {
    let header = [
        "USER",
        "TEAM",
        "ACCOUNT",
        "KEYS",
        "LOGINS",
        "LAST ACTIVE",
        "STATE",
    ];
    format::table(header, list.users.iter().map(row))
}

fn row(user: &User) -> [String; 7] {
    let account = user.account.as_ref().map(|account| match &account.email {
        Some(email) => email.to_string(),
        None => account.subject.escape_debug().to_string(),
    });
    [
        user.name.to_string(),
        user.team.to_string(),
        format::or_dash(account),
        user.keys.to_string(),
        user.logins.to_string(),
        format::or_dash(user.last_active_at),
        if user.is_blocked {
            "removed, and blocked"
        } else {
            "active"
        }
        .into(),
    ]
}
