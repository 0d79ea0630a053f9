//! Works out a run's source from the flags and the working copy: a commit that the remote has.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use url::Url;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::{Address, Branch, Remote, Repository, Source};
use zeroshot_protocol::submission::GitCredentials;

use crate::failure::Coded;
use crate::secrets;

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The working copy whose remote and branch to use [default: the current folder]
    #[arg(long, value_name = "FOLDER")]
    cwd: Option<PathBuf>,
    /// `owner/name` on GitHub, or a Git URL [default: the working copy's remote]
    #[arg(long)]
    repository: Option<Repository>,
    /// The branch to start from [default: the current one's upstream, or the repository's default]
    #[arg(long)]
    branch: Option<Branch>,
    /// The commit to start from [default: the branch's last at the remote]
    #[arg(long, value_name = "SHA")]
    revision: Option<ObjectId>,
    /// Send Git credentials under this name: GIT_USERNAME and GIT_PASSWORD for HTTPS,
    /// GIT_SSH_PRIVATE_KEY and GIT_SSH_KNOWN_HOSTS for SSH. For github.com, GH_TOKEN does too
    #[arg(long, value_name = "KEY")]
    source_connection: Option<ConnectionKey>,
    /// Start in an empty folder
    #[arg(long, conflicts_with_all = ["cwd", "repository", "branch", "revision", "source_connection"])]
    pub no_source: bool,
}

pub struct Resolved {
    pub source: Source,
    pub credentials: Option<GitCredentials>,
    /// Whether the working copy has changes, which the run will not see.
    pub is_dirty: bool,
}

impl SourceArgs {
    pub async fn resolve(&self) -> anyhow::Result<Option<Resolved>> {
        if self.no_source {
            return Ok(None);
        }
        let (repository, branch, is_dirty) = match &self.repository {
            Some(repository) => (repository.clone(), self.branch.clone(), false),
            None => self.of_working_copy()?,
        };
        let address =
            repository.address().map_err(|refused| Coded("source.refused", refused.to_string()))?;
        let credentials = self.credentials(&address)?;
        let (branch, revision) = match (branch, &self.revision) {
            (Some(branch), Some(revision)) => (branch, revision.clone()),
            (branch, revision) => {
                let (branch, head) =
                    self.remote_head(&address, credentials.clone(), branch).await?;
                (branch, revision.clone().unwrap_or(head))
            }
        };
        let remote = Remote {
            url: address.to_string().parse()?,
            connection: self.source_connection.clone(),
            forge: None,
        };
        let source = Source { repository, branch, revision, remote: Some(remote) };
        Ok(Some(Resolved { source, credentials, is_dirty }))
    }

    fn of_working_copy(&self) -> anyhow::Result<(Repository, Option<Branch>, bool)> {
        let changes = self.git(&["--no-optional-locks", "status", "--porcelain"]).context(
            "there is no Git working copy here; pass `--repository`, or `--no-source` to start empty",
        )?;
        let current = self.git(&["symbolic-ref", "--quiet", "--short", "HEAD"]).ok();
        let upstream =
            |part| self.git(&["config", &format!("branch.{}.{part}", current.as_ref()?)]).ok();
        let remote = upstream("remote").filter(|remote| remote != ".");
        let tracked =
            remote.as_ref().and(upstream("merge")).map(|name| name.replacen("refs/heads/", "", 1));
        let branch = match &self.branch {
            Some(branch) => branch.clone(),
            None => tracked
                .or(current.clone())
                .context("HEAD is on no branch; pass `--branch`")?
                .parse()?,
        };
        let url = self.git(&["remote", "get-url", "--", remote.as_deref().unwrap_or("origin")]);
        let url =
            url.context("the working copy has no remote to fetch from; pass `--repository`")?;
        Ok((without_login(url).parse()?, Some(branch), !changes.is_empty()))
    }

    fn credentials(&self, address: &Address) -> anyhow::Result<Option<GitCredentials>> {
        let pair = |[first, second]: [&str; 2]| {
            secrets::named(first)
                .zip(secrets::named(second))
                .with_context(|| format!("`--source-connection` needs {first} and {second}"))
        };
        Ok(match (address, &self.source_connection) {
            (Address::Https(_), Some(_)) => {
                let (username, password) = pair(GitCredentials::HTTPS_FIELDS)?;
                Some(GitCredentials::Https { username, password })
            }
            (Address::Ssh(_), Some(_)) => {
                let (private_key, known_hosts) = pair(GitCredentials::SSH_FIELDS)?;
                Some(GitCredentials::Ssh { private_key, known_hosts })
            }
            _ => secrets::named("GH_TOKEN")
                .filter(|_| address.is_github())
                .map(GitCredentials::for_github),
        })
    }

    /// The branch, or the remote's default one, and its commit there.
    async fn remote_head(
        &self,
        address: &Address,
        credentials: Option<GitCredentials>,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        let wanted = branch.as_ref().map_or("HEAD".into(), |branch| format!("refs/heads/{branch}"));
        let listing = match credentials {
            // A CI job may have no other credentials than those that it is about to send.
            Some(credentials) => {
                zeroshot_runner::list_refs(
                    address.clone(),
                    credentials,
                    self.authorities(address),
                    &wanted,
                )
                .await
            }
            None => self.list_as_user(address, &wanted).await,
        };
        let unavailable = |message: String| Coded("source.unavailable", message);
        let listing = listing.with_context(|| {
            unavailable(format!("cannot read {address}; check the address and your access to it"))
        })?;
        let values =
            || listing.lines().filter_map(|line| line.strip_suffix(&wanted)?.strip_suffix('\t'));
        let default =
            || values().find_map(|value| value.strip_prefix("ref: refs/heads/")?.parse().ok());
        match (branch.clone().or_else(default), values().find_map(|value| value.parse().ok())) {
            (Some(branch), Some(head)) => Ok((branch, head)),
            (Some(branch), None) => {
                bail!(unavailable(format!(
                    "{address} has no branch `{branch}`; push it, or pass `--branch`"
                )))
            }
            (None, _) => {
                bail!(unavailable(format!("{address} has no default branch; pass `--branch`")))
            }
        }
    }

    /// The certificate authorities that the user's own Git would trust for the address.
    fn authorities(&self, address: &Address) -> Option<PathBuf> {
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

    async fn list_as_user(&self, address: &Address, wanted: &str) -> anyhow::Result<String> {
        let mut git = tokio::process::Command::from(self.command(&[
            "ls-remote",
            "--symref",
            "--",
            &address.to_string(),
            wanted,
        ]));
        let listed = tokio::time::timeout(PATIENCE, git.kill_on_drop(true).output()).await;
        stdout(listed.context("the remote gave no answer in 30 seconds")?)
    }

    fn git(&self, arguments: &[&str]) -> anyhow::Result<String> {
        stdout(self.command(arguments).output())
    }

    /// The user's own Git, with their configuration and credentials.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut git = Command::new("git");
        git.arg("-C")
            .arg(self.cwd.as_deref().unwrap_or(Path::new(".")))
            .args(arguments)
            .stdin(Stdio::null());
        git
    }
}

fn stdout(output: std::io::Result<Output>) -> anyhow::Result<String> {
    let output = output.context("cannot run `git`")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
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
