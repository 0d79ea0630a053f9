//! The driver's end of the connection to a run's executor.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};
use zeroshot_error::{Error, Result};
use zeroshot_executor::{DriverLink, Executor, ExecutorEvent, PackPart, RunSpec};
use zeroshot_ledger::WorkspaceState;
use zeroshot_protocol::ids::{ObjectId, RunId};
use zeroshot_protocol::network::HostPattern;
use zeroshot_protocol::submission::Secrets;
use zeroshot_protocol::text::Name;
use zeroshot_store::{self as store, Command, RunRecord};

use super::context::DriverContext;

/// When the database falls behind, executors wait, and jobs' output stays in their files.
pub const MAX_UNCOMMITTED: usize = 16;
/// SQLite writes to its log first, and other runs must be able to go on afterwards.
const MAX_HEADROOM_BYTES: u64 = 16 << 20;
const HEADROOM_PER_BYTE: u64 = 4;

#[expect(clippy::large_enum_variant, reason = "only a few are ever in flight")]
pub enum Message {
    Event(ExecutorEvent),
    /// Comes from the store, and not from the executor.
    Command(Command),
    OwnershipCheck(OwnershipCheck),
    /// Is answered once all earlier events are committed, with whether a model call may follow.
    BudgetCheck(oneshot::Sender<bool>),
}

/// Is answered once all earlier events are committed, and dropped if the answer is no.
pub struct OwnershipCheck {
    pub even_if_ending: bool,
    pub lease_left: oneshot::Sender<Duration>,
}

struct Link {
    context: Arc<DriverContext>,
    messages: mpsc::Sender<Message>,
    /// The first run in the chain of resumes, all of which share their packs.
    lineage: RunId,
    team: Name,
}

/// Decrypts a run's secrets. Returns `None` if they were encrypted with another master key.
pub fn decrypt_secrets(context: &DriverContext, record: &RunRecord) -> Option<Secrets> {
    let ciphertext = record.encrypted_secrets.as_ref()?;
    context
        .cipher
        .decrypt(record.header.run_id.as_str(), ciphertext)
}

/// Creates a run's executor, and returns it with the channel on which it reports.
pub fn connect(
    context: &Arc<DriverContext>,
    record: &RunRecord,
    secrets: Secrets,
    workspace: Option<&WorkspaceState>,
) -> Result<(Arc<dyn Executor>, mpsc::Receiver<Message>)> {
    let (messages, receiver) = mpsc::channel(MAX_UNCOMMITTED);
    let link = Arc::new(Link {
        context: context.clone(),
        messages,
        lineage: record.lineage.clone(),
        team: record.team.clone(),
    });
    let spec = run_spec(record, secrets);
    let executor = context.executors.clone().create(spec, workspace, link)?;
    Ok((executor, receiver))
}

fn run_spec(record: &RunRecord, secrets: Secrets) -> RunSpec {
    let definition = &record.definition;
    let nodes = definition.admitted.graph().executables();
    RunSpec {
        run: record.header.run_id.clone(),
        branch_run_id: definition.branch_run_id.clone(),
        inherits_branch: definition.resume_state.has_pushed(),
        catch_up: definition.resume_state.catch_up.clone(),
        delivery: definition.delivery.clone(),
        team: record.team.clone(),
        submitter: definition.first_submitter.name().clone(),
        forge_users: definition.forge_users.iter().cloned().collect(),
        title: record.header.title.clone(),
        nodes: nodes
            .map(|node| (node.name.clone(), node.clone()))
            .collect(),
        plan: definition.admitted.plan().clone(),
        input: definition.admitted.input().clone(),
        environment: definition.environment.clone(),
        allowed_images: definition.environment_policy.allowed_images.clone(),
        has_fixed_network: definition.environment_policy.has_fixed_network,
        cache_generation: definition.environment_policy.cache_generation,
        attachments: definition.attachments.clone(),
        held_out: definition.held_out.clone(),
        source: record.header.source.clone(),
        secrets,
    }
}

#[async_trait]
impl DriverLink for Link {
    async fn emit(&self, event: ExecutorEvent) {
        // If the driver is gone, the run's next driver reads the same output again.
        let _ = self.messages.send(Message::Event(event)).await;
    }

    async fn confirm_ownership(&self, even_if_ending: bool) -> Option<Duration> {
        let (lease_left, answer) = oneshot::channel();
        let check = Message::OwnershipCheck(OwnershipCheck {
            even_if_ending,
            lease_left,
        });
        self.messages.send(check).await.ok()?;
        answer.await.ok()
    }

    async fn confirm_budget(&self) -> Option<bool> {
        let (may_call, answer) = oneshot::channel();
        let check = Message::BudgetCheck(may_call);
        self.messages.send(check).await.ok()?;
        answer.await.ok()
    }

    async fn learned_hosts(&self, scopes: Vec<String>) -> Result<Vec<HostPattern>> {
        let store = &self.context.config_store;
        let mut hosts = Vec::new();
        for scope in &scopes {
            hosts.extend(store::retry(|| store.learned_hosts(&self.team, scope)).await?);
        }
        Ok(hosts)
    }

    async fn learn_host(&self, scopes: Vec<String>, host: HostPattern) -> Result<()> {
        let store = &self.context.config_store;
        for scope in &scopes {
            store::retry(|| store.learn_host(&self.team, scope, &host)).await?;
        }
        Ok(())
    }

    /// Fails unless the whole rest of the pack fits. A pack must not fill the database and wait
    /// there, since no run could then be stopped or started.
    async fn put_pack_part(&self, part: PackPart) -> Result<()> {
        let store = self.context.store();
        let headroom = (part.remaining_bytes * HEADROOM_PER_BYTE).min(MAX_HEADROOM_BYTES);
        let needed_bytes = part.remaining_bytes + headroom;
        // Only the outer error is retried here. The executor waits for disk space itself.
        let attempt = || async {
            if store.is_sqlite()
                && let Err(full) = self.context.executors.check_space_for(needed_bytes)
            {
                return Ok(Err(full));
            }
            let stored = store.put_pack_part(&self.lineage, &part.pack, part.index, &part.bytes);
            match stored.await {
                Err(error) if error.is_disk_full() => Ok(Err(Error::from(error))),
                stored => stored.map(Ok),
            }
        };
        store::retry(attempt).await?
    }

    async fn get_pack_part(&self, pack: ObjectId, index: i64) -> Result<Option<Vec<u8>>> {
        let store = self.context.store();
        Ok(store::retry(|| store.pack_part(&self.lineage, &pack, index)).await?)
    }
}
