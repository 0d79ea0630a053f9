//! Storing profiles, and running them.

use std::sync::Arc;

use zeroshot_engine::check;
use zeroshot_engine::process::Process;
use zeroshot_protocol::api::{
    ProfileDefault, ProfileDelete, ProfileList, ProfileRun, ProfileSet, ProfileShow, RunRef,
};
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::profiles::{
    DefaultProfile, FindProfile, ProfileInfo, ProfileInfos, ProfileName, ProfileRef, RunProfile,
    SavedProfile, SetProfile, SubmitProfile,
};
use zeroshot_protocol::submission::{Submission, Submit};
use zeroshot_protocol::teams::{Deleted, OwnedBy, Owner};

use super::submit::{check_support, checking, digest, rejected};
use super::{Service, forbidden, invalid};
use crate::audit;
use crate::auth::{Authorized, Caller};
use zeroshot_store::{Precondition, ProfileBody, ProfileUse, ProfileWrite, StoredProfile};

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
        self.check_profile_change(
            &caller,
            &ProfileRef {
                scope,
                name: name.clone(),
            },
        )
        .await?;
        let body = ProfileBody {
            graph,
            runtime,
            environment,
            text,
            author: caller.holder(),
        };
        let body = checking(move || {
            // Or whoever reads the text would not see what runs.
            let is_true = |text: &String| Process::from_text(text).is_ok_and(|read| read.graph == body.graph && read.plan == body.runtime);
            if !body.text.iter().all(is_true) {
                return Err(invalid("the text is not that of this graph and plan; send what `profile/check` makes of it"));
            }
            check::validate_without_input(&body.graph, &body.runtime).map_err(rejected)?;
            check_support(&body.graph, &body.runtime, true).map(|()| body)
        })
        .await?;
        self.check_agents(
            &body.graph,
            &body.runtime,
            [body.runtime.budget.quota(), Default::default()],
        )?;
        let suffix = if set_default { ", as the default" } else { "" };
        let event = audit::change(&caller, described(scope, Some(&name)) + suffix);
        let write = ProfileWrite {
            name,
            body,
            set_default,
            precondition,
        };
        let stored = self
            .shelves
            .set_profile(&caller.shelf(scope), write, event)
            .await?;
        Ok(SavedProfile {
            profile: RunProfile {
                author: None,
                text: None,
                ..shown(stored)
            },
        })
    }

    pub async fn list_profiles(
        self: Arc<Self>,
        caller: Authorized<ProfileList>,
        OwnedBy { scope }: OwnedBy,
    ) -> Result<ProfileInfos, Error> {
        let mut profiles = self.shelves.profiles(&caller.shelf(scope)).await?;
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
            .map(shown)
    }

    pub async fn delete_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileDelete>,
        ProfileRef { scope, name }: ProfileRef,
    ) -> Result<Deleted, Error> {
        self.check_profile_change(
            &caller,
            &ProfileRef {
                scope,
                name: name.clone(),
            },
        )
        .await?;
        let event = audit::change(&caller, described(scope, Some(&name)));
        let deleted = self
            .shelves
            .delete_profile(&caller.shelf(scope), &name, event)
            .await?;
        Ok(Deleted { deleted })
    }

    pub async fn set_default_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileDefault>,
        default: DefaultProfile,
    ) -> Result<DefaultProfile, Error> {
        let (scope, name) = (default.scope, default.name.as_ref());
        if name.is_some() {
            self.find_profile(&caller, Some(scope), name).await?;
        }
        let event = audit::change(&caller, described(scope, name));
        self.shelves
            .set_default_profile(&caller.shelf(scope), name, event)
            .await?;
        Ok(default)
    }

    pub async fn run_profile(
        self: Arc<Self>,
        caller: Authorized<ProfileRun>,
        run: SubmitProfile,
    ) -> Result<RunRef, Error> {
        // Not of the profile's content, so that a retry finds its run although that has changed.
        let digest = digest(&(
            &run.profile,
            &run.title,
            &run.initial_input,
            &run.environment,
            &run.source,
            &run.budget,
        ));
        let found = self.find_profile(&caller, Some(run.profile.scope), Some(&run.profile.name));
        let ProfileBody {
            graph,
            runtime,
            environment,
            author,
            ..
        } = found.await?.body;
        let stored = environment.unwrap_or_default();
        if caller.is_held_to_profiles()
            && run.environment.as_ref().is_some_and(|own| *own != stored)
        {
            return Err(forbidden(
                "this key is limited to profiles, and cannot replace their hooks or variables; \
                 leave out `--environment` and `--no-environment`",
            ));
        }
        let submit = Submit {
            run_id: run.run_id,
            submission: Submission {
                title: run.title,
                graph,
                initial_input: run.initial_input,
                runtime,
                environment: run.environment.or(Some(stored)),
                source: run.source,
                budget: run.budget,
                submission_key: run.submission_key,
            },
            connections: run.connections,
            git_credentials: run.git_credentials,
            github_token: run.github_token,
            prefer_sent_secrets: run.prefer_sent_secrets,
        };
        self.enqueue(
            &caller,
            submit,
            digest,
            Some(ProfileUse {
                profile: run.profile,
                author,
            }),
        )
        .await
    }

    async fn find_profile(
        &self,
        caller: &Caller,
        scope: Option<Owner>,
        name: Option<&ProfileName>,
    ) -> Result<StoredProfile, Error> {
        for owner in Owner::search_order(scope) {
            let found = self.shelves.profile(&caller.shelf(owner), name).await?;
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

fn is_visible(caller: &Caller, profile: &ProfileInfo) -> bool {
    !caller.is_held_to_profiles()
        || profile.scope == Owner::Org && caller.grants().profiles.contains(&profile.name)
}

fn shown(
    StoredProfile {
        info,
        body,
        revision,
    }: StoredProfile,
) -> RunProfile {
    let ProfileBody {
        graph,
        runtime,
        environment,
        text,
        author,
    } = body;
    let author = author.member().cloned();
    RunProfile {
        info,
        graph,
        runtime,
        environment,
        text,
        author,
        revision: Some(revision),
    }
}

fn described(scope: Owner, name: Option<&ProfileName>) -> String {
    format!(
        "{}:{}",
        scope.name(),
        name.map_or("(none)", ProfileName::as_str)
    )
}
