//! `zeroshot team`: creates and lists a target's teams, and sets their limits.

use zeroshot_protocol::api::{EmptyParams, TeamCreate, TeamList, TeamSet};
use zeroshot_protocol::budget::Quota;
use zeroshot_protocol::image::ImagePattern;
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::teams::{SetTeam, Team, TeamRef};
use zeroshot_protocol::text::Name;

use crate::args::{DailyLimitArgs, TargetArgs};
use crate::format;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a team, unless it exists
    Create {
        /// The team's name
        name: Name,
        #[command(flatten)]
        target: TargetArgs,
    },
    /// Set a team's limits. A limit that is not given keeps its value
    Set(SetArgs),
    /// List the teams, with their runs and limits
    List(TargetArgs),
}

#[derive(clap::Args)]
pub struct SetArgs {
    /// The team's name
    name: Name,
    /// How many of the team's runs may run at once, across all servers. 0 pauses the team
    #[arg(long, value_name = "N")]
    max_running: Option<u32>,
    /// How many of the team's runs may be queued. Further runs are refused
    #[arg(long, value_name = "N")]
    max_queued: Option<u32>,
    /// Let only these of the team's profiles deliver, and only its admins change them
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    delivery_profiles: Option<Vec<ProfileName>>,
    /// Let any graph deliver, and let members merge from their own graphs with the team's Git
    /// credentials
    #[arg(long, conflicts_with = "delivery_profiles")]
    any_delivery: bool,
    /// Go back to the default: members merge with the team's Git credentials only through a
    /// profile that an admin set
    #[arg(long, conflicts_with_all = ["delivery_profiles", "any_delivery"])]
    default_delivery: bool,
    /// Let the team's environments name or build on only these images, such as
    /// `python,postgres:16,ghcr.io/team/*`
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    images: Option<Vec<ImagePattern>>,
    /// Go back to the default, which allows any image
    #[arg(long, conflicts_with = "images")]
    any_image: bool,
    /// Let the team's containers reach only the hosts in the target's `--allow-host`
    #[arg(long)]
    fixed_network: bool,
    /// Go back to the default, in which hooks and `network` add hosts
    #[arg(long, conflicts_with = "fixed_network")]
    any_network: bool,
    #[command(flatten)]
    daily_limit: DailyLimitArgs,
    /// Remove the team's daily limits, except any that this command sets
    #[arg(long)]
    no_daily_limit: bool,
    #[command(flatten)]
    target: TargetArgs,
}

impl Command {
    pub async fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Create { name, target } => {
                let team = target
                    .resolve_server()?
                    .call::<TeamCreate>(&TeamRef { name })
                    .await?;
                output.show(&team, |team| table(std::slice::from_ref(team)))
            }
            Self::Set(args) => set(args, output).await,
            Self::List(args) => {
                let list = args
                    .resolve_server()?
                    .call::<TeamList>(&EmptyParams {})
                    .await?;
                output.show(&list, |list| table(&list.teams))
            }
        }
    }
}

async fn set(args: SetArgs, output: Output) -> anyhow::Result<()> {
    let target = args.target.resolve_server()?;
    let teams = target.call::<TeamList>(&EmptyParams {}).await?.teams;
    let current = teams.into_iter().find(|team| team.name == args.name);
    let daily_limit = args.new_daily_limit(current.as_ref());
    let delivery_profiles = if args.any_delivery || args.default_delivery {
        Some(Vec::new())
    } else {
        args.delivery_profiles
    };
    // Each of the three delivery flags replaces the whole delivery policy.
    let any_delivery = delivery_profiles.is_some().then_some(args.any_delivery);
    let params = SetTeam {
        name: args.name,
        max_running: args.max_running,
        max_queued: args.max_queued,
        delivery_profiles,
        any_delivery,
        images: args.images.or(args.any_image.then(Vec::new)),
        fixed_network: (args.fixed_network || args.any_network).then_some(args.fixed_network),
        daily_limit,
    };
    let team = target.call::<TeamSet>(&params).await?;
    output.show(&team, |team| table(std::slice::from_ref(team)))
}

impl SetArgs {
    /// Returns the quota to store, or `None` to leave it unchanged. The API replaces a quota as a
    /// whole, so a limit that is not given is copied from the current one.
    fn new_daily_limit(&self, current: Option<&Team>) -> Option<Quota> {
        let given = self.daily_limit.quota();
        if self.no_daily_limit {
            return Some(given);
        }
        let current = current.map(|team| team.daily_limit).unwrap_or_default();
        (!given.is_empty()).then(|| given.or(current))
    }
}

fn table(teams: &[Team]) -> String {
    let header = [
        "TEAM",
        "RUNNING",
        "QUEUED",
        "DELIVERS",
        "IMAGES",
        "NETWORK",
        "USED TODAY",
        "DAILY LIMIT",
    ];
    format::table(header, teams.iter().map(row))
}

fn row(team: &Team) -> [String; 8] {
    let delivery_policy = if !team.delivery_profiles.is_empty() {
        format::join(&team.delivery_profiles, ", ")
    } else if team.any_delivery {
        "any graph".into()
    } else {
        "merges by admins' profiles".into()
    };
    let images = if team.images.is_empty() {
        "any".into()
    } else {
        format::join(&team.images, ", ")
    };
    let mut used_today = format!("{} tokens", team.used_today.tokens);
    let known_cost = team.used_today.known_cost_usd;
    if known_cost.billionths > 0 {
        used_today += &format!(", at least {known_cost}");
    }
    let daily_limit = if team.daily_limit.is_empty() {
        "none".into()
    } else {
        team.daily_limit.to_string()
    };
    [
        team.name.to_string(),
        format!("{} of {}", team.running, team.max_running),
        format!("{} of {}", team.queued, team.max_queued),
        delivery_policy,
        images,
        if team.fixed_network { "fixed" } else { "any" }.into(),
        used_today,
        daily_limit,
    ]
}
