//! Issues, pull requests and branches as the start of runs.

use std::sync::Arc;

use zeroshot_protocol::api::{SourceResolve, TaskResolve};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::issue_url::{IssueUrl, ResolveTask, Task};
use zeroshot_protocol::source::{Address, Remote, Repository, ResolveSource, Source};

use super::secrets::Offer;
use super::submit::check_repository;
use super::{Service, invalid};
use crate::auth::Authorized;

impl Service {
    pub async fn resolve_source(
        self: Arc<Self>,
        caller: Authorized<SourceResolve>,
        ResolveSource {
            repository,
            branch,
            connection,
        }: ResolveSource,
    ) -> Result<Source, Error> {
        let address = repository
            .address()
            .map_err(|cause| Error::new(Code::SourceRefused, cause))?;
        self.check_folder(&address)?;
        check_repository(&caller, Some(&address))?;
        let supply = self.supply(&caller, None, Offer::default()).await?;
        let found = zeroshot_executor::find_tip(
            address.clone(),
            supply.git_for(address.clone(), connection.as_ref())?,
            self.machine.git_ca.clone(),
            branch,
        );
        let (branch, revision) = found.await.map_err(|cause| {
            Error::new(
                Code::SourceRefused,
                format!(
                    "cannot read {address}; check it, and the stored Git credentials: {cause:#}"
                ),
            )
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
        asked: ResolveTask,
    ) -> Result<Task, Error> {
        let ResolveTask {
            url,
            repository,
            connection,
            ..
        } = asked;
        let offer = Offer {
            git: asked.git_credentials,
            github_token: asked.github_token,
            prefers_sent: asked.prefer_sent_secrets,
            ..Offer::default()
        };
        let issue_url: IssueUrl = url.parse().map_err(invalid)?;
        let usual = || format!("{}.git", issue_url.repository).parse::<Repository>();
        let repository = repository.map_or_else(usual, Ok).map_err(invalid)?;
        let refused = |cause: String| Error::new(Code::SourceRefused, cause);
        let address = repository
            .address()
            .map_err(|cause| refused(cause.to_string()))?;
        if let Address::Directory(_) = address {
            return Err(refused(
                "a folder has no issues; name the repository on its forge".into(),
            ));
        }
        check_repository(&caller, Some(&address))?;
        let supply = self.supply(&caller, None, offer).await?;
        let credentials = supply.git_for(address.clone(), connection.as_ref())?;
        let remote = Remote {
            url: address.to_string().parse().map_err(invalid)?,
            connection,
            forge: None,
        };
        let resolved =
            zeroshot_executor::resolve_task(&url, remote, credentials, self.machine.git_ca.clone())
                .await;
        resolved.map_err(|cause| refused(format!("cannot read {url}; check it, and the credentials (`--source-connection`): {cause:#}")))
    }
}
