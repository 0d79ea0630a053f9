//! Determines a run's source from its flags and the working copy.
//!
//! There are three cases: a commit that is fetched from a remote (`resolve_remote`), the user's own
//! project for a local run (`resolve_project`), and an issue or a pull request (`resolve_task`).

use std::path::PathBuf;

use anyhow::{Context, ensure};
use zeroshot_git::NoBranch;
use zeroshot_protocol::api::{SourceResolve, TaskResolve};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::issue_url::{IssueUrl, ResolveTask, Task};
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::source::{Address, Branch, Remote, Repository, ResolveSource, Source};

use super::working_copy::WorkingCopy;
use crate::error::CodedError;
use crate::local::git_credentials;
use crate::local::project::Project;
use crate::target::Target;
use crate::{git, output, secrets};

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The directory to work in. With a target, the working copy whose remote and branch to use
    /// [default: the current directory]
    #[arg(long, value_name = "FOLDER")]
    pub cwd: Option<PathBuf>,
    /// The repository to work on: `owner/name` on GitHub, or a Git URL [default: the working copy's
    /// remote]
    #[arg(long)]
    repository: Option<Repository>,
    /// The branch to start from [default: the current branch's upstream, or the repository's
    /// default branch]
    #[arg(long)]
    branch: Option<Branch>,
    /// The commit to start from [default: the branch's latest commit at the remote, or a detached
    /// HEAD]
    #[arg(long, value_name = "SHA")]
    pub revision: Option<ObjectId>,
    /// The connection that holds the Git credentials: GIT_USERNAME and GIT_PASSWORD, or
    /// GITHUB_APP_ID and GITHUB_APP_PRIVATE_KEY; for SSH, GIT_SSH_PRIVATE_KEY, GIT_SSH_KNOWN_HOSTS
    /// and FORGE_TOKEN. They are sent with the run if they are set in this command's environment
    /// [default: the stored connection for the repository's host, or GH_TOKEN for github.com]
    #[arg(long, value_name = "KEY")]
    source_connection: Option<ConnectionKey>,
    /// Start in an empty directory
    #[arg(long)]
    #[arg(conflicts_with_all = ["cwd", "repository", "branch", "revision", "source_connection"])]
    pub no_source: bool,
}

/// A source, with the Git credentials to send along with it.
pub struct ResolvedSource {
    pub source: Source,
    pub credentials: Option<GitCredentials>,
    /// Whether the working copy has uncommitted changes, which the run will not see.
    pub is_dirty: bool,
}

/// What is known about the source before the remote is asked.
struct PartialSource {
    repository: Repository,
    branch: Option<Branch>,
    revision: Option<ObjectId>,
    is_dirty: bool,
}

impl SourceArgs {
    /// Returns true if the source comes from the working copy, and not from a flag.
    pub fn uses_working_copy(&self) -> bool {
        !self.no_source && self.repository.is_none()
    }

    /// Resolves a source that the run fetches from a remote. Returns `None` for `--no-source`.
    pub async fn resolve_remote(&self, target: &Target) -> anyhow::Result<Option<ResolvedSource>> {
        if self.no_source {
            return Ok(None);
        }
        let partial = match &self.repository {
            Some(repository) => PartialSource {
                repository: repository.clone(),
                branch: self.branch.clone(),
                revision: self.revision.clone(),
                is_dirty: false,
            },
            None => self.read_working_copy()?,
        };
        let repository = partial.repository;
        let address = repository
            .address()
            .map_err(|error| CodedError::new("source.refused", error.to_string()))?;
        let credentials = secrets::git_credentials(self.source_connection.as_ref(), &address)?;
        let (branch, revision) = match (partial.branch, partial.revision) {
            (Some(branch), Some(revision)) => (branch, revision),
            (branch, revision) => {
                let (branch, tip) = self
                    .find_tip(target, &repository, credentials.clone(), branch)
                    .await?;
                (branch, revision.unwrap_or(tip))
            }
        };
        let source = Source {
            repository,
            branch,
            revision,
            change: None,
            remote: Some(self.remote(&address)?),
        };
        Ok(Some(ResolvedSource {
            source,
            credentials,
            is_dirty: partial.is_dirty,
        }))
    }

    /// Resolves the source of a local run in the user's project. Returns `None` if the project has
    /// no commit.
    pub fn resolve_project(
        &self,
        project: &Project,
        delivers: bool,
    ) -> anyhow::Result<Option<ResolvedSource>> {
        let Some(revision) = project.head.clone() else {
            ensure!(
                !delivers,
                "a run that delivers needs a Git repository with a commit; \
                 make one, or pass `--delivery none`"
            );
            return Ok(None);
        };
        let working_copy = self.working_copy();
        let upstream = working_copy
            .upstream_branch()
            .and_then(|name| name.parse().ok());
        let branch = self.branch.clone().or(upstream);
        ensure!(
            branch.is_some() || !delivers,
            "HEAD is on no branch; pass `--branch` for the one that the work is meant for"
        );
        // A local run needs no remote. Without one, it delivers to the project's own repository.
        let own_repository = Address::Directory(project.root.clone());
        let address = match working_copy.remote_url() {
            Some(url) if delivers => {
                working_copy.check_pushed(&revision)?;
                parse_address(&url).context("cannot deliver to this working copy's remote")?
            }
            Some(url) => parse_address(&url).unwrap_or(own_repository),
            None => own_repository,
        };
        let remote = self.remote(&address)?;
        let source = Source {
            repository: remote.url.clone(),
            branch: branch.unwrap_or(Branch::known("HEAD")),
            revision,
            change: None,
            remote: Some(remote),
        };
        Ok(Some(ResolvedSource {
            source,
            credentials: secrets::git_credentials(self.source_connection.as_ref(), &address)?,
            is_dirty: false,
        }))
    }

    /// Resolves the task and the source of an issue or a pull request. The target reads it, because
    /// the credentials may be stored there.
    pub async fn resolve_task(
        &self,
        target: &Target,
        url: &str,
        prefer_sent_secrets: bool,
    ) -> anyhow::Result<(Task, ResolvedSource)> {
        let issue_url: IssueUrl = url.parse()?;
        let address = match &self.repository {
            Some(repository) => repository.address()?,
            None => Address::Https(issue_url.repository),
        };
        let mut credentials = secrets::git_credentials(self.source_connection.as_ref(), &address)?;
        if credentials.is_none() && target.is_local() {
            let needs_forge = true;
            credentials = Some(git_credentials::of_user(
                self.cwd.as_deref(),
                &address,
                needs_forge,
            ));
        }
        let params = ResolveTask {
            url: url.into(),
            repository: self.repository.clone(),
            connection: self.source_connection.clone(),
            git_credentials: credentials.clone(),
            github_token: None,
            prefer_sent_secrets,
        };
        let task = target.call::<TaskResolve>(&params).await?;
        let mut source = task.source.clone();
        ensure!(
            !issue_url.is_pull_request || (self.branch.is_none() && self.revision.is_none()),
            "a pull request has its own branch and commit; leave out `--branch` and `--revision`"
        );
        if let Some(branch) = &self.branch {
            source.branch = branch.clone();
        }
        if let Some(revision) = &self.revision {
            source.revision = revision.clone();
        } else if self.branch.is_some() {
            let branch = self.branch.clone();
            let (_, tip) = self
                .find_tip(target, &source.repository, credentials.clone(), branch)
                .await?;
            source.revision = tip;
        }
        Ok((
            task,
            ResolvedSource {
                source,
                credentials,
                is_dirty: false,
            },
        ))
    }

    /// Gives a local run the user's own Git credentials, unless it has others. Returns the file of
    /// certificate authorities that the user's Git trusts for the source, if any.
    pub fn use_own_git_setup(
        &self,
        resolved: &mut ResolvedSource,
        needs_forge: bool,
    ) -> anyhow::Result<Option<PathBuf>> {
        let address = resolved.source.address()?;
        if resolved.credentials.is_none() {
            let credentials = git_credentials::of_user(self.cwd.as_deref(), &address, needs_forge);
            resolved.credentials = Some(credentials);
        }
        Ok(self.working_copy().certificate_authorities(&address))
    }

    fn read_working_copy(&self) -> anyhow::Result<PartialSource> {
        let is_dirty = git::is_dirty(self.cwd.as_deref()).context(
            "there is no Git working copy here; \
             pass `--repository`, or `--no-source` to start empty",
        )?;
        let working_copy = self.working_copy();
        let upstream = working_copy.upstream_branch();
        let own_branch = match &upstream {
            Some(name) => Some(name.parse()?),
            None => working_copy.branch_of_detached_head()?,
        };
        let branch = self.branch.clone().or(own_branch.clone()).context(
            "HEAD is on no branch; pass `--branch`, and `--revision` to start from HEAD",
        )?;
        // With a detached HEAD, as in CI, the run starts from that commit and not from the tip.
        let is_detached_on_branch = upstream.is_none() && own_branch.as_ref() == Some(&branch);
        let detached_head = is_detached_on_branch
            .then(|| working_copy.head())
            .transpose()?;
        let url = working_copy
            .remote_url()
            .context("the working copy has no remote to fetch from; pass `--repository`")?;
        Ok(PartialSource {
            repository: url.parse()?,
            branch: Some(branch),
            revision: self.revision.clone().or(detached_head),
            is_dirty,
        })
    }

    /// Finds the latest commit of a branch, or of the default branch. If the user cannot read the
    /// repository, the server is asked, because it may have stored credentials.
    async fn find_tip(
        &self,
        target: &Target,
        repository: &Repository,
        credentials: Option<GitCredentials>,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        let address = repository.address()?;
        let working_copy = self.working_copy();
        let own_error = match working_copy
            .remote_tip(&address, credentials, branch.clone())
            .await
        {
            Err(error) if !target.is_local() && !error.is::<NoBranch>() => error,
            result => return result,
        };
        let params = ResolveSource {
            repository: repository.clone(),
            branch,
            connection: self.source_connection.clone(),
        };
        match target.call::<SourceResolve>(&params).await {
            Ok(source) => Ok((source.branch, source.revision)),
            Err(error) => {
                output::warn(format_args!("zeroshot: at the target: {error:#}"));
                Err(own_error)
            }
        }
    }

    fn remote(&self, address: &Address) -> anyhow::Result<Remote> {
        Ok(Remote {
            url: address.to_string().parse()?,
            connection: self.source_connection.clone(),
            forge: None,
        })
    }

    fn working_copy(&self) -> WorkingCopy<'_> {
        WorkingCopy {
            directory: self.cwd.as_deref(),
        }
    }
}

fn parse_address(url: &str) -> anyhow::Result<Address> {
    Ok(url.parse::<Repository>()?.address()?)
}
