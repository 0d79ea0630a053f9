//! Selects the process of a run: the graph and plan that its flags name, or else a profile.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use zeroshot_engine::document::Document;
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::profiles::ProfileRef;
use zeroshot_protocol::text::Label;

use crate::args::{ProcessArgs, TargetArgs};
use crate::profiles::{self, FoundProfile, ProfileSelector};

const CONFLICT_MESSAGE: &str =
    "a profile has its own graph, plan and delivery; leave those flags or `--profile` out";

pub struct SelectedProcess {
    pub process: Process,
    /// The environment of the short file or the stored profile, if it has one.
    pub environment: Option<Environment>,
    /// Which profile was selected, in a form to show to the user.
    pub profile_description: Option<String>,
    /// The profile, if it is stored on the server. The run is then submitted by that name.
    pub server_profile: Option<ProfileRef>,
}

impl SelectedProcess {
    pub async fn select(
        flags: &mut ProcessArgs,
        selector: Option<&ProfileSelector>,
        target: &TargetArgs,
        directory: Option<&Path>,
    ) -> anyhow::Result<Self> {
        if flags.names_a_graph() {
            ensure!(selector.is_none(), CONFLICT_MESSAGE);
            return Self::from_flags(flags, None);
        }
        let mut found = profiles::find(selector, &target.resolve()?, directory).await;
        if selector.is_none() && target.name().is_some() {
            found = found.context(
                "with no `--profile`, `--template` or `--graph`, a run needs a default profile",
            );
        }
        let mut server_profile = None;
        let (profile_description, profile) = match found? {
            // A repository's profile is an ordinary graph file, so flags can change its delivery.
            FoundProfile::File(file) => {
                let description = file.display().to_string();
                flags.graph = Some(file);
                return Self::from_flags(flags, Some(description));
            }
            FoundProfile::Local(profile) => (format!("local:{}", profile.info.name), profile),
            FoundProfile::OnServer(profile) => {
                let scope = profile.info.scope;
                let name = profile.info.name.clone();
                let author = profile.author.as_ref().map_or("an admin", Label::as_str);
                let description = format!("{}:{name}, by {author}", scope.name());
                server_profile = Some(ProfileRef { scope, name });
                (description, profile)
            }
        };
        ensure!(!flags.is_given(), CONFLICT_MESSAGE);
        let document = |part: &str, value: Value| {
            Document::from_value(
                &format!("{part} of the profile {}", profile.info.name),
                value,
            )
        };
        let graph = document("graph", json!(profile.graph));
        let plan = document("plan", json!(profile.runtime));
        Ok(Self {
            process: Process::load(graph, PlanSource::Exact(plan), None)?,
            environment: profile.environment,
            profile_description: Some(profile_description),
            server_profile,
        })
    }

    fn from_flags(
        flags: &ProcessArgs,
        profile_description: Option<String>,
    ) -> anyhow::Result<Self> {
        let process = flags.load(PlanSource::Absent)?;
        Ok(Self {
            environment: process.environment.clone(),
            process,
            profile_description,
            server_profile: None,
        })
    }
}
