//! Resolves a branch, an issue or a pull request to what a run starts from.

use std::sync::Arc;

use zeroshot_executor::TipError;
use zeroshot_protocol::api::{SourceResolve, TaskResolve};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::issue_url::{IssueUrl, ResolveTask, Task};
use zeroshot_protocol::source::{Address, Remote, Repository, ResolveSource, Source};
use zeroshot_protocol::submission::SentSecrets;

use super::errors::{invalid, source_error};
use super::source_access::check_repository;
use super::state::Service;
use crate::auth::{Authorized, Caller};

impl Service {
    pub async fn resolve_source(
        self: Arc<Self>,
        caller: Authorized<SourceResolve>,
        params: ResolveSource,
    ) -> Result<Source, Error> {
        self.latest_source(&caller, params, SentSecrets::default())
            .await
    }

    /// Returns the latest commit of a branch.
    pub(super) async fn latest_source(
        &self,
        caller: &Caller,
        params: ResolveSource,
        sent: SentSecrets,
    ) -> Result<Source, Error> {
        let ResolveSource {
            repository,
            branch,
            connection,
        } = params;
        let address = self.checked_address(caller, &repository)?;
        let sources = self.secret_sources(caller, None, sent).await?;
        let (credentials, transport) = sources.git_access_for(&address, connection.as_ref())?;
        let found = zeroshot_executor::find_tip(address.clone(), credentials, transport, branch);
        let (branch, revision) = found.await.map_err(|cause| {
            let context = match cause {
                TipError::NoBranch(_) => format!("cannot use {address}"),
                TipError::Unreachable(_) => {
                    format!("cannot read {address}; check it, and the stored Git credentials")
                }
            };
            source_error(&context, cause)
        })?;
        let remote = Remote {
            url: address.to_string().parse().map_err(invalid)?,
            connection,
            forge: None,
        };
        Ok(Source {
            repository,
            branch,
            revision,
            change: None,
            remote: Some(remote),
        })
    }

    pub async fn resolve_task(
        self: Arc<Self>,
        caller: Authorized<TaskResolve>,
        requested: ResolveTask,
    ) -> Result<Task, Error> {
        let ResolveTask {
            url,
            repository,
            connection,
            ..
        } = requested;
        let submitted = SentSecrets {
            git_credentials: requested.git_credentials,
            github_token: requested.github_token,
            prefer_sent_secrets: requested.prefer_sent_secrets,
            ..SentSecrets::default()
        };
        let issue_url: IssueUrl = url.parse().map_err(invalid)?;
        let default_repository = || format!("{}.git", issue_url.repository).parse::<Repository>();
        let repository = repository
            .map_or_else(default_repository, Ok)
            .map_err(invalid)?;
        let refused = |cause: String| Error::new(Code::SourceRefused, cause);
        let address = repository
            .address()
            .map_err(|cause| refused(cause.to_string()))?;
        if let Address::Directory(_) = address {
            return Err(refused(
                "a directory has no issues; name the repository on its forge".into(),
            ));
        }
        check_repository(&caller, Some(&address))?;
        let sources = self.secret_sources(&caller, None, submitted).await?;
        let (credentials, transport) = sources.git_access_for(&address, connection.as_ref())?;
        let remote = Remote {
            url: address.to_string().parse().map_err(invalid)?,
            connection,
            forge: None,
        };
        let resolved = zeroshot_executor::resolve_task(&url, remote, credentials, transport).await;
        resolved.map_err(|cause| {
            refused(format!(
                "cannot read {url}; check it, and the credentials (`--source-connection`): \
                 {cause:#}"
            ))
        })
    }
}
