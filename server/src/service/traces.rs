//! Exports the trace of each finished run over OTLP/HTTP.
//!
//! A trace is built from the run's ledger. It is therefore whole even if several servers have driven
//! the run, and its ids are the same each time that it is sent.

use anyhow::Context;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, Request, StatusCode};
use serde_json::{Value, json};
use url::Url;
use zeroshot_error::{Error, Result};
use zeroshot_ledger::{Fact, RecordedFact, history};
use zeroshot_protocol::api::RunSummary;
use zeroshot_protocol::moment::{Standing, Visit};
use zeroshot_protocol::status::RunResult;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{AgentUsage, Usage};
use zeroshot_proxy::OperatorClient;
use zeroshot_store::ClaimedTask;

use super::background::Next;
use super::state::Service;
use super::submit::digest;

/// With the delays between them, these take about an hour.
const MAX_ATTEMPTS: u32 = 20;
const TRACES_PATH: &str = "/v1/traces";
const MAX_SPANS_PER_REQUEST: usize = 1000;
const SPAN_KIND_INTERNAL: u8 = 1;
const STATUS_CODE_ERROR: u8 = 2;

pub struct OtlpConfig {
    url: String,
    headers: HeaderMap,
}

impl OtlpConfig {
    /// `endpoint` is the collector's base URL, and each header has the form `NAME=VALUE`.
    pub fn new(endpoint: Url, headers: &[String]) -> anyhow::Result<Self> {
        let parse = |header: &String| -> Option<(HeaderName, _)> {
            let (name, value) = header.split_once('=')?;
            Some((name.trim().parse().ok()?, value.trim().parse().ok()?))
        };
        // The error does not quote a header, which may hold a secret.
        let headers = headers.iter().map(parse).collect::<Option<_>>();
        let base = endpoint
            .as_str()
            .trim_end_matches('/')
            .trim_end_matches(TRACES_PATH);
        Ok(Self {
            url: format!("{base}{TRACES_PATH}"),
            headers: headers.context("write each `--otlp-header` as NAME=VALUE")?,
        })
    }
}

pub struct TraceExporter {
    pub config: OtlpConfig,
    pub http: OperatorClient,
}

struct Span {
    /// Tells the span from the run's others. The run's own span has none.
    key: Option<String>,
    name: String,
    start: Timestamp,
    end: Timestamp,
    attributes: Value,
    error: Option<String>,
}

impl Service {
    pub(super) async fn export_trace(&self, claimed: &ClaimedTask) -> Result<Next> {
        if claimed.failures >= MAX_ATTEMPTS {
            return Ok(Next::WHEN_WOKEN);
        }
        let id = claimed.task.subject.parse().map_err(Error::permanent)?;
        let (Some(exporter), Some(run)) =
            (&self.trace_exporter, self.store.run_of_any_team(&id).await?)
        else {
            return Ok(Next::WHEN_WOKEN);
        };
        let permit = self.history_permits.acquire().await;
        let spans = spans_of(&run.summary, &self.store.history(run.number).await?);
        drop(permit);
        for spans in spans.chunks(MAX_SPANS_PER_REQUEST) {
            exporter
                .send(spans.iter().map(|span| span.to_otlp(id.as_str())).collect())
                .await?;
        }
        Ok(Next::WHEN_WOKEN)
    }
}

impl TraceExporter {
    async fn send(&self, spans: Vec<Value>) -> Result<()> {
        let service =
            json!({"service.name": "zeroshot", "service.version": env!("CARGO_PKG_VERSION")});
        let body = json!({"resourceSpans": [{
            "resource": {"attributes": key_values(&service)},
            "scopeSpans": [{"scope": {"name": "zeroshot"}, "spans": spans}],
        }]});
        let request = Request::post(&self.config.url)
            .header(CONTENT_TYPE, "application/json")
            .body(body.to_string().into());
        let mut request = request.map_err(Error::permanent)?;
        request.headers_mut().extend(self.config.headers.clone());
        let response = self.http.clone().send(request).await;
        let status = response
            .map_err(|cause| Error::transient(cause).context("cannot reach the trace collector"))?
            .status();
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            return Err(Error::transient(format!(
                "the trace collector answered with {status}"
            )));
        }
        if !status.is_success() {
            tracing::warn!(
                "the trace collector has refused a trace with {status}; check `--otlp-endpoint` and `--otlp-header`"
            );
        }
        Ok(())
    }
}

/// No text of the task, the agents or their errors is included, since a collector has other readers.
fn spans_of(run: &RunSummary, history: &[RecordedFact]) -> Vec<Span> {
    let source = run.run.header.source.as_ref();
    let attributes = json!({
        "zeroshot.run.id": run.id(),
        "zeroshot.team": run.team,
        "zeroshot.user": run.submitter,
        "zeroshot.repository": source.map(|source| &source.repository),
        "zeroshot.branch": source.map(|source| &source.branch),
    });
    let whole = Span {
        key: None,
        name: "run".into(),
        start: run.submitted_at,
        end: run.updated_at,
        attributes: with_usage(attributes, run.usage),
        error: match run.run.status.result() {
            Some(RunResult::Failed { reason, .. }) => Some(reason.to_string()),
            _ => None,
        },
    };
    let claimed = history
        .iter()
        .find(|recorded| recorded.fact == Fact::Claimed);
    let queue = Span {
        key: Some("queue".into()),
        name: "queue".into(),
        start: run.submitted_at,
        end: claimed.map_or(run.updated_at, |claimed| claimed.at),
        attributes: json!({}),
        error: None,
    };
    let usage = history::agent_usage(history);
    let executions = history::executions(history).into_iter();
    let executions = executions.map(|visit| execution_span(visit, &usage, run.updated_at));
    [whole, queue].into_iter().chain(executions).collect()
}

/// `usage` is sorted by execution.
fn execution_span(visit: Visit, usage: &[AgentUsage], run_end: Timestamp) -> Span {
    let start = usage.partition_point(|part| part.execution < visit.execution);
    let parts = usage[start..]
        .iter()
        .take_while(|part| part.execution == visit.execution);
    let outcome = visit.labels.join(",");
    let attributes = json!({
        "zeroshot.node": visit.node,
        "zeroshot.execution": visit.execution,
        "zeroshot.attempt": visit.attempt,
        "zeroshot.outcome": Some(&outcome).filter(|text| !text.is_empty()),
        "gen_ai.response.model": parts.clone().last().map(|part| &part.agent.model),
    });
    Span {
        key: Some(visit.execution.to_string()),
        name: visit.node.to_string(),
        start: visit.began_at,
        end: visit.ended_at.unwrap_or(run_end),
        attributes: with_usage(attributes, parts.map(|part| part.usage).reduce(Usage::plus)),
        error: (visit.standing == Standing::Errored).then_some(outcome),
    }
}

fn with_usage(mut attributes: Value, usage: Option<Usage>) -> Value {
    if let Some(Usage {
        tokens, cost_usd, ..
    }) = usage
    {
        attributes["gen_ai.usage.input_tokens"] = json!(tokens.total() - tokens.output_tokens);
        attributes["gen_ai.usage.output_tokens"] = json!(tokens.output_tokens);
        attributes["zeroshot.cost_usd"] = json!(cost_usd);
    }
    attributes
}

impl Span {
    fn to_otlp(&self, run_id: &str) -> Value {
        let span_id = |key: Option<&String>| digest(&(run_id, key))[..16].to_owned();
        let nanoseconds = |time: Timestamp| format!("{}000000", time.0);
        let status = self
            .error
            .as_ref()
            .map(|message| json!({"code": STATUS_CODE_ERROR, "message": message}));
        json!({
            "traceId": run_id.replace('-', ""),
            "spanId": span_id(self.key.as_ref()),
            "parentSpanId": if self.key.is_some() { span_id(None) } else { String::new() },
            "name": self.name,
            "kind": SPAN_KIND_INTERNAL,
            "startTimeUnixNano": nanoseconds(self.start),
            "endTimeUnixNano": nanoseconds(self.end),
            "attributes": key_values(&self.attributes),
            "status": status.unwrap_or_else(|| json!({})),
        })
    }
}

/// Converts an object to OTLP's list of typed values, and leaves out the nulls.
fn key_values(object: &Value) -> Vec<Value> {
    let convert = |(key, value): (&String, &Value)| {
        let value = match value {
            Value::String(text) => json!({"stringValue": text}),
            Value::Number(number) if number.is_f64() => json!({"doubleValue": number}),
            Value::Number(number) => json!({"intValue": number.to_string()}),
            _ => return None,
        };
        Some(json!({"key": key, "value": value}))
    };
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(convert)
        .collect()
}
