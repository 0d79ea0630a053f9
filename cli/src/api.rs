//! `zeroshot api`: any one method, for programs. It is their way to local runs, which have no address.

use std::pin::Pin;

use anyhow::{Context, ensure};
use serde_json::Value;
use zeroshot_protocol::api::{
    self, Method, ProfileRun, RunResume, RunSubmit, Subscription, Visitor,
};
use zeroshot_protocol::json;

use crate::files;
use crate::follow::Follower;
use crate::output;
use crate::targets::{RunsArg, Target};

#[derive(clap::Args)]
pub struct Args {
    /// Such as run/history. Its params are read from stdin, as JSON
    method: String,
    #[command(flatten)]
    place: RunsArg,
}

type Work<'a> = Pin<Box<dyn Future<Output = anyhow::Result<()>> + 'a>>;

struct Finder<'a> {
    method: &'a str,
    params: &'a str,
    target: &'a Target,
    found: Option<Work<'a>>,
}

impl Args {
    pub async fn execute(self) -> anyhow::Result<()> {
        let (target, method) = (self.place.resolve()?, self.method.as_str());
        ensure!(
            target.local().is_none()
                || ![RunSubmit::NAME, RunResume::NAME, ProfileRun::NAME].contains(&method),
            "a local run needs its folder; start it with `zeroshot run` or `zeroshot resume`"
        );
        let params = files::text(std::io::stdin()).context("cannot read the params from stdin")?;
        let params = if params.trim().is_empty() {
            "{}"
        } else {
            &params
        };
        let mut finder = Finder {
            method,
            params,
            target: &target,
            found: None,
        };
        api::visit_all(&mut finder);
        finder
            .found
            .with_context(|| format!("there is no method `{method}`; `rpc.discover` lists them"))?
            .await
    }
}

impl Visitor for Finder<'_> {
    fn call<M: Method>(&mut self) {
        let (params, target) = (self.params, self.target);
        if self.method == M::NAME {
            self.found = Some(Box::pin(async move {
                output::line(json::to_string(
                    &target.call::<M>(&json::parse(params.as_bytes())?).await?,
                ))
            }));
        }
    }

    fn subscription<S: Subscription>(&mut self) {
        let (params, target) = (self.params, self.target);
        if self.method == S::NAME {
            self.found = Some(Box::pin(async move {
                let (first, written): (S::Params, Value) = (
                    json::parse(params.as_bytes())?,
                    json::parse(params.as_bytes())?,
                );
                let from = |cursor: Option<String>| {
                    let mut later = written.clone();
                    cursor
                        .into_iter()
                        .for_each(|cursor| later["fromCursor"] = cursor.into());
                    serde_json::from_value(later).unwrap_or(first.clone())
                };
                Follower::new(target)?
                    .follow::<S>(None, from, |event| output::line(json::to_string(&event)))
                    .await
                    .map(drop)
            }));
        }
    }
}
