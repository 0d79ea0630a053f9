//! Works out a run's source from the flags and the working copy: a commit that the remote has.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use zeroshot_git::NoBranch;
use zeroshot_protocol::api::{SourceResolve, TaskResolve};
use zeroshot_protocol::credentials::GitCredentials;
use zeroshot_protocol::discussion::{Discussion, ResolveTask, Task};
use zeroshot_protocol::ids::ObjectId;
use zeroshot_protocol::plan::{ConnectionKey, Variable};
use zeroshot_protocol::source::{Address, Branch, Remote, Repository, ResolveSource, Source};

use super::working_copy::WorkingCopy;
use crate::failure::{self, Coded};
use crate::local::checkout::Checkout;
use crate::local::logins;
use crate::secrets;
use crate::targets::Target;

#[derive(clap::Args)]
pub struct SourceArgs {
    /// The folder to work in, or for a target the working copy whose remote and branch to use [default: the current folder]
    #[arg(long, value_name = "FOLDER")]
    pub cwd: Option<PathBuf>,
    /// `owner/name` on GitHub, or a Git URL [default: the working copy's remote]
    #[arg(long)]
    repository: Option<Repository>,
    /// The branch to start from [default: the current one's upstream, or the repository's default]
    #[arg(long)]
    branch: Option<Branch>,
    /// The commit to start from [default: the branch's last at the remote, or a detached HEAD]
    #[arg(long, value_name = "SHA")]
    pub revision: Option<ObjectId>,
    /// The connection with the Git credentials: GIT_USERNAME and GIT_PASSWORD, or GITHUB_APP_ID and
    /// GITHUB_APP_PRIVATE_KEY; for SSH, GIT_SSH_PRIVATE_KEY, GIT_SSH_KNOWN_HOSTS and FORGE_TOKEN. They are sent if they are set here
    /// [default: the stored connection for the repository's host, or GH_TOKEN for github.com]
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

/// What is known of the source before the remote is asked.
struct Start {
    repository: Repository,
    branch: Option<Branch>,
    revision: Option<ObjectId>,
    is_dirty: bool,
}

impl SourceArgs {
    pub async fn resolve(&self, target: &Target) -> anyhow::Result<Option<Resolved>> {
        if self.no_source {
            return Ok(None);
        }
        let Start {
            repository,
            branch,
            revision,
            is_dirty,
        } = match &self.repository {
            Some(repository) => Start {
                repository: repository.clone(),
                branch: self.branch.clone(),
                revision: self.revision.clone(),
                is_dirty: false,
            },
            None => self.of_working_copy()?,
        };
        let address = repository
            .address()
            .map_err(|refused| Coded("source.refused", refused.to_string()))?;
        let credentials = self.credentials(&address)?;
        let (branch, revision) = match (branch, revision) {
            (Some(branch), Some(revision)) => (branch, revision),
            (branch, revision) => {
                let (branch, head) = self
                    .tip(target, &repository, credentials.clone(), branch)
                    .await?;
                (branch, revision.unwrap_or(head))
            }
        };
        let remote = Remote {
            url: address.to_string().parse()?,
            connection: self.source_connection.clone(),
            forge: None,
        };
        let source = Source {
            repository,
            branch,
            revision,
            change: None,
            remote: Some(remote),
        };
        Ok(Some(Resolved {
            source,
            credentials,
            is_dirty,
        }))
    }

    pub fn is_working_copy(&self) -> bool {
        !self.no_source && self.repository.is_none()
    }

    /// For a local run, which needs no remote. With none, it delivers to the repository itself.
    pub fn of_checkout(
        &self,
        checkout: &Checkout,
        delivers: bool,
    ) -> anyhow::Result<Option<Resolved>> {
        let Some(revision) = checkout.head.clone() else {
            ensure!(
                !delivers,
                "a run that delivers needs a Git repository with a commit; make one, or pass `--delivery none`"
            );
            return Ok(None);
        };
        let (branch, url) = self.working_copy().upstream();
        let branch = self
            .branch
            .clone()
            .or(branch.and_then(|name| name.parse().ok()));
        ensure!(
            branch.is_some() || !delivers,
            "HEAD is on no branch; pass `--branch` for the one that the work is meant for"
        );
        let remote = url.map(|url| anyhow::Ok((url.parse::<Repository>()?).address()?));
        let address = match remote {
            Some(remote) if delivers || remote.is_ok() => {
                if delivers {
                    self.working_copy().check_pushed(&revision)?;
                }
                remote.context("cannot deliver to this working copy's remote")?
            }
            _ => Address::Folder(checkout.top.clone()),
        };
        let repository: Repository = address.to_string().parse()?;
        let remote = Remote {
            url: repository.clone(),
            connection: self.source_connection.clone(),
            forge: None,
        };
        let source = Source {
            repository,
            branch: branch.map_or_else(|| "HEAD".parse(), Ok)?,
            revision,
            change: None,
            remote: Some(remote),
        };
        Ok(Some(Resolved {
            source,
            credentials: self.credentials(&address)?,
            is_dirty: false,
        }))
    }

    /// Has a local run with no other credentials use the user's. Returns the authorities that their Git trusts.
    pub fn lend_own_git(
        &self,
        resolved: &mut Resolved,
        needs_forge: bool,
    ) -> anyhow::Result<Option<PathBuf>> {
        let address = resolved.source.address()?;
        resolved
            .credentials
            .get_or_insert_with(|| logins::git(self.cwd.as_deref(), &address, needs_forge));
        Ok(self.working_copy().authorities(&address))
    }

    /// The target reads the task, since it may hold the credentials.
    pub async fn of_task(
        &self,
        target: &Target,
        url: &str,
        prefer_sent_secrets: bool,
    ) -> anyhow::Result<(Task, Resolved)> {
        let discussion: Discussion = url.parse()?;
        let address = self.repository.as_ref().map_or(
            Ok(Address::Https(discussion.repository)),
            Repository::address,
        )?;
        let own = || {
            target
                .local()
                .map(|_| logins::git(self.cwd.as_deref(), &address, true))
        };
        let credentials = self.credentials(&address)?.or_else(own);
        let asked = ResolveTask {
            url: url.into(),
            repository: self.repository.clone(),
            connection: self.source_connection.clone(),
            git_credentials: credentials.clone(),
            github_token: None,
            prefer_sent_secrets,
        };
        let task = target.call::<TaskResolve>(&asked).await?;
        let mut source = task.source.clone();
        if self.branch.is_some() || self.revision.is_some() {
            ensure!(
                !discussion.is_pull,
                "a pull request has its own branch and commit; leave out `--branch` and `--revision`"
            );
            source.branch = self.branch.clone().unwrap_or(source.branch);
            source.revision = match self.revision.clone() {
                Some(revision) => revision,
                None => {
                    self.tip(
                        target,
                        &source.repository,
                        credentials.clone(),
                        self.branch.clone(),
                    )
                    .await?
                    .1
                }
            };
        }
        Ok((
            task,
            Resolved {
                source,
                credentials,
                is_dirty: false,
            },
        ))
    }

    fn of_working_copy(&self) -> anyhow::Result<Start> {
        let changes = self.working_copy().git(&["--no-optional-locks", "status", "--porcelain"]).context(
            "there is no Git working copy here; pass `--repository`, or `--no-source` to start empty",
        )?;
        let (current, url) = self.working_copy().upstream();
        let detached = current
            .is_none()
            .then(|| self.working_copy().branch_of_detached_head())
            .transpose()?
            .flatten();
        let own = current
            .map(|name| name.parse())
            .transpose()?
            .or(detached.clone());
        let branch = self.branch.clone().or(own);
        let branch = branch.context(
            "HEAD is on no branch; pass `--branch`, and `--revision` to start from HEAD",
        )?;
        let head = detached
            .filter(|detached| *detached == branch)
            .map(|_| self.working_copy().git(&["rev-parse", "HEAD"]));
        let head = head.transpose()?.map(|id| id.parse()).transpose()?;
        let url =
            url.context("the working copy has no remote to fetch from; pass `--repository`")?;
        Ok(Start {
            repository: url.parse()?,
            branch: Some(branch),
            revision: self.revision.clone().or(head),
            is_dirty: !changes.is_empty(),
        })
    }

    /// Whoever has no access of their own relies on the credentials that the target stores.
    async fn tip(
        &self,
        target: &Target,
        repository: &Repository,
        credentials: Option<GitCredentials>,
        branch: Option<Branch>,
    ) -> anyhow::Result<(Branch, ObjectId)> {
        let may_be_stored = target.local().is_none();
        let own = self
            .working_copy()
            .remote_head(&repository.address()?, credentials, branch.clone())
            .await;
        if !may_be_stored
            || own
                .as_ref()
                .err()
                .is_none_or(|error| error.is::<NoBranch>())
        {
            return own;
        }
        let asked = ResolveSource {
            repository: repository.clone(),
            branch,
            connection: self.source_connection.clone(),
        };
        match target.call::<SourceResolve>(&asked).await {
            Ok(source) => Ok((source.branch, source.revision)),
            Err(error) => {
                failure::warn(format_args!("zeroshot: at the target: {error:#}"));
                own
            }
        }
    }

    fn working_copy(&self) -> WorkingCopy<'_> {
        WorkingCopy(self.cwd.as_deref())
    }

    fn credentials(&self, address: &Address) -> anyhow::Result<Option<GitCredentials>> {
        let pairs = match address {
            _ if self.source_connection.is_none() => {
                return Ok(secrets::named("GH_TOKEN")
                    .filter(|_| address.is_github())
                    .map(GitCredentials::for_github));
            }
            Address::Https(_) => vec![GitCredentials::HTTPS_FIELDS, GitCredentials::APP_FIELDS],
            Address::Ssh(_) => vec![GitCredentials::SSH_FIELDS],
            Address::Folder(_) => Vec::new(),
        };
        let names = pairs.iter().flatten().chain(&GitCredentials::FORGE_FIELDS);
        let values = names
            .filter_map(|name| Some((Variable::known(name), secrets::named(name)?)))
            .collect();
        let (found, is_begun) = (
            GitCredentials::among(&values, address),
            |pair: &&[&str; 2]| pair.iter().any(|name| values.contains_key(*name)),
        );
        match pairs.iter().find(is_begun) {
            Some([first, second]) if found.is_none() => {
                bail!("`--source-connection` needs both {first} and {second}")
            }
            // With none, the target uses the connection that it stores.
            _ => Ok(found),
        }
    }
}
