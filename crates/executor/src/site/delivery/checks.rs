//! Whether CI is green on a head. In doubt it is not.

use std::sync::LazyLock;
use std::time::Instant;

use globset::Glob;
use regex::Regex;
use zeroshot_protocol::plan::Binding;
use zeroshot_protocol::text::single_line;

use super::Courier;
use super::pull::{Scene, Watch};
use zeroshot_forge::{Check, CheckResult, Forge};

/// How many graces a failure waits for the other checks, so that one repair can mend all.
const GRACES_FOR_THE_REST: u32 = 5;
const MAX_FAILURES: usize = 20;
const MAX_LOGS: usize = 4;
const MAX_LOG_BYTES: usize = 10 << 10;
const MAX_SUMMARY_BYTES: usize = 1 << 10;

/// Each with its words.
#[derive(Debug, PartialEq)]
pub(super) enum Ci {
    Green(String),
    Red(String),
    Unknown(String),
}

impl Courier<'_> {
    pub(super) async fn ci(&self, scene: &mut Scene<'_>, watch: &mut Watch) -> anyhow::Result<Ci> {
        let (forge, grace) = (scene.forge, self.site.runner.limits.check_grace);
        let mut checks = forge
            .checks(&scene.delivery_state.head, Some(scene.pull))
            .await?;
        checks.sort_by(|one, other| one.name.cmp(&other.name));
        watch.checks.take_if(|(earlier, _)| *earlier != checks);
        let unchanged = watch
            .checks
            .get_or_insert_with(|| (checks.clone(), Instant::now()))
            .1
            .elapsed();
        watch.has_ci |= has_run(&checks);
        scene.delivery_state.has_ci |= watch.has_ci;
        if let failed @ [_, ..] = &having(&checks, &CheckResult::Failed)[..] {
            let waited = watch.red_since.get_or_insert_with(Instant::now).elapsed();
            if having(&checks, &CheckResult::Pending).is_empty()
                || waited >= grace * GRACES_FOR_THE_REST
            {
                return Ok(Ci::Red(self.account_of(failed, scene).await?));
            }
            return Ok(Ci::Unknown(format!(
                "{} failed, and other checks still run",
                names(failed)
            )));
        }
        watch.red_since = None;
        let named = match self.site.brief.plan.nodes.get(&self.node.name) {
            Some(Binding::GitDelivery { checks, .. }) => checks.as_ref(),
            _ => None,
        };
        let required = forge.required_checks(&self.source.branch).await?;
        let wanted: Vec<_> = named
            .into_iter()
            .flatten()
            .map(ToString::to_string)
            .collect();
        if let Some(reason) = hindrance(&checks, &required, &wanted) {
            return Ok(Ci::Unknown(reason));
        }
        let may_have_none = !has_run(&checks) && required.is_empty() && named.is_none();
        if may_have_none && (scene.delivery_state.has_ci || self.has_had_ci(forge).await?) {
            let reason = "the repository has CI, and none has reported on this head (if none is to, run with `--no-checks`)";
            return Ok(Ci::Unknown(reason.into()));
        }
        // Checks report one by one, and a green one may start the next.
        Ok(match having(&checks, &CheckResult::Passed).len() {
            _ if unchanged < grace => Ci::Unknown("further checks may yet report".into()),
            0 => Ci::Green("No CI has run on it.".into()),
            passed => Ci::Green(format!("CI is green, with {passed} passed.")),
        })
    }

    async fn has_had_ci(&self, forge: &dyn Forge) -> anyhow::Result<bool> {
        for commit in [self.site.repository.base()]
            .into_iter()
            .chain(forge.merged_head().await?)
        {
            if has_run(&forge.checks(&commit, None).await?) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn account_of(&self, failed: &[&Check], scene: &Scene<'_>) -> anyhow::Result<String> {
        let (head, mut logs) = (&scene.delivery_state.head, 0);
        let mut account = format!("CI failed on {head}: {}.\n", names(failed));
        for check in failed.iter().take(MAX_FAILURES) {
            let summary = self
                .site
                .feed
                .redacted(check.summary.trim(), MAX_SUMMARY_BYTES);
            account += &format!(
                "\n## {}\n\n{summary}\n",
                single_line(&check.name, MAX_SUMMARY_BYTES)
            );
            if logs < MAX_LOGS
                && let Some(log) = scene
                    .forge
                    .log(check, head)
                    .await?
                    .filter(|log| !log.trim().is_empty())
            {
                logs += 1;
                account += &format!(
                    "\nThe end of its log:\n\n{}\n",
                    end_of(&self.site.feed.redacted(&log, usize::MAX))
                );
            }
        }
        Ok(account)
    }
}

/// Why checks of which none has failed are not green. A forge is content if one that it has
/// `required` is skipped. One that the user has `named` must pass.
fn hindrance(checks: &[Check], required: &[String], named: &[String]) -> Option<String> {
    let odd = checks.iter().find_map(|check| match &check.result {
        CheckResult::Other(state) => Some(format!(
            "the check `{}` is `{state}`, which is no success",
            check.name
        )),
        _ => None,
    });
    let (pending, passed) = (
        having(checks, &CheckResult::Pending),
        having(checks, &CheckResult::Passed),
    );
    let missing = required
        .iter()
        .chain(named)
        .find(|name| !is_among(name, checks));
    let skipped = named
        .iter()
        .find(|name| !is_among(name, passed.iter().copied()));
    odd.or((!pending.is_empty()).then(|| format!("CI is running: {}", names(&pending))))
        .or(missing.map(|name| format!("the required check `{name}` has not reported")))
        .or(skipped
            .map(|name| format!("the required check `{name}` was skipped, or allowed to fail")))
}

fn is_among<'a>(name: &str, checks: impl IntoIterator<Item = &'a Check>) -> bool {
    let glob = Glob::new(name).map(|glob| glob.compile_matcher());
    checks.into_iter().any(|check| {
        check.name == name || glob.as_ref().is_ok_and(|glob| glob.is_match(&check.name))
    })
}

fn has_run(checks: &[Check]) -> bool {
    checks
        .iter()
        .any(|check| check.result != CheckResult::Skipped)
}

fn having<'a>(checks: &'a [Check], result: &CheckResult) -> Vec<&'a Check> {
    checks
        .iter()
        .filter(|check| check.result == *result)
        .collect()
}

fn names(checks: &[&Check]) -> String {
    let mut names: Vec<_> = checks.iter().map(|check| check.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    single_line(&names.join(", "), MAX_SUMMARY_BYTES)
}

/// Without the times and section marks that runners put in.
fn end_of(log: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^\d{4}-\d\d-\d\dT[\d:.]+Z |section_(start|end):\d+:\S+\r?")
            .expect("the pattern is valid")
    });
    let log = NOISE.replace_all(log, "");
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(MAX_LOG_BYTES))..];
    end.trim().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_required_name_is_met_by_itself_or_as_a_pattern_and_any_odd_state_blocks() {
        let check = |name: &str, result| Check {
            name: name.into(),
            result,
            summary: String::new(),
            job: None,
        };
        let mut checks = vec![
            check("test [3.12]", CheckResult::Passed),
            check("ci / lint (push)", CheckResult::Skipped),
        ];
        let required = [
            "test [3.12]".into(),
            globset::escape("test [3.12]"),
            "ci / *".into(),
        ];
        assert_eq!(hindrance(&checks, &required, &required[..2]), None);
        assert!(
            hindrance(&checks, &[], &required)
                .unwrap()
                .contains("`ci / *` was skipped")
        );
        assert!(
            hindrance(&checks, &["test".into()], &[])
                .unwrap()
                .contains("`test` has not reported")
        );
        checks.push(check("deploy", CheckResult::Other("marvellous".into())));
        assert!(
            hindrance(&checks, &[], &[])
                .unwrap()
                .contains("`marvellous`")
        );
    }
}
