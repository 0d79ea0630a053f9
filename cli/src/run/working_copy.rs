//! What the user's own Git knows of a working copy and its remote.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use url::Url;
use zeroshot_executor::find_tip;
use zeroshot_git::{NoBranch, ref_of, tip_in};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::source::{Address, Branch};

use crate::failure::Coded;
use crate::git;

const TIMEOUT: Duration = Duration::from_secs(30);
/// GitHub's for a pull request, and for a push, then GitLab's.
const CI_BRANCHES: [&str; 3] = ["GITHUB_HEAD_REF", "GITHUB_REF_NAME", "CI_COMMIT_REF_NAME"];

/// A folder, or else the current one.
pub struct WorkingCopy<'a>(pub Option<&'a Path>);

impl WorkingCopy<'_> {
    /// The current branch's name at its remote, and that remote's address.
    pub fn upstream(&self) -> (Option<String>, Option<String>) {
        let remote = self.remote_name();
        let tracked = remote
            .as_ref()
            .and_then(|_| self.branch_setting("merge"))
            .map(|name| name.replacen("refs/heads/", "", 1));
        (
            tracked.or_else(|| self.current_branch()),
            self.git(&[
                "remote",
                "get-url",
                "--",
                remote.as_deref().unwrap_or("origin"),
            ])
            .ok()
            .map(without_login),
        )
    }

    fn remote_name(&self) -> Option<String> {
        self.branch_setting("remote").filter(|remote| remote != ".")
    }

    fn branch_setting(&self, name: &str) -> Option<String> {
        self.git(&[
            "config",
            &format!("branch.{}.{name}", self.current_branch()?),
        ])
        .ok()
    }

    fn current_branch(&self) -> Option<String> {
        self.git(&["symbolic-ref", "--quiet", "--short", "HEAD"])
            .ok()
    }

    /// What the CI system says that it checked out, or else the remote's one branch at HEAD.
    pub fn branch_of_detached_head(&self) -> anyhow::Result<Option<Branch>> {
        let named = CI_BRANCHES
            .iter()
            .find_map(|name| env::var(name).ok().filter(|name| !name.is_empty()));
        let listing = [
            "for-each-ref",
            "--points-at=HEAD",
            "--format=%(refname:lstrip=3)",
            "refs/remotes/origin",
        ];
        let at_head = self.git(&listing)?;
        let at_head: Vec<_> = at_head.lines().filter(|name| *name != "HEAD").collect();
        let name = named
            .as_deref()
            .or((at_head.len() == 1).then(|| at_head[0]));
        Ok(name.map(str::parse).transpose()?)
    }

    /// A delivery would publish them, and no reviewer would have seen them.
    pub fn check_pushed(&self, revision: &ObjectId) -> anyhow::Result<()> {
        let remote = self.remote_name().unwrap_or("origin".into());
        let count_without = |tips: &[&str]| {
            self.git(
                &[
                    &[
                        "rev-list",
                        "--count",
                        "--ignore-missing",
                        revision.as_str(),
                        "--not",
                        &format!("--remotes={remote}"),
                    ],
                    tips,
                ]
                .concat(),
            )
        };
        let mut unpushed = count_without(&[])?;
        if unpushed != "0" {
            let branches = self
                .git(&["ls-remote", "--heads", "--", &remote])
                .unwrap_or_default();
            unpushed = count_without(&Vec::from_iter(
                branches.lines().filter_map(|line| line.split('\t').next()),
            ))?;
        }
        ensure!(
            unpushed == "0",
            "a delivery would publish your commits that `{remote}` is not known to have ({unpushed}); push or fetch first, or start from an earlier one with `--revision`"
        );
        Ok(())
    }

    /// The branch, or the remote's default one, and its commit there.
    pub async fn remote_head(
        &self,
        address: &Address,
        credentials: Option<GitCredentials>,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        let found = match credentials {
            // A CI job may have no other credentials than those that it is about to send.
            Some(_) => {
                find_tip(
                    address.clone(),
                    credentials,
                    self.authorities(address),
                    branch,
                )
                .await
            }
            None => self.tip_as_user(address, branch).await,
        };
        found.map_err(|cause| {
            let message = match cause.is::<NoBranch>() {
                true => format!("cannot start from {address}"),
                false => format!("cannot read {address}; check the address and your access to it, or pass `--branch` and `--revision`"),
            };
            cause.context(Coded("source.unavailable", message))
        })
    }

    /// The certificate authorities that the user's own Git would trust for the address.
    pub fn authorities(&self, address: &Address) -> Option<PathBuf> {
        let configured = || {
            self.git(&[
                "config",
                "--path",
                "--get-urlmatch",
                "http.sslCAInfo",
                &address.to_string(),
            ])
        };
        std::path::absolute(env::var("GIT_SSL_CAINFO").or_else(|_| configured()).ok()?).ok()
    }

    async fn tip_as_user(
        &self,
        address: &Address,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        let list = [
            "ls-remote",
            "--symref",
            "--",
            &address.to_string(),
            &ref_of(branch.as_ref()),
        ];
        let mut git = tokio::process::Command::from(git::command(self.0, &list));
        let listed = tokio::time::timeout(TIMEOUT, git.kill_on_drop(true).output()).await;
        tip_in(
            &git::stdout(listed.context("the remote gave no answer in 30 seconds")?)?,
            branch,
        )
    }

    pub fn git(&self, arguments: &[&str]) -> anyhow::Result<String> {
        git::run(self.0, arguments)
    }
}

/// CI systems put a token in the remote's URL, and a run's source is shown to its whole team.
fn without_login(text: String) -> String {
    match Url::parse(&text) {
        Ok(mut url) if url.scheme() == "https" => {
            let _ = (url.set_username(""), url.set_password(None));
            url.into()
        }
        _ => text,
    }
}
