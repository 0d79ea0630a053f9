//! Follows a subscription until it is complete or the user presses Ctrl-C.

use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use zeroshot_client::{self as client, ReconnectPolicy, ReconnectingEvents};
use zeroshot_protocol::api::Subscription;

use crate::output;
use crate::target::Target;

/// How long a server may be unavailable. It is long enough for the server's machine to reboot.
pub const MAX_SERVER_OUTAGE: Duration = Duration::from_secs(15 * 60);
/// How long a local run's controller may be unavailable. Reconnecting restarts the controller, so
/// a longer outage means that it cannot start.
const MAX_LOCAL_OUTAGE: Duration = Duration::from_secs(2);

/// The reason why following a subscription stopped.
#[derive(Clone, Copy, PartialEq)]
pub enum FollowEnd {
    Completed,
    Interrupted,
}

pub struct Follower<'a> {
    target: &'a Target,
    interrupt: Signal,
    policy: ReconnectPolicy,
}

impl<'a> Follower<'a> {
    /// Takes over Ctrl-C. From now on it only stops the following, and does not end the program.
    pub fn new(target: &'a Target) -> anyhow::Result<Self> {
        let max_outage = if target.is_local() {
            MAX_LOCAL_OUTAGE
        } else {
            MAX_SERVER_OUTAGE
        };
        let policy = ReconnectPolicy {
            max_outage,
            // A local controller may be exiting at the moment of the first connection.
            retries_first_connection: target.is_local(),
        };
        Ok(Self {
            target,
            interrupt: signal(SignalKind::interrupt())?,
            policy,
        })
    }

    /// Treats a failed first connection as an outage, for a target that has just responded.
    pub fn retry_first_connection(mut self) -> Self {
        self.policy.retries_first_connection = true;
        self
    }

    /// Calls `on_event` for each event after `cursor`. `params_from` builds the subscription's
    /// parameters from the cursor to continue from, once for each connection.
    pub async fn follow<S: Subscription>(
        &mut self,
        cursor: Option<String>,
        params_from: impl Fn(Option<String>) -> S::Params,
        mut on_event: impl FnMut(S::Event) -> anyhow::Result<()>,
    ) -> anyhow::Result<FollowEnd> {
        let target = self.target;
        let subscribe = async |cursor| {
            let params = params_from(cursor);
            let client = target.connect::<S>(&params).await?;
            client.subscribe::<S>(&params).await
        };
        let mut events = ReconnectingEvents::new(subscribe, cursor, self.policy);
        if !target.is_local() {
            events = events.on_long_outage(report_outage);
        }
        let forward_events = async {
            while let Some(event) = events.next().await.map_err(|error| target.explain(error))? {
                on_event(event)?;
            }
            Ok(FollowEnd::Completed)
        };
        tokio::select! {
            result = forward_events => result,
            _ = self.interrupt.recv() => Ok(FollowEnd::Interrupted),
        }
    }
}

fn report_outage(error: &client::Error) {
    let minutes = MAX_SERVER_OUTAGE.as_secs() / 60;
    output::note(format_args!(
        "zeroshot: lost the target ({error}); trying again for {minutes} minutes"
    ));
}
