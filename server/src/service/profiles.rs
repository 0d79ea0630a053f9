//! Stores profiles, and starts runs from them.

use std::sync::Arc;

use zeroshot_engine::check;
use zeroshot_engine::process::Process;
use zeroshot_protocol::api::{
    ProfileDefault, ProfileDelete, ProfileList, ProfileRun, ProfileSet, ProfileShow, RunRef,
};
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::profiles::{
    DefaultProfile, FindProfile, ProfileInfo, ProfileInfos, ProfileName, ProfileRef, RunProfile,
    SavedProfile, SetProfile, SubmitProfile,
};
use zeroshot_protocol::resume::RunProcess;
use zeroshot_protocol::submission::SentSecrets;
use zeroshot_protocol::teams::{Deleted, OwnedBy, Owner};
use zeroshot_store::{Precondition, ProfileBody, ProfileUse, ProfileWrite, StoredProfile};

use super::errors::{forbidden, invalid};
use super::graph_checks::{check_support, run_check, validation_error};
use super::state::Service;
use super::submit::{RunRequest, digest, new_run_id};
use crate::audit;
use crate::auth::{Authorized, Caller};

impl Service {
    pub async fn set_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileSet>,
        set: SetProfile,
    ) -> Result<SavedProfile, Error> {
        let SetProfile {
            name,
            scope,
            graph,
            runtime,
            environment,
            text,
            set_default,
            ..
        } = set;
        let precondition = match (set.expected_revision, set.create_only) {
            (None, false) => Precondition::None,
            (None, true) => Precondition::Absent,
            (Some(revision), false) => Precondition::Revision(revision),
            (Some(_), true) => {
                return Err(invalid(
                    "give `expectedRevision` or `createOnly`, and not both",
                ));
            }
        };
        let profile = ProfileRef {
            scope,
            name: name.clone(),
        };
        self.check_profile_change(&caller, &profile).await?;
        let body = ProfileBody {
            graph,
            runtime,
            environment,
            text,
            author: caller.access_level(),
        };
        let body = run_check(move || check_profile_body(&body).map(|()| body)).await?;
        let limits = [body.runtime.budget.quota(), Default::default()];
        self.check_agents(&body.graph, &body.runtime, limits)?;
        let suffix = if set_default { ", as the default" } else { "" };
        let event = audit::change(&caller, audit_detail(scope, Some(&name)) + suffix);
        let write = ProfileWrite {
            name,
            body,
            set_default,
            precondition,
        };
        let stored = self
            .config_store
            .set_profile(&caller.owner_scope(scope), write, event)
            .await?;
        Ok(SavedProfile {
            profile: RunProfile {
                author: None,
                text: None,
                ..to_run_profile(stored)
            },
        })
    }

    pub async fn list_profiles(
        self: Arc<Self>,
        caller: Authorized<ProfileList>,
        OwnedBy { scope }: OwnedBy,
    ) -> Result<ProfileInfos, Error> {
        let mut profiles = self
            .config_store
            .profiles(&caller.owner_scope(scope))
            .await?;
        profiles.retain(|profile| is_visible(&caller, profile));
        Ok(ProfileInfos { profiles })
    }

    pub async fn show_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileShow>,
        FindProfile { scope, name }: FindProfile,
    ) -> Result<RunProfile, Error> {
        self.find_profile(&caller, scope, name.as_ref())
            .await
            .map(to_run_profile)
    }

    pub async fn delete_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileDelete>,
        profile: ProfileRef,
    ) -> Result<Deleted, Error> {
        self.check_profile_change(&caller, &profile).await?;
        let ProfileRef { scope, name } = profile;
        let event = audit::change(&caller, audit_detail(scope, Some(&name)));
        let deleted = self
            .config_store
            .delete_profile(&caller.owner_scope(scope), &name, event)
            .await?;
        Ok(Deleted { deleted })
    }

    pub async fn set_default_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileDefault>,
        default: DefaultProfile,
    ) -> Result<DefaultProfile, Error> {
        let scope = default.scope;
        let name = default.name.as_ref();
        if name.is_some() {
            self.find_profile(&caller, Some(scope), name).await?;
        }
        let event = audit::change(&caller, audit_detail(scope, name));
        self.config_store
            .set_default_profile(&caller.owner_scope(scope), name, event)
            .await?;
        Ok(default)
    }

    pub async fn run_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileRun>,
        run: SubmitProfile,
    ) -> Result<RunRef, Error> {
        // The digest leaves out the profile's content, so that a retry finds its run even if the
        // profile has changed.
        let mut content_digest = digest(&(
            &run.profile,
            &run.title,
            &run.initial_input,
            &run.environment,
            &run.source,
            &run.budget,
        ));
        if !run.delivery.is_empty() {
            content_digest = digest(&(content_digest, &run.delivery));
        }
        if !run.attachments.is_empty() {
            content_digest = digest(&(content_digest, &run.attachments));
        }
        if !run.held_out.is_empty() {
            content_digest = digest(&(content_digest, "heldOut", &run.held_out));
        }
        if !run.after.is_empty() {
            content_digest = digest(&(content_digest, "after", &run.after));
        }
        let (process, profile) = self
            .process_of_profile(&caller, run.profile, run.environment)
            .await?;
        let request = RunRequest {
            run_id: new_run_id(run.run_id)?,
            title: run.title,
            process,
            profile: Some(profile),
            input: run.initial_input,
            source: run.source,
            budget: run.budget,
            delivery: run.delivery,
            attachments: run.attachments,
            held_out: run.held_out,
            secrets: SentSecrets {
                connections: run.connections,
                git_credentials: run.git_credentials,
                github_token: run.github_token,
                commit_identity: run.commit_identity,
                prefer_sent_secrets: run.prefer_sent_secrets,
            },
            links: self.links_after(&caller, run.after).await?,
        };
        self.enqueue(&caller, request, &run.submission_key, content_digest)
            .await
    }

    /// Returns what a run of a profile executes. `environment` replaces the profile's own.
    pub(super) async fn process_of_profile(
        &self,
        caller: &Caller,
        profile: ProfileRef,
        environment: Option<Environment>,
    ) -> Result<(RunProcess, ProfileUse), Error> {
        let found = self.find_profile(caller, Some(profile.scope), Some(&profile.name));
        let body = found.await?.body;
        let stored = body.environment.unwrap_or_default();
        if caller.is_limited_to_profiles() && environment.as_ref().is_some_and(|own| *own != stored)
        {
            return Err(forbidden(
                "this key is limited to profiles, and cannot replace their hooks or variables; \
                 leave out `--environment` and `--no-environment`",
            ));
        }
        let process = RunProcess {
            graph: body.graph,
            runtime: body.runtime,
            environment: environment.unwrap_or(stored),
        };
        let author = body.author;
        Ok((process, ProfileUse { profile, author }))
    }

    pub(super) async fn find_profile(
        &self,
        caller: &Caller,
        scope: Option<Owner>,
        name: Option<&ProfileName>,
    ) -> Result<StoredProfile, Error> {
        for owner in Owner::search_order(scope) {
            let found = self
                .config_store
                .profile(&caller.owner_scope(owner), name)
                .await?;
            if let Some(found) = found.filter(|found| is_visible(caller, &found.info)) {
                return Ok(found);
            }
        }
        let wanted = name.map_or("default profile".into(), |name| format!("profile `{name}`"));
        let message = format!(
            "this key can use no {wanted}; `zeroshot profile list` shows those that it can"
        );
        Err(Error::new(Code::ProfileNotFound, message))
    }
}

fn check_profile_body(body: &ProfileBody) -> Result<(), Error> {
    // The text must compile to the graph and plan, or whoever reads it would not see what runs.
    if let Some(text) = &body.text {
        let is_same = |process: Process| {
            process.describes(&body.graph, &body.runtime, body.environment.as_ref())
        };
        if !Process::from_text(text).is_ok_and(is_same) {
            return Err(invalid(
                "the text does not match this graph, plan and environment; send those that \
                 `profile/check` returns for it",
            ));
        }
    }
    body.environment
        .as_ref()
        .map_or(Ok(()), Environment::check)
        .map_err(invalid)?;
    check::validate_without_input(&body.graph, &body.runtime).map_err(validation_error)?;
    check_support(&body.graph, &body.runtime, true)
}

fn is_visible(caller: &Caller, profile: &ProfileInfo) -> bool {
    !caller.is_limited_to_profiles()
        || profile.scope == Owner::Org && caller.grants().profiles.contains(&profile.name)
}

fn to_run_profile(stored: StoredProfile) -> RunProfile {
    let body = stored.body;
    RunProfile {
        info: stored.info,
        graph: body.graph,
        runtime: body.runtime,
        environment: body.environment,
        text: body.text,
        author: body.author.member_name().cloned(),
        revision: Some(stored.revision),
    }
}

fn audit_detail(scope: Owner, name: Option<&ProfileName>) -> String {
    format!(
        "{}:{}",
        scope.name(),
        name.map_or("(none)", ProfileName::as_str)
    )
}
