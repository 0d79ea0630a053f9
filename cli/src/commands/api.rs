//! `zeroshot api`: calls any one method. Programs use it to reach local runs, which have no URL.

use anyhow::{Context, ensure};
use serde_json::Value;
use zeroshot_protocol::api::{
    self, Method, ProfileRun, RunContinue, RunDeliver, RunResume, RunSubmit, Subscription, Visitor,
};
use zeroshot_protocol::json;

use super::CommandFuture;
use crate::args::TargetOrFileArgs;
use crate::follow::Follower;
use crate::target::Target;
use crate::{files, output};

#[derive(clap::Args)]
pub struct Args {
    /// The method's name, such as run/history. Its parameters are read from stdin, as JSON
    method: String,
    #[command(flatten)]
    location: TargetOrFileArgs,
}

impl Args {
    pub async fn execute(self) -> anyhow::Result<()> {
        let target = self.location.resolve()?;
        let method = self.method.as_str();
        let starts_run = [
            RunSubmit::NAME,
            RunResume::NAME,
            RunContinue::NAME,
            RunDeliver::NAME,
            ProfileRun::NAME,
        ]
        .contains(&method);
        ensure!(
            !(starts_run && target.is_local()),
            "a local run needs its directory; start it with `zeroshot run`, `resume`, `continue` or \
             `deliver`"
        );
        let stdin =
            files::read_to_string(std::io::stdin()).context("cannot read the params from stdin")?;
        let params = if stdin.trim().is_empty() {
            "{}"
        } else {
            &stdin
        };
        let mut dispatcher = Dispatcher {
            method,
            params,
            target: &target,
            call: None,
        };
        api::visit_all(&mut dispatcher);
        let call = dispatcher
            .call
            .with_context(|| format!("there is no method `{method}`; `rpc.discover` lists them"))?;
        call.await
    }
}

/// Visits every method, and prepares the call of the one that has the wanted name.
struct Dispatcher<'a> {
    method: &'a str,
    params: &'a str,
    target: &'a Target,
    call: Option<CommandFuture<'a>>,
}

impl Visitor for Dispatcher<'_> {
    fn call<M: Method>(&mut self) {
        if self.method == M::NAME {
            self.call = Some(Box::pin(print_result::<M>(self.target, self.params)));
        }
    }

    fn subscription<S: Subscription>(&mut self) {
        if self.method == S::NAME {
            self.call = Some(Box::pin(print_events::<S>(self.target, self.params)));
        }
    }
}

async fn print_result<M: Method>(target: &Target, params: &str) -> anyhow::Result<()> {
    let params = json::parse(params.as_bytes())?;
    output::print_json(&target.call::<M>(&params).await?)
}

async fn print_events<S: Subscription>(target: &Target, params: &str) -> anyhow::Result<()> {
    let typed_params: S::Params = json::parse(params.as_bytes())?;
    let json_params: Value = json::parse(params.as_bytes())?;
    let params_from = |cursor: Option<String>| {
        let mut params = json_params.clone();
        if let Some(cursor) = cursor {
            params["fromCursor"] = cursor.into();
        }
        serde_json::from_value(params).unwrap_or_else(|_| typed_params.clone())
    };
    Follower::new(target)?
        .follow::<S>(None, params_from, |event| output::print_json(&event))
        .await?;
    Ok(())
}
