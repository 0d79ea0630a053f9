//! `zeroshot team`.

use zeroshot_protocol::api::{Nothing, TeamList, TeamSet};
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::teams::{SetTeam, Team};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::usage::Amount;

use crate::output::{self, Output};
use crate::targets::{Target, TargetArg};
use crate::usage::DailyArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a team's limits. One that is not given stays as it is
    Set {
        name: Name,
        /// How many of its runs may run at once, on all servers; 0 pauses the team
        #[arg(long, value_name = "N")]
        max_running: Option<u32>,
        /// How many of its runs may wait; further ones are refused
        #[arg(long, value_name = "N")]
        max_queued: Option<u32>,
        /// Let only these of the team's profiles deliver, and only its admins change them
        #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
        delivery_profiles: Option<Vec<ProfileName>>,
        /// Let any graph deliver, and let members merge theirs with the team's Git credentials
        #[arg(long, conflicts_with = "delivery_profiles")]
        any_delivery: bool,
        /// Go back to the default: members merge with the team's Git credentials only through a
        /// profile that an admin set
        #[arg(long, conflicts_with_all = ["delivery_profiles", "any_delivery"])]
        default_delivery: bool,
        #[command(flatten)]
        daily: DailyArgs,
        /// Lift its daily limits, but for any that is given here
        #[arg(long)]
        no_daily_limit: bool,
        #[command(flatten)]
        target: TargetArg,
    },
    /// List the teams, with their runs and limits
    List(TargetArg),
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Set {
                name,
                max_running,
                max_queued,
                delivery_profiles,
                any_delivery,
                default_delivery,
                daily,
                no_daily_limit,
                target,
            } => {
                let target = target.served()?;
                let earlier = remark_if_new(&target, &name)
                    .await?
                    .filter(|_| !no_daily_limit);
                let daily_limit = (no_daily_limit || !daily.limit().is_empty()).then(|| {
                    daily
                        .limit()
                        .or(earlier.map(|team| team.daily_limit).unwrap_or_default())
                });
                let delivery_profiles =
                    delivery_profiles.or((any_delivery || default_delivery).then(Vec::new));
                let any_delivery = delivery_profiles.is_some().then_some(any_delivery);
                let set = SetTeam {
                    name,
                    max_running,
                    max_queued,
                    delivery_profiles,
                    any_delivery,
                    daily_limit,
                };
                let team = target.call::<TeamSet>(&set).await?;
                output.show(&team, |team| table(std::slice::from_ref(team)))
            }
            Self::List(target) => {
                let list = target.served()?.call::<TeamList>(&Nothing {}).await?;
                output.show(&list, |list| table(&list.teams))
            }
        }
    }
}

pub async fn remark_if_new(target: &Target, name: &Name) -> anyhow::Result<Option<Team>> {
    let teams = target.call::<TeamList>(&Nothing {}).await?.teams;
    let team = teams.into_iter().find(|team| team.name == *name);
    if team.is_none() {
        output::note(format_args!("This key knows no team `{name}` yet."));
    }
    Ok(team)
}

fn table(teams: &[Team]) -> String {
    let row = |team: &Team| {
        let profiles: Vec<_> = team
            .delivery_profiles
            .iter()
            .map(ProfileName::as_str)
            .collect();
        let Amount {
            tokens,
            known_cost_usd: cost,
        } = team.used_today;
        let cost = (cost.billionths > 0).then(|| format!(", at least {cost}"));
        [
            team.name.to_string(),
            format!("{} of {}", team.running, team.max_running),
            format!("{} of {}", team.queued, team.max_queued),
            match (profiles.is_empty(), team.any_delivery) {
                (false, _) => profiles.join(", "),
                (true, true) => "any graph".into(),
                (true, false) => "merges by admins' profiles".into(),
            },
            format!("{tokens} tokens{}", cost.unwrap_or_default()),
            if team.daily_limit.is_empty() {
                "none".into()
            } else {
                team.daily_limit.to_string()
            },
        ]
    };
    output::table(
        [
            "TEAM",
            "RUNNING",
            "QUEUED",
            "DELIVERS",
            "USED TODAY",
            "DAILY LIMIT",
        ],
        teams.iter().map(row),
    )
}
