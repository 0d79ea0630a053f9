//! Decides which process a resumed run follows, and which secrets it gets for that.

use std::sync::Arc;

use zeroshot_engine::run::ChangedProcess;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::keys::Scope;
use zeroshot_protocol::resume::{NewProcess, RunProcess};
use zeroshot_protocol::submission::{Secrets, SentSecrets};
use zeroshot_store::{Definition, RunRecord};

use super::graph_checks::admit;
use super::source_access::check_repository;
use super::state::Service;
use super::submit::check_may_submit_graph;
use crate::auth::Caller;

impl Service {
    /// Returns the run's own definition, with its secrets as the caller may have them.
    pub(super) async fn keep_process(
        &self,
        caller: &Caller,
        run: &RunRecord,
        submitted: SentSecrets,
    ) -> Result<(Definition, Secrets), Error> {
        let definition = &run.definition;
        let earlier = self.secrets_of(run);
        let has_foreign_secrets = earlier.is_some() && !run.has_only_secrets_of(caller.user());
        let sources = self
            .secret_sources(caller, definition.profile.as_ref(), submitted)
            .await?;
        let sources = sources.for_resume(definition, earlier.unwrap_or_default())?;
        let mut plan = definition.admitted.plan().clone();
        sources.complete_plan(&mut plan);
        if plan != *definition.admitted.plan() {
            let message =
                "a connection now has a base URL that the run does not declare; submit it anew";
            return Err(Error::new(Code::NotResumable, message));
        }
        let source = run.header.source.as_ref();
        let (secrets, used_connections) = sources
            .resolve_secrets(&plan, &definition.environment, source)
            .await?;
        let definition = Definition {
            used_connections,
            has_foreign_secrets: Some(has_foreign_secrets),
            ..definition.clone()
        };
        Ok((definition, secrets))
    }

    /// Returns the definition for another process. That can read whatever it is given, so it is
    /// checked like the caller's own submission, and gets only the caller's secrets.
    pub(super) async fn replace_process(
        &self,
        caller: &Caller,
        run: &RunRecord,
        process: NewProcess,
        submitted: SentSecrets,
    ) -> Result<(Definition, Secrets), Error> {
        let earlier = &run.definition;
        let source = run.header.source.as_ref();
        caller.require(Scope::RunsSubmit, "resume with another process")?;
        source.map_or(Ok(()), |source| self.check_source(source))?;
        check_repository(
            caller,
            source.and_then(|source| source.address().ok()).as_ref(),
        )?;
        let (mut process, profile) = match process {
            NewProcess::Graph {
                graph,
                runtime,
                environment,
            } => {
                check_may_submit_graph(caller)?;
                let process = RunProcess {
                    graph: *graph,
                    runtime: *runtime,
                    environment: environment.unwrap_or(earlier.environment.clone()),
                };
                (process, None)
            }
            NewProcess::Profile {
                profile,
                environment,
            } => {
                let (process, used) = self
                    .process_of_profile(caller, profile, environment)
                    .await?;
                (process, Some(used))
            }
        };
        if process.graph.delivers_files() != earlier.admitted.graph().delivers_files() {
            return Err(Error::new(
                Code::NotResumable,
                "only one of the two processes delivers files; give the new one the same kind of \
                 delivery, or submit it as a new run",
            ));
        }
        let sources = self
            .secret_sources(caller, profile.as_ref(), submitted)
            .await?;
        sources.complete_plan(&mut process.runtime);
        let input = earlier.admitted.input().clone();
        let admitted = admit(process.graph, process.runtime, input, source.is_some()).await?;
        let (secrets, used_connections) = sources
            .resolve_secrets(admitted.plan(), &process.environment, source)
            .await?;
        // The task's author still cannot be the second person who approves it.
        let mut forge_users = self.forge_users(caller, &admitted).await?;
        forge_users.extend(earlier.forge_users.iter().cloned());
        forge_users.insert(earlier.first_submitter.name().clone());
        // What flags gave the earlier run is kept, unless the new plan has changed the setting.
        let (plan, earlier_plan) = (admitted.plan(), earlier.admitted.plan());
        let mut budget = earlier.budget.clone();
        if plan.budget != earlier_plan.budget {
            budget = plan.budget.clone().or(&budget);
        }
        let mut delivery = earlier.delivery.clone();
        if plan.delivery_options() != earlier_plan.delivery_options() {
            delivery = plan.delivery_options().unwrap_or_default().or(delivery);
        }
        let definition = Definition {
            budget,
            delivery,
            admitted: Arc::new(admitted),
            environment: process.environment,
            profile,
            used_connections,
            first_submitter: caller.user().clone(),
            forge_users,
            has_foreign_secrets: Some(false),
            ..earlier.clone()
        };
        Ok((definition, secrets))
    }

    /// Decides whether the earlier run's verdicts may count for the process that replaces its own.
    /// Its submitter chose the secrets, such as a model's base URL, with which they were reached.
    /// So they count neither for another person, nor where the team demands a trusted profile.
    pub(super) async fn compare_process(
        &self,
        caller: &Caller,
        earlier: &Definition,
        new: &Definition,
    ) -> Result<ChangedProcess, Error> {
        Ok(ChangedProcess {
            admitted: new.admitted.clone(),
            repeats_verifiers: new.environment != earlier.environment
                || new.first_submitter != earlier.first_submitter
                || self.delivery_policy(caller, new).await?.is_some(),
        })
    }
}
