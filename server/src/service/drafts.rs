//! Help with writing a profile.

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

use super::Service;
use super::submit::checking;
use crate::auth::Authorized;

impl Service {
    pub async fn check_profile(
        self: Arc<Self>,
        _: Authorized<ProfileCheck>,
        CheckProfile { text }: CheckProfile,
    ) -> Result<CheckedProfile, Error> {
        let check = move || {
            let (found, process) = match Process::from_text(&text)
                .and_then(|process| Ok((process.check()?, process)))
            {
                Ok((warnings, process)) => (warnings, Some(drawn(process))),
                Err(Diagnostics(errors)) => (errors, None),
            };
            let message = |found: Diagnostic| Message {
                is_error: process.is_none(),
                code: found.code.into(),
                place: found
                    .file
                    .starts_with("text.")
                    .then_some([found.line, found.column]),
                message: found
                    .node
                    .map(|node| format!("in `{node}`: "))
                    .unwrap_or_default()
                    + &found.message,
            };
            Ok(CheckedProfile {
                messages: found.into_iter().map(message).collect(),
                process,
            })
        };
        // A check can take tens of megabytes. The allocator keeps what a pooled thread has freed for
        // that thread alone, but gives what an ended thread had to the next.
        checking(|| {
            thread::spawn(check)
                .join()
                .unwrap_or_else(|cause| panic::resume_unwind(cause))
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

fn drawn(Process { graph, plan, .. }: Process) -> CheckedProcess {
    let sketch = draw::sketch(
        DiagramInput {
            graph: &graph,
            plan: &plan,
            show_agents: true,
        },
        &Value::Null,
    );
    CheckedProcess {
        most_agent_calls: draw::max_agent_calls(&graph, &plan, &Value::Null),
        sketch,
        graph,
        runtime: plan,
    }
}
