//! Reads the file that describes a merge plan.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, bail};
use serde::Deserialize;
use serde_json::Value;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::merge_plan::{PlanSource, PlannedRun, SubmitPlan, check_expiry, in_order};
use zeroshot_protocol::profiles::ProfileRef;
use zeroshot_protocol::text::{Label, ShortName};
use zeroshot_protocol::time::{DateTime, Timestamp};

use crate::files;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Manifest {
    #[serde(rename = "schema")]
    _schema: Schema,
    title: Label,
    source: PlanSource,
    profile: String,
    expires_at: DateTime,
    environment: Option<Environment>,
    runs: BTreeMap<ShortName, ManifestRun>,
}

#[derive(Deserialize)]
enum Schema {
    #[serde(rename = "zeroshot.merge-plan/v1")]
    Version1,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ManifestRun {
    input: Value,
    #[serde(default)]
    needs: Vec<ShortName>,
}

/// Reads and checks a manifest, and returns it as a request that has no secrets yet.
///
/// The expiry is not checked, so that a late retry can still find the plan that it has submitted.
pub fn read(path: &Path, submission_key: Label) -> anyhow::Result<SubmitPlan> {
    let manifest: Manifest = files::read("merge plan", path)?;
    let runs = manifest.runs.into_iter().map(|(name, run)| PlannedRun {
        name,
        needs: run.needs,
        initial_input: run.input,
    });
    let runs = Vec::from_iter(runs);
    let invalid = || format!("the merge plan in {} is invalid", path.display());
    in_order(&runs).with_context(invalid)?;
    Ok(SubmitPlan {
        submission_key,
        title: manifest.title,
        expires_at: manifest.expires_at,
        source: manifest.source,
        profile: parse_profile(&manifest.profile).with_context(invalid)?,
        runs,
        environment: manifest.environment,
        source_connection: None,
        connections: Default::default(),
        git_credentials: None,
        github_token: None,
    })
}

/// Makes every check that needs no target.
pub fn validate(path: &Path) -> anyhow::Result<()> {
    let plan = read(path, Label::known("unused"))?;
    plan.source.repository.address()?;
    Ok(check_expiry(plan.expires_at, Timestamp::now())?)
}

fn parse_profile(text: &str) -> anyhow::Result<ProfileRef> {
    let Some((scope, name)) = text.split_once(':') else {
        bail!("the profile {text:?} has no scope; write `org:NAME` or `user:NAME`");
    };
    Ok(ProfileRef {
        scope: scope.parse()?,
        name: name.parse()?,
    })
}
