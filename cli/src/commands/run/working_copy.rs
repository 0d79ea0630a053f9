//! Asks the user's own Git about a working copy's branch and remote.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use url::Url;
use zeroshot_executor::{Transport, find_tip};
use zeroshot_git::{NoBranch, TipError, check_object_format, parse_tip, ref_to_query};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch};

use crate::error::CodedError;
use crate::git;

const REMOTE_TIMEOUT: Duration = Duration::from_secs(30);
/// The variables in which CI systems name the branch that they checked out: GitHub's for a pull
/// request, GitHub's for a push, and GitLab's.
const CI_BRANCH_VARIABLES: [&str; 3] = ["GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"];

pub struct WorkingCopy<'a> {
    /// A directory in the working copy, or `None` for the current directory.
    pub directory: Option<&'a Path>,
}

impl WorkingCopy<'_> {
    /// Returns the name that the current branch has at its remote, or else its local name.
    pub fn upstream_branch(&self) -> Option<String> {
        if self.tracked_remote().is_some()
            && let Some(reference) = self.branch_setting("merge")
        {
            return Some(reference.replacen("refs/heads/", "", 1));
        }
        self.current_branch()
    }

    /// Returns the URL of the current branch's remote, or else that of `origin`.
    pub fn remote_url(&self) -> Option<String> {
        let url = self.git(&["remote", "get-url", "--", &self.remote_name()]);
        url.ok().map(strip_credentials)
    }

    fn remote_name(&self) -> String {
        self.tracked_remote().unwrap_or("origin".into())
    }

    /// Returns the remote that the current branch tracks. Git writes `.` for a local upstream.
    fn tracked_remote(&self) -> Option<String> {
        self.branch_setting("remote").filter(|remote| remote != ".")
    }

    fn branch_setting(&self, name: &str) -> Option<String> {
        let key = format!("branch.{}.{name}", self.current_branch()?);
        self.git(&["config", &key]).ok()
    }

    fn current_branch(&self) -> Option<String> {
        self.git(&["symbolic-ref", "--quiet", "--short", "HEAD"])
            .ok()
    }

    /// Guesses the branch of a detached HEAD: the one that the CI system names, or else the only
    /// branch of `origin` that points at HEAD.
    pub fn branch_of_detached_head(&self) -> anyhow::Result<Option<Branch>> {
        let from_ci = CI_BRANCH_VARIABLES
            .iter()
            .find_map(|variable| env::var(variable).ok().filter(|name| !name.is_empty()));
        let listing = self.git(&[
            "for-each-ref",
            "--points-at=HEAD",
            "--format=%(refname:lstrip=3)",
            "refs/remotes/origin",
        ])?;
        let at_head: Vec<_> = listing.lines().filter(|name| *name != "HEAD").collect();
        let only_at_head = (at_head.len() == 1).then(|| at_head[0]);
        let name = from_ci.as_deref().or(only_at_head);
        Ok(name.map(str::parse).transpose()?)
    }

    /// Fails if `revision` has commits that the remote lacks. A delivery would publish them, and no
    /// reviewer would have seen them.
    pub fn check_pushed(&self, revision: &ObjectId) -> anyhow::Result<()> {
        let remote = self.remote_name();
        let mut unpushed = self.count_unpushed(revision, &remote, &[])?;
        if unpushed > 0 {
            // The remote-tracking branches may be out of date, so ask the remote itself.
            let listing = self.git(&["ls-remote", "--heads", "--", &remote]);
            let listing = listing.unwrap_or_default();
            let tips: Vec<_> = listing
                .lines()
                .filter_map(|line| line.split('\t').next())
                .collect();
            unpushed = self.count_unpushed(revision, &remote, &tips)?;
        }
        ensure!(
            unpushed == 0,
            "a delivery would publish your commits that `{remote}` is not known to have \
             ({unpushed}); push or fetch first, or start from an earlier one with `--revision`"
        );
        Ok(())
    }

    /// Counts the commits of `revision` that are in no branch of the remote, and under no tip.
    fn count_unpushed(
        &self,
        revision: &ObjectId,
        remote: &str,
        tips: &[&str],
    ) -> anyhow::Result<u64> {
        let remote_branches = format!("--remotes={remote}");
        let mut arguments = vec!["rev-list", "--count", "--ignore-missing", revision.as_str()];
        arguments.extend(["--not", &remote_branches]);
        arguments.extend(tips);
        Ok(self.git(&arguments)?.parse()?)
    }

    /// Asks the remote for the latest commit of a branch, or of its default branch.
    pub async fn remote_tip(
        &self,
        address: &Address,
        credentials: Option<GitCredentials>,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        // A CI job may have no credentials other than those that it is about to send with the run.
        let result = if credentials.is_some() {
            let authorities = self.certificate_authorities(address);
            let transport = Transport::new(authorities, None);
            let found = find_tip(address.clone(), credentials, transport, branch).await;
            found.map_err(|error| match error {
                TipError::NoBranch(missing) => missing.into(),
                TipError::Unreachable(cause) => cause.into(),
            })
        } else {
            self.remote_tip_as_user(address, branch).await
        };
        result.map_err(|cause| {
            let message = if cause.is::<NoBranch>() {
                format!("cannot start from {address}")
            } else {
                format!(
                    "cannot read {address}; check the address and your access to it, \
                     or pass `--branch` and `--revision`"
                )
            };
            cause.context(CodedError::new("source.unavailable", message))
        })
    }

    async fn remote_tip_as_user(
        &self,
        address: &Address,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        let url = address.to_string();
        let reference = ref_to_query(branch.as_ref());
        let git = git::command(
            self.directory,
            &["ls-remote", "--symref", "--", &url, &reference],
        );
        let mut git = tokio::process::Command::from(git);
        let output = tokio::time::timeout(REMOTE_TIMEOUT, git.kill_on_drop(true).output())
            .await
            .context("the remote gave no answer in 30 seconds")?;
        let listing = git::stdout(output)?;
        check_object_format(&listing)?;
        Ok(parse_tip(&listing, branch)?)
    }

    /// Returns the file of certificate authorities that the user's Git trusts for the address.
    pub fn certificate_authorities(&self, address: &Address) -> Option<PathBuf> {
        let url = address.to_string();
        let read_setting = ["config", "--path", "--get-urlmatch", "http.sslCAInfo", &url];
        let file = env::var("GIT_SSL_CAINFO").or_else(|_| self.git(&read_setting));
        std::path::absolute(file.ok()?).ok()
    }

    pub fn head(&self) -> anyhow::Result<ObjectId> {
        Ok(self.git(&["rev-parse", "HEAD"])?.parse()?)
    }

    fn git(&self, arguments: &[&str]) -> anyhow::Result<String> {
        git::run(self.directory, arguments)
    }
}

/// Removes the user name and password from an HTTPS URL. CI systems put a token there, and a run's
/// source is visible to its whole team.
fn strip_credentials(text: String) -> String {
    match Url::parse(&text) {
        Ok(mut url) if url.scheme() == "https" => {
            let _ = url.set_username("");
            let _ = url.set_password(None);
            url.into()
        }
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_removed_from_an_https_url_and_an_ssh_user_is_kept() {
        let https = strip_credentials("https://ci:token@git.example/a.git".into());
        assert_eq!(https, "https://git.example/a.git");
        for ssh in ["ssh://git@git.example/a.git", "git@git.example:a.git"] {
            assert_eq!(strip_credentials(ssh.into()), ssh);
        }
    }
}
