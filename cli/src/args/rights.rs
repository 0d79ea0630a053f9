//! The flags that give rights to a key, a group or a CI job.

use zeroshot_protocol::graph::NonEmpty;
use zeroshot_protocol::keys::{Grants, Scope};
use zeroshot_protocol::location::Location;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::profiles::ProfileName;
use zeroshot_protocol::text::{Label, Name};
use zeroshot_protocol::trust::RuleRef;

use super::limits::DailyLimitArgs;
use super::target::TargetArgs;
use crate::target::Target;

#[derive(clap::Args)]
pub struct RightsArgs {
    /// The permissions: any of runs:read, runs:submit, runs:control, runs:approve,
    /// connections:write, profiles:write, metrics:read, admin
    #[arg(long, value_name = "A,B", value_delimiter = ',', required = true)]
    scope: Vec<Scope>,
    /// The team in which they apply [default: your own]
    #[arg(long)]
    pub team: Option<Name>,
    /// Restrict them to runs on these repositories: `acme/app` or `acme/*` on GitHub,
    /// `git.example/group`, or a Git URL
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    repository: Vec<Location>,
    /// Restrict them to runs of these team profiles. The runs may use the profiles' connections
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    profile: Vec<ProfileName>,
    /// Allow the use of these of the team's stored connections
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    connection: Vec<ConnectionKey>,
    #[command(flatten)]
    daily_limit: DailyLimitArgs,
}

/// Selects a group rule or a trust rule.
#[derive(clap::Args)]
pub struct RuleArgs {
    /// The name that `list` shows
    name: Label,
    /// The team that it has rights in [default: your own]
    #[arg(long)]
    team: Option<Name>,
    #[command(flatten)]
    target: TargetArgs,
}

impl RuleArgs {
    pub fn resolve(self) -> anyhow::Result<(Target, RuleRef)> {
        let Self { name, team, target } = self;
        Ok((target.resolve_server()?, RuleRef { name, team }))
    }
}

impl RightsArgs {
    pub fn scopes(&self) -> anyhow::Result<NonEmpty<Scope>> {
        Ok(self.scope.clone().try_into()?)
    }

    pub fn grants(&self) -> Grants {
        Grants {
            repositories: self.repository.clone(),
            profiles: self.profile.clone(),
            connections: self.connection.clone(),
            daily_limit: self.daily_limit.quota(),
            ..Grants::default()
        }
    }
}
