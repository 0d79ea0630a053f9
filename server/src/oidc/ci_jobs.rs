//! Matches the id tokens of CI jobs to trust rules. The claims named here are those of GitHub Actions
//! and GitLab CI. The subject is never parsed, because its format changes.

use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::issuer::Issuer;
use zeroshot_protocol::trust::{CiJob, RequiredClaims, TrustRule};

use super::claims::{Claims, refused};

/// Whoever recreates a deleted repository or owner gets its name, but never its id.
const ID_CLAIMS: [&str; 4] = [
    "repository_id",
    "repository_owner_id",
    "project_id",
    "namespace_id",
];
const NAME_CLAIMS: [&str; 4] = [
    "repository",
    "repository_owner",
    "project_path",
    "namespace_path",
];
/// Anyone can get tokens from these.
const PUBLIC_ISSUERS: [&str; 2] = [
    "https://token.actions.githubusercontent.com",
    "https://gitlab.com",
];
/// A fork can start these events with the identity of the repository that it was forked from.
const EVENTS_OPEN_TO_FORKS: [&str; 2] = ["pull_request_target", "workflow_run"];
/// These are checked for every token, and say nothing about its job.
const STANDARD_CLAIMS: [&str; 6] = ["aud", "exp", "iat", "iss", "jti", "nbf"];
const MAX_VALUES: usize = 100;
const ID_ADVICE: &str = "add `repository_id` or `repository_owner_id` for GitHub, or `project_id` or \
    `namespace_id` for GitLab, because names can pass to someone else";

/// Refuses a rule that would admit the jobs of strangers.
pub fn check_required_claims(issuer: &Issuer, claims: &RequiredClaims) -> Result<(), Error> {
    let has_any = |names: &[&str]| names.iter().any(|name| claims.contains_key(*name));
    let is_forge = PUBLIC_ISSUERS.contains(&issuer.as_str()) || has_any(&NAME_CLAIMS);
    let mut ids = ID_CLAIMS
        .iter()
        .flat_map(|name| claims.get(*name))
        .flat_map(|ids| ids.iter());
    let problem = if claims
        .keys()
        .all(|name| STANDARD_CLAIMS.contains(&name.as_str()))
    {
        "the rule would admit every job of the issuer; add a claim such as `repository_id`".into()
    } else if is_forge && !has_any(&ID_CLAIMS) {
        format!("the rule needs a numeric id; {ID_ADVICE}")
    } else if let Some(id) = ids.find(|id| is_forge && id.as_str().parse::<u64>().is_err()) {
        format!(
            "`{id}` is not a numeric id; the forge's API has the id of a repository or an owner"
        )
    } else if claims.values().map(|values| values.len()).sum::<usize>() > MAX_VALUES {
        format!("a rule may have at most {MAX_VALUES} values; name the repositories' owner instead")
    } else {
        return Ok(());
    };
    Err(Error::new(Code::RequestInvalid, problem))
}

/// Returns the rule for a token. Among those of one team, the one with the most claims wins. A job
/// is never sent to one of several teams by a guess, since any admin can write a rule that matches it.
pub fn choose_rule(
    rules: Vec<TrustRule>,
    claims: &Claims,
    wanted: Option<&str>,
) -> Result<TrustRule, Error> {
    let full_name = |rule: &TrustRule| format!("{}/{}", rule.team, rule.name);
    let is_wanted = |rule: &TrustRule| {
        wanted.is_none_or(|name| name == rule.name.as_str() || name == full_name(rule))
    };
    let mut matching = rules;
    matching.retain(|rule| is_wanted(rule) && has_required_claims(rule, claims));
    let objection = matching.iter().find_map(|rule| objection_to(rule, claims));
    matching.retain(|rule| objection_to(rule, claims).is_none());
    matching.sort_by_key(|rule| rule.claims.len());
    let Some(best) = matching.pop() else {
        return Err(refused(
            objection.unwrap_or_else(|| no_rule_message(claims, wanted)),
        ));
    };
    let is_rival =
        |rule: &&TrustRule| rule.team != best.team || rule.claims.len() == best.claims.len();
    match matching.iter().find(is_rival) {
        None => Ok(best),
        Some(rival) => Err(refused(format!(
            "the id token matches the trust rules `{}` and `{}`; set ZEROSHOT_TRUST_RULE to one of them",
            full_name(&best),
            full_name(rival)
        ))),
    }
}

fn has_required_claims(rule: &TrustRule, claims: &Claims) -> bool {
    rule.claims.iter().all(|(name, allowed)| {
        let values = claims.values(name.as_str());
        allowed
            .iter()
            .any(|one| values.iter().any(|value| value == one.as_str()))
    })
}

/// Returns why a token is refused although it has all the claims of a rule.
fn objection_to(rule: &TrustRule, claims: &Claims) -> Option<String> {
    let names = |claim: &str| rule.claims.contains_key(claim);
    let event = claims.text("event_name").unwrap_or_default();
    // GitLab's `ref` does not say whether it is a branch or a tag.
    let is_tag_with_bare_name = claims.text("ref_type").is_some_and(|kind| kind == "tag")
        && claims
            .text("ref")
            .is_some_and(|name| !name.starts_with("refs/"));
    let problem = if ID_CLAIMS.iter().any(|id| claims.get(id).is_some())
        && !ID_CLAIMS.into_iter().any(names)
    {
        format!("has no numeric id; {ID_ADVICE}")
    } else if EVENTS_OPEN_TO_FORKS.contains(&event.as_str()) && !names("event_name") {
        format!(
            "does not admit the event `{event}`, which a fork can start; it would need `event_name={event}`"
        )
    } else if is_tag_with_bare_name && names("ref") && !names("ref_type") {
        "is for a branch, and the job runs for a tag; it would need `ref_type=tag`".into()
    } else {
        return None;
    };
    Some(format!("the trust rule `{}` {problem}", rule.name))
}

fn no_rule_message(claims: &Claims, wanted: Option<&str>) -> String {
    let shown = ID_CLAIMS
        .into_iter()
        .chain(["ref", "ref_protected", "environment", "sub"]);
    let shown = shown.filter_map(|name| Some(format!("{name}={}", claims.text(name)?)));
    format!(
        "no trust rule{} matches the id token, which has {}; an admin adds one with `zeroshot trust set`",
        wanted
            .map(|name| format!(" named `{name}`"))
            .unwrap_or_default(),
        Vec::from_iter(shown).join(", ")
    )
}

pub fn job_of(issuer: Issuer, claims: &Claims) -> CiJob {
    CiJob {
        issuer,
        repository: claims.label(&["repository", "project_path"]),
        git_ref: claims.label(&["ref_path", "ref"]),
        workflow: claims.label(&["workflow_ref", "ci_config_ref_uri"]),
        pipeline: claims.label(&["run_id", "pipeline_id"]),
        job: claims.label(&["check_run_id", "job_id", "sub"]),
        actor: claims.label(&["actor", "user_login"]),
    }
}
