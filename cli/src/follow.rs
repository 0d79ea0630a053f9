//! Follows a subscription across broken connections, with nothing lost or repeated.

use std::time::{Duration, Instant};

use tokio::signal::unix::{Signal, SignalKind, signal};
use zeroshot_client::Error;
use zeroshot_protocol::api::{HasCursor, Subscription};
use zeroshot_protocol::error::Code;

use crate::output;
use crate::targets::Target;

const FIRST_DELAY: Duration = Duration::from_millis(100);
const MAX_DELAY: Duration = Duration::from_secs(2);
/// Long enough for the target's machine to reboot.
const MAX_OUTAGE: Duration = Duration::from_secs(15 * 60);

pub struct Follower<'a> {
    target: &'a Target,
    interrupt: Signal,
    /// Until the target has answered once, its absence is an error and not an outage.
    has_answered: bool,
}

impl<'a> Follower<'a> {
    /// From here on, Ctrl-C ends the following and not the program.
    pub fn new(target: &'a Target) -> anyhow::Result<Self> {
        // A local controller may be ending just then.
        Ok(Self {
            target,
            interrupt: signal(SignalKind::interrupt())?,
            has_answered: target.local().is_some(),
        })
    }

    pub fn has_answered(self) -> Self {
        Self {
            has_answered: true,
            ..self
        }
    }

    /// Returns false if the user interrupted it. `params` is given the cursor to go on from.
    pub async fn follow<S: Subscription>(
        &mut self,
        from: Option<String>,
        params: impl Fn(Option<String>) -> S::Params,
        show: impl FnMut(S::Event) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        tokio::select! {
            followed = reconnecting::<S>(self.target, self.has_answered, from, params, show) => followed.map(|()| true),
            _ = self.interrupt.recv() => Ok(false),
        }
    }
}

async fn reconnecting<S: Subscription>(
    target: &Target,
    mut has_answered: bool,
    mut from: Option<String>,
    params: impl Fn(Option<String>) -> S::Params,
    mut show: impl FnMut(S::Event) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut outage: Option<Instant> = None;
    loop {
        let error = match async {
            let params = params(from.clone());
            target
                .connect::<S>(&params)
                .await?
                .subscribe::<S>(&params)
                .await
        }
        .await
        {
            Ok(mut events) => loop {
                (has_answered, outage) = (true, None);
                match events.next().await {
                    Ok(Some(event)) => {
                        from = event.cursor().map(String::from);
                        show(event)?;
                    }
                    Ok(None) => return Ok(()),
                    Err(error) => break error,
                }
            },
            // The execution that we were attached to settled during the outage.
            Err(Error::Refused(refusal))
                if refusal.code == Code::Gone && has_answered && outage.is_some() =>
            {
                return Ok(());
            }
            Err(error) => error,
        };
        let away = outage.get_or_insert_with(Instant::now).elapsed();
        if !has_answered
            || !error.may_pass()
            || away
                > if target.local().is_some() {
                    MAX_DELAY
                } else {
                    MAX_OUTAGE
                }
        {
            return Err(target.explain(error));
        }
        let pause = away.clamp(FIRST_DELAY, MAX_DELAY);
        if target.local().is_none() && away < MAX_DELAY && away + pause >= MAX_DELAY {
            output::note(format_args!(
                "zeroshot: lost the target ({error}); trying again for 15 minutes"
            ));
        }
        tokio::time::sleep(pause).await;
    }
}
