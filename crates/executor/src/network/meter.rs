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
use zeroshot_agents::list_cost;
use zeroshot_error::{Context, Result};
use zeroshot_ledger::{Fact, UsageReport};
use zeroshot_protocol::approval::AnsweringAgent;
use zeroshot_protocol::ids::ExecutionId;
use zeroshot_protocol::json;
use zeroshot_protocol::plan::Model;
use zeroshot_protocol::usage::{Tokens, Usage, Usd};
use zeroshot_proxy::model::{Call, CallMeter};

use super::model_access::AgentTurn;
use crate::context::RunContext;

pub struct Meter {
    run: Arc<RunContext>,
    execution: ExecutionId,
    agent: AnsweringAgent,
    /// What the conversation had used before this turn.
    earlier_turns: Usage,
    has_usage_limit: bool,
    /// A random text that is the job's alone. It is the first line of the file.
    pub seed: String,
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
    /// The latest call of the agent's own conversation, as opposed to a side task or a subagent.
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
            seed: text.lines().next().unwrap_or_default().into(),
            log,
            totals: Mutex::default(),
            changed: Notify::new(),
            last_reported: earlier_turns.into(),
        };
        for (id, call) in text
            .lines()
            .filter_map(|line| json::parse(line.as_bytes()).ok())
        {
            meter.add(id, &call);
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
                // A provider that states a call's cost does so at its end.
                is_cost_due: self.totals.lock().is_cost_due(),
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
        self.totals.lock().replace(id, usage, call);
    }

    /// The operator's price comes first, then the provider's own figure, and then the list price.
    fn cost_of(&self, call: &Call) -> Option<Usd> {
        if call.tokens.total() == 0 {
            return Some(Usd::default());
        }
        let registry = &self.run.machine.agent_registry;
        let at_operators_price = |model: &Model| {
            Some(
                registry
                    .price(self.agent.provider, model)?
                    .cost_of(call.tokens),
            )
        };
        let at_list_price =
            |model: &Model| list_cost(model.as_str(), call.tokens, call.long_cache_write_tokens);
        let configured = &self.agent.model;
        // The operator may have priced an alias, which the CLI resolves before it calls.
        let requested = call.requested_model.as_ref();
        let alias = requested.filter(|model| model.as_str().contains(configured.as_str()));
        let answering = call.answering_model.as_ref().or(requested);
        let names = answering
            .into_iter()
            .chain(requested)
            .chain(alias.and(Some(configured)));
        names
            .into_iter()
            .find_map(at_operators_price)
            .or(call.cost_usd)
            .or_else(|| at_list_price(answering?))
            .or_else(|| at_operators_price(configured))
    }
}

impl Totals {
    fn replace(&mut self, id: Uuid, usage: Usage, call: &Call) {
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

        // The agent's own conversation is the first that offers tools.
        let is_main = self.main_call.as_ref().is_none_or(|main| {
            let is_same = main.requested_model == call.requested_model;
            call.has_tools && !main.has_tools || is_same && call.answering_model.is_some()
        });
        if is_main {
            let has_tools =
                call.has_tools || self.main_call.as_ref().is_some_and(|main| main.has_tools);
            self.main_call = Some(Call {
                has_tools,
                ..call.clone()
            });
        }
    }

    fn is_cost_due(&self) -> bool {
        let is_final = |usage: &Usage| usage.complete && usage.cost_usd.is_none();
        self.unpriced_calls > 0 && !self.calls.values().any(is_final)
    }
}

#[async_trait]
impl CallMeter for Meter {
    async fn admit(&self) -> Result<(), String> {
        if self.has_usage_limit {
            self.report().await;
            if !self.run.driver.confirm_budget().await {
                return Err("the run has spent its budget, or is ending".into());
            }
        }
        Ok(())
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
}
