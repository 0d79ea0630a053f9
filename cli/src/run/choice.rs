//! The process that a run follows: the one that its flags give, or a profile's.

use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};
use zeroshot_engine::document::Document;
use zeroshot_engine::process::{Plan, Process};
use zeroshot_protocol::profiles::{ProfileInfo, RunProfile};
use zeroshot_protocol::submission::Environment;
use zeroshot_protocol::text::Label;

use crate::definition::ProcessArgs;
use crate::profile::{self, Found, Reference};
use crate::targets::TargetArg;

const HAS_ITS_OWN: &str =
    "a profile has its own graph, plan and delivery; leave those flags or `--profile` out";

pub struct Choice {
    pub process: Process,
    pub environment: Option<Environment>,
    /// Which profile it is, for people.
    pub origin: Option<String>,
    /// If it is the target's own, which runs it by name.
    pub served: Option<ProfileInfo>,
}

impl Choice {
    pub async fn make(
        flags: &mut ProcessArgs,
        named: Option<&Reference>,
        target: &TargetArg,
        folder: Option<&Path>,
    ) -> anyhow::Result<Self> {
        let of_flags = |flags: &ProcessArgs, origin| {
            Ok(Self {
                process: flags.load(Plan::Absent)?,
                environment: None,
                origin,
                served: None,
            })
        };
        if flags.names_a_graph() {
            ensure!(named.is_none(), HAS_ITS_OWN);
            return of_flags(flags, None);
        }
        let found = profile::find(named, &target.resolve()?, folder).await;
        let found = if named.is_some() || target.name().is_none() {
            found
        } else {
            found.context(
                "with no `--profile`, `--template` or `--graph`, a run needs a default profile",
            )
        };
        let (
            origin,
            is_served,
            RunProfile {
                info,
                graph,
                runtime,
                environment,
                ..
            },
        ) = match found? {
            // It is a file like any other, so flags can change its delivery.
            Found::File(file) => {
                let origin = flags.graph.insert(file).display().to_string();
                return of_flags(flags, Some(origin));
            }
            Found::Local(stored) => (format!("local:{}", stored.info.name), false, stored),
            Found::Served(stored) => {
                let author = stored.author.as_ref().map_or("an admin", Label::as_str);
                (
                    format!(
                        "{}:{}, by {author}",
                        stored.info.scope.name(),
                        stored.info.name
                    ),
                    true,
                    stored,
                )
            }
        };
        ensure!(!flags.is_given(), HAS_ITS_OWN);
        let shown = |part: &str, value: Value| {
            Document::of_value(&format!("{part} of the profile {}", info.name), value)
        };
        let process = Process::load(
            shown("graph", json!(graph)),
            Plan::Exact(shown("plan", json!(runtime))),
            None,
        )?;
        Ok(Self {
            process,
            environment,
            origin: Some(origin),
            served: is_served.then_some(info),
        })
    }
}
