//! The methods behind the UI's profile editor: checking a profile's text, and listing templates.

use std::sync::Arc;
use std::{panic, thread};

use serde_json::Value;
use zeroshot_engine::document::{Diagnostic, Diagnostics};
use zeroshot_engine::draw::{self, DiagramInput};
use zeroshot_engine::process::Process;
use zeroshot_engine::templates::Template;
use zeroshot_protocol::api::{EmptyParams, ProfileCheck, TemplateList};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::profiles::{
    CheckProfile, CheckedProcess, CheckedProfile, Message, TemplateTexts,
};

use super::graph_checks::run_check;
use super::state::Service;
use crate::auth::Authorized;

impl Service {
    pub async fn check_profile(
        self: Arc<Self>,
        _: Authorized<ProfileCheck>,
        CheckProfile { text }: CheckProfile,
    ) -> Result<CheckedProfile, Error> {
        // A check can take tens of megabytes, so it gets its own thread. The allocator keeps what a
        // pooled thread has freed for that thread alone, but reuses the memory of an ended thread.
        run_check(|| {
            let checked = thread::spawn(move || check_text(&text)).join();
            Ok(checked.unwrap_or_else(|cause| panic::resume_unwind(cause)))
        })
        .await
    }

    pub async fn list_templates(
        self: Arc<Self>,
        _: Authorized<TemplateList>,
        _: EmptyParams,
    ) -> Result<TemplateTexts, Error> {
        Ok(TemplateTexts {
            templates: Template::ALL
                .map(|template| (template.name.into(), template.text.into()))
                .into(),
        })
    }
}

fn check_text(text: &str) -> CheckedProfile {
    let checked = Process::from_text(text).and_then(|process| Ok((process.check()?, process)));
    let (diagnostics, process) = match checked {
        Ok((warnings, process)) => (warnings, Some(to_checked_process(process))),
        Err(Diagnostics(errors)) => (errors, None),
    };
    let to_message = |diagnostic: Diagnostic| {
        let is_in_text = diagnostic.file.starts_with("text.");
        let message = match diagnostic.node {
            Some(node) => format!("in `{node}`: {}", diagnostic.message),
            None => diagnostic.message,
        };
        Message {
            is_error: process.is_none(),
            code: diagnostic.code.into(),
            place: is_in_text.then_some([diagnostic.line, diagnostic.column]),
            message,
        }
    };
    CheckedProfile {
        messages: diagnostics.into_iter().map(to_message).collect(),
        process,
    }
}

fn to_checked_process(
    Process {
        graph,
        plan,
        environment,
        ..
    }: Process,
) -> CheckedProcess {
    let input = DiagramInput {
        graph: &graph,
        plan: &plan,
        show_agents: true,
    };
    let sketch = draw::sketch(input, &Value::Null);
    CheckedProcess {
        most_agent_calls: draw::max_agent_calls(&graph, &plan, &Value::Null),
        sketch,
        graph,
        runtime: plan,
        environment,
    }
}
