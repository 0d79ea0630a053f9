//! Adds up the model calls of one agent's job, and reports them to the driver.
//!
//! Each call's usage is appended to a file before its client sees it. A server that is killed
//! therefore loses no count, although it has not reported it yet.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::Notify;
use uuid::Uuid;
use zeroshot_error::{Context, Result};
use zeroshot_ledger::{Fact, UsageReport};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::json;
use zeroshot_protocol::usage::{Tokens, Usage, Usd};
use zeroshot_proxy::model::{Call, CallMeter};

use super::model_access::AgentTurn;
use super::pricing::price_call;
use crate::context::RunContext;

pub struct Meter {
    run: Arc<RunContext>,
    execution: ExecutionId,
    agent: AnsweringAgent,
    /// What the conversation had used before this turn.
    earlier_turns: Usage,
    has_usage_limit: bool,
    /// The random text from which the job's placeholders are made. It is the first line of the
    /// file, so that they stay valid across a restart.
    pub placeholder_seed: String,
    log: File,
    totals: Mutex<Totals>,
    changed: Notify,
    /// Held while a report is sent, so that reports arrive in order.
    last_reported: tokio::sync::Mutex<Usage>,
}

#[derive(Default)]
struct Totals {
    calls: HashMap<Uuid, Usage>,
    tokens: Tokens,
    known_cost: Usd,
    unpriced_calls: usize,
    incomplete_calls: usize,
    /// A call of the agent's own conversation, as opposed to a side task or a subagent.
    main_call: Option<Call>,
}

impl Meter {
    /// Opens the job's file, and reads the calls that an earlier server has written to it.
    pub(super) fn open(run: Arc<RunContext>, turn: &AgentTurn) -> Result<Self> {
        let path = run.paths.call_log(&turn.job.name);
        let opened = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(&path);
        let mut log = opened.with_context(|| format!("cannot write {}", path.display()))?;
        let mut text = String::new();
        log.read_to_string(&mut text)?;
        if text.is_empty() {
            text = Uuid::new_v4().to_string();
            log.write_all(text.as_bytes())?;
        }
        let earlier_turns = turn.turn.conversation.usage;
        let meter = Self {
            run,
            execution: turn.turn.id.execution,
            agent: turn.agent.clone(),
            earlier_turns,
            has_usage_limit: turn.has_usage_limit,
            placeholder_seed: text.lines().next().unwrap_or_default().into(),
            log,
            totals: Mutex::default(),
            changed: Notify::new(),
            last_reported: earlier_turns.into(),
        };
        for line in text.lines().skip(1) {
            if let Ok((id, mut call)) = json::parse::<(Uuid, Call)>(line.as_bytes()) {
                if !call.has_ended {
                    call.abandon();
                }
                meter.add(id, &call);
            }
        }
        Ok(meter)
    }

    /// Reports each change of the usage.
    pub async fn report_continuously(&self) -> Infallible {
        loop {
            self.report().await;
            self.changed.notified().await;
        }
    }

    /// Returns the agent, with the model that has answered it.
    pub fn answering_agent(&self) -> AnsweringAgent {
        let main_call = self.totals.lock().main_call.clone();
        let model = main_call.and_then(|call| call.answering_model.or(call.requested_model));
        self.run.events.answering_agent(&self.agent, model.as_ref())
    }

    /// Returns the conversation's usage once the job has ended. `of_cli` is what its CLI reports,
    /// whose cost is taken only for a model with no known price.
    pub fn final_usage(&self, of_cli: Usage) -> UsageReport {
        let mut usage = self.usage();
        if usage.tokens == self.earlier_turns.tokens && self.totals.lock().incomplete_calls > 0 {
            // The provider has reported nothing, which does not mean that it was free.
            usage.cost_usd = None;
        } else if usage.tokens == of_cli.tokens {
            usage.cost_usd = usage.cost_usd.or(of_cli.cost_usd);
        }
        UsageReport {
            usage,
            is_cost_due: false,
        }
    }

    fn usage(&self) -> Usage {
        let totals = self.totals.lock();
        self.earlier_turns.plus(Usage {
            tokens: totals.tokens,
            cost_usd: (totals.unpriced_calls == 0).then_some(totals.known_cost),
            complete: totals.incomplete_calls == 0,
        })
    }

    pub async fn report(&self) {
        let mut last_reported = self.last_reported.lock().await;
        let usage = Usage {
            complete: false,
            ..self.usage()
        };
        if (usage.tokens, usage.cost_usd) == (last_reported.tokens, last_reported.cost_usd) {
            return;
        }
        let fact = Fact::UsageReported {
            execution: self.execution,
            agent: self.answering_agent(),
            usage_report: UsageReport {
                usage,
                is_cost_due: false,
            },
        };
        self.run.events.emit_fact(fact).await;
        *last_reported = usage;
    }

    fn add(&self, id: Uuid, call: &Call) {
        let usage = Usage {
            tokens: call.tokens,
            cost_usd: self.cost_of(call),
            complete: call.is_complete,
        };
        let mut totals = self.totals.lock();
        totals.replace(id, usage);
        if call.answering_model.is_some() || (call.is_complete && call.tokens.total() > 0) {
            totals.update_main_call(call);
        }
    }

    /// Returns `None` if the cost will never be known. A provider that states a call's cost does so
    /// at its end, so until then the call counts as free.
    fn cost_of(&self, call: &Call) -> Option<Usd> {
        let is_due = !call.is_complete && !call.has_ended;
        let agent = &self.agent;
        let cost = price_call(&self.run.machine.agent_registry, agent, call);
        cost.or((is_due || call.tokens.total() == 0).then(Usd::default))
    }
}

impl Totals {
    fn replace(&mut self, id: Uuid, usage: Usage) {
        let before = self.calls.insert(id, usage).unwrap_or_default();
        let known_cost = |usage: Usage| usage.cost_usd.unwrap_or_default();
        self.tokens = self.tokens.minus(before.tokens).plus(usage.tokens);
        self.known_cost = self
            .known_cost
            .minus(known_cost(before))
            .plus(known_cost(usage));
        self.unpriced_calls += usize::from(usage.cost_usd.is_none());
        self.unpriced_calls -= usize::from(before.cost_usd.is_none());
        self.incomplete_calls += usize::from(!usage.complete);
        self.incomplete_calls -= usize::from(!before.complete);
    }

    /// The agent's own conversation is the first that offers tools.
    fn update_main_call(&mut self, call: &Call) {
        let main = self.main_call.get_or_insert_with(|| call.clone());
        if call.has_tools && !main.has_tools {
            *main = call.clone();
        } else if call.requested_model == main.requested_model && call.answering_model.is_some() {
            main.answering_model.clone_from(&call.answering_model);
        }
    }
}

#[async_trait]
impl CallMeter for Meter {
    async fn admits_call(&self) -> Option<bool> {
        if !self.has_usage_limit {
            return Some(true);
        }
        self.report().await;
        self.run.driver.confirm_budget().await
    }

    fn record(&self, id: Uuid, call: &Call) {
        // A line begins with its break, so one that a full disk has cut short spoils no other.
        let line = format!("\n{}", json::to_string(&(id, call)));
        if let Err(error) = (&self.log).write_all(line.as_bytes()) {
            tracing::warn!("a model call's usage would be lost in a restart: {error}");
        }
        self.add(id, call);
        self.changed.notify_one();
    }

    async fn on_unreachable(&self, message: &str) {
        let warning = format!("A model call failed, as {message}.");
        self.run.events.warn_once(warning).await;
    }
}
