//! Decides which secrets a resumed run may have.

use zeroshot_protocol::commit_identity::CommitIdentity;
use zeroshot_protocol::error::{Code, Error};
use zeroshot_protocol::submission::{ConnectionValues, Secrets, requirements};
use zeroshot_store::{Definition, StoredConnection};

use super::model_endpoints::is_model_key;
use super::sources::{EarlierGit, SecretSources};
use crate::service::git_connections;

impl SecretSources<'_> {
    /// Narrows the sources for a run that resumes `run`, whose secrets were `earlier`.
    ///
    /// The stored connections that `run` used are read again. Only its first submitter gets other
    /// stored connections, because nobody else need have read its graph.
    pub fn for_resume(mut self, run: &Definition, earlier: Secrets) -> Result<Self, Error> {
        let used_connections = &run.used_connections;
        let is_own = run.first_submitter == *self.caller.user();
        self.earlier_preferred_sent = used_connections.prefers_sent;
        self.earlier_non_admin_hosts = earlier.non_admin_hosts;
        if !is_own {
            // Whoever resumes another's run must not lend it their wider access.
            self.git_scope = earlier.git_scope;
        }
        let delivers = run.admitted.graph().delivers_files();
        let declared = requirements(run.admitted.plan(), Some(&run.environment), None);
        let may_be_added = |stored: &StoredConnection| {
            if git_connections::holds_credentials(stored) {
                let was_sent = earlier.git.is_some() && used_connections.git.is_none();
                return !(used_connections.prefers_sent && was_sent);
            }
            // The run keeps its verdicts. A verdict that was reached with the submitter's own base
            // URL must not pass for one that was reached with the team's.
            let mut variables = declared.get(&stored.key).into_iter().flatten();
            let may_affect_verdicts = delivers && !variables.all(is_model_key);
            !used_connections.prefers_sent && !may_affect_verdicts
        };
        self.stored.retain(|stored| {
            used_connections.connections.get(&stored.key) == Some(&stored.owner_scope.user)
                || is_own && may_be_added(stored)
        });
        self.earlier_git = match &used_connections.git {
            Some(key) => EarlierGit::Stored(key.clone()),
            None => earlier.git.map_or(EarlierGit::None, EarlierGit::Sent),
        };
        // Nobody else may choose the name under which the submitter's credentials push.
        let sent = self.submitted.commit_identity.take().filter(|_| is_own);
        let kept = earlier.commit_identity;
        let kept = kept.filter(|_| used_connections.git.is_none() || self.is_local);
        self.submitted.commit_identity = match (sent, kept) {
            // A shell that has a name and no key must not turn signing off.
            (Some(sent), Some(kept)) if !self.is_local => Some(CommitIdentity {
                signing: sent.signing.or(kept.signing),
                ..sent
            }),
            (sent, kept) => sent.or(kept),
        };
        // New and earlier secrets are never mixed, or an earlier key could be sent to a new base
        // URL.
        let is_sent_again = |key| self.submitted_values(key).is_some();
        if earlier.connections.keys().any(is_sent_again) {
            return Ok(self);
        }
        let (stored, sent): (ConnectionValues, ConnectionValues) =
            earlier.connections.into_iter().partition(|(key, _)| {
                used_connections.is_stored_for_nodes(key) || self.stored_comes_first(key)
            });
        for (key, before) in stored.iter().filter(|_| !sent.is_empty()) {
            let Some(connection) = self.find_stored(key) else {
                continue;
            };
            let now = self.decrypt(connection)?;
            if before
                .iter()
                .any(|(name, value)| now.get(name) != Some(value))
            {
                return Err(Error::new(
                    Code::ConnectionMissing,
                    format!(
                        "the connection `{key}` has changed; set the run's other secrets in the \
                         environment again"
                    ),
                ));
            }
        }
        self.submitted.connections.extend(sent);
        Ok(self)
    }
}
