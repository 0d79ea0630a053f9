//! Follows a subscription across broken connections, with no event lost or repeated.

use std::time::{Duration, Instant};

use zeroshot_protocol::api::{HasCursor, Subscription};
use zeroshot_protocol::error::Code;

use crate::{Error, Events};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);

/// When to keep retrying after a transient error.
#[derive(Debug, Clone, Copy)]
pub struct ReconnectPolicy {
    /// How long the target may be unavailable before its error is returned.
    pub max_outage: Duration,
    /// Whether to retry before any subscription has succeeded. Leave this off unless the target is
    /// known to exist, so that a wrong address is reported at once.
    pub retries_first_connection: bool,
}

/// The events of a subscription, which is renewed from the last cursor whenever it breaks.
pub struct ReconnectingEvents<S, F> {
    subscribe: F,
    policy: ReconnectPolicy,
    on_long_outage: fn(&Error),
    /// The cursor of the last event that was returned.
    cursor: Option<String>,
    events: Option<Events<S>>,
    may_retry: bool,
    outage_start: Option<Instant>,
}

impl<S, F> ReconnectingEvents<S, F>
where
    S: Subscription,
    F: AsyncFnMut(Option<String>) -> Result<Events<S>, Error>,
{
    /// Prepares to follow the events after `cursor`. `subscribe` must connect, and subscribe from
    /// the cursor that it is given. It is first called by `next`.
    pub fn new(subscribe: F, cursor: Option<String>, policy: ReconnectPolicy) -> Self {
        Self {
            subscribe,
            policy,
            on_long_outage: |_| {},
            cursor,
            events: None,
            may_retry: policy.retries_first_connection,
            outage_start: None,
        }
    }

    /// Sets a function to call once in each outage that lasts long enough for a user to notice.
    pub fn on_long_outage(self, on_long_outage: fn(&Error)) -> Self {
        Self {
            on_long_outage,
            ..self
        }
    }

    /// Returns the next event, or `None` once the subscription is complete.
    pub async fn next(&mut self) -> Result<Option<S::Event>, Error> {
        loop {
            match self.try_next().await {
                Ok(event) => return Ok(event),
                // The execution that was attached to has ended during the outage.
                Err(error) if error.has_code(Code::Gone) && self.outage_start.is_some() => {
                    return Ok(None);
                }
                Err(error) => {
                    self.events = None;
                    self.wait_before_retry(error).await?;
                }
            }
        }
    }

    async fn try_next(&mut self) -> Result<Option<S::Event>, Error> {
        let events = match &mut self.events {
            Some(events) => events,
            None => {
                let events = (self.subscribe)(self.cursor.clone()).await?;
                self.may_retry = true;
                self.outage_start = None;
                self.events.insert(events)
            }
        };
        let event = events.next().await?;
        if let Some(event) = &event {
            self.cursor = event.cursor().map(String::from);
        }
        Ok(event)
    }

    /// Sleeps until the next attempt is due, or returns `error` if there must be none.
    async fn wait_before_retry(&mut self, error: Error) -> Result<(), Error> {
        let outage = self.outage_start.get_or_insert_with(Instant::now).elapsed();
        if !self.may_retry || !error.is_transient() || outage > self.policy.max_outage {
            return Err(error);
        }
        // Waiting for as long as the outage has lasted doubles the delay each time.
        let delay = outage.clamp(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
        if outage < MAX_RETRY_DELAY && outage + delay >= MAX_RETRY_DELAY {
            (self.on_long_outage)(&error);
        }
        tokio::time::sleep(delay).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{SinkExt, StreamExt};
    use serde_json::{Value, json};
    use tokio_tungstenite::tungstenite::Message;
    use zeroshot_protocol::api::{self, Logs, RunLogs};
    use zeroshot_protocol::error;
    use zeroshot_protocol::ids::RunId;

    use super::*;
    use crate::Client;

    const POLICY: ReconnectPolicy = ReconnectPolicy {
        max_outage: Duration::from_secs(60),
        retries_first_connection: false,
    };

    fn log_event(cursor: &str) -> Value {
        let params = json!({
            "subscriptionId": "1",
            "runId": "run",
            "cursor": cursor,
            "timestamp": 0,
            "record": {"level": "info", "target": "engine", "message": "hello"},
        });
        json!({"method": api::EVENT, "params": params})
    }

    fn done() -> Value {
        json!({"method": api::CLOSED, "params": {"subscriptionId": "1", "reason": "done"}})
    }

    fn unreachable() -> Error {
        Error::Unreachable("the target is down".into())
    }

    /// Subscribes to a fake target, which sends these notifications and then drops the connection.
    async fn subscribe_to_fake(notifications: Vec<Value>) -> Result<Events<RunLogs>, Error> {
        let (client_end, server_end) = tokio::io::duplex(1 << 16);
        tokio::spawn(async move {
            let mut socket = tokio_tungstenite::accept_async(server_end).await.unwrap();
            socket.next().await;
            let result = json!({"subscriptionId": "1", "runId": "run", "atCursor": "v2:0"});
            for message in [json!({"result": result})].into_iter().chain(notifications) {
                socket
                    .send(Message::text(message.to_string()))
                    .await
                    .unwrap();
            }
        });
        let params = Logs {
            run_id: RunId::known("run"),
            from_cursor: None,
            execution: None,
        };
        Client::over(client_end).await?.subscribe(&params).await
    }

    /// What `follow` observed.
    struct Followed {
        /// The cursor that each connection attempt asked for.
        requested: Vec<Option<String>>,
        /// The cursors of the events, or the error that ended them.
        received: Result<Vec<String>, Error>,
    }

    /// Follows a log to its end. Each connection attempt gets the next of `attempts`.
    async fn follow(attempts: Vec<Result<Vec<Value>, Error>>, policy: ReconnectPolicy) -> Followed {
        let mut attempts = attempts.into_iter();
        let mut requested = Vec::new();
        let subscribe = async |cursor| {
            requested.push(cursor);
            subscribe_to_fake(attempts.next().expect("no further attempt is expected")?).await
        };
        let received = async {
            let mut events = ReconnectingEvents::new(subscribe, None, policy);
            let mut cursors = Vec::new();
            while let Some(event) = events.next().await? {
                cursors.push(event.cursor.to_string());
            }
            Ok(cursors)
        };
        let received = received.await;
        Followed {
            requested,
            received,
        }
    }

    #[tokio::test]
    async fn a_broken_subscription_continues_after_its_last_event() {
        let attempts = vec![
            Ok(vec![log_event("v2:1"), log_event("v2:2")]),
            Err(unreachable()),
            Ok(vec![log_event("v2:3"), done()]),
        ];
        let followed = follow(attempts, POLICY).await;
        assert_eq!(followed.received.unwrap(), ["v2:1", "v2:2", "v2:3"]);
        assert_eq!(
            followed.requested,
            [None, Some("v2:2".into()), Some("v2:2".into())]
        );
    }

    #[tokio::test]
    async fn the_first_connection_is_retried_only_if_the_policy_says_so() {
        let attempts = || vec![Err(unreachable()), Ok(vec![done()])];
        assert!(follow(attempts(), POLICY).await.received.is_err());
        let retrying = ReconnectPolicy {
            retries_first_connection: true,
            ..POLICY
        };
        assert!(follow(attempts(), retrying).await.received.is_ok());
    }

    #[tokio::test]
    async fn a_permanent_error_or_a_long_outage_ends_the_subscription() {
        let revoked = error::Error::new(Code::KeyRevoked, "revoked");
        let followed = follow(vec![Ok(vec![]), Err(revoked.into())], POLICY).await;
        assert!(followed.received.unwrap_err().has_code(Code::KeyRevoked));

        let short = ReconnectPolicy {
            max_outage: MIN_RETRY_DELAY / 2,
            ..POLICY
        };
        let followed = follow(vec![Ok(vec![]), Err(unreachable())], short).await;
        assert!(followed.received.is_err());
    }

    #[tokio::test]
    async fn an_execution_that_ends_during_an_outage_completes_the_subscription() {
        let gone = || Err(error::Error::new(Code::Gone, "ended").into());
        assert!(
            follow(vec![Ok(vec![]), gone()], POLICY)
                .await
                .received
                .is_ok()
        );
        assert!(follow(vec![gone()], POLICY).await.received.is_err());
    }
}
