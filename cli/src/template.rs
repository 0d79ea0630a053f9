//! `zeroshot template`, and the flags that choose a delivery.

use anyhow::{bail, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;
use zeroshot_engine::document::Document;
use zeroshot_engine::process::{Plan, Process};
use zeroshot_engine::short::Mode;
use zeroshot_engine::templates::Template;

use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in graphs
    List,
    /// Print a built-in graph, to read or to start your own from
    Show {
        #[arg(value_parser = parser())]
        template: Template,
        /// Print the short form that it is written in, as YAML
        #[arg(long, conflicts_with = "DeliveryArgs")]
        short: bool,
        #[command(flatten)]
        delivery: DeliveryArgs,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct DeliveryArgs {
    /// Replaces the `deliver` of a template or short file: none, push, pull_request, merge or comment
    #[arg(long, value_name = "MODE", value_parser = mode)]
    delivery: Option<Mode>,
    /// Short for `--delivery push`: commit it to the branch zeroshot/RUN_ID
    #[arg(long)]
    push: bool,
    /// Short for `--delivery pull_request`: also open one, and repair it until its CI is green
    #[arg(long)]
    pr: bool,
    /// Short for `--delivery merge`: also merge it
    #[arg(long)]
    ship: bool,
}

pub fn parser() -> impl TypedValueParser<Value = Template> {
    PossibleValuesParser::new(Template::ALL.map(|template| template.name))
        .try_map(|name| Template::named(&name).ok_or("unknown"))
}

fn mode(text: &str) -> anyhow::Result<Mode> {
    match serde_json::from_value(text.into()) {
        Ok(mode) => Ok(mode),
        Err(_) => bail!("it is `none`, `push`, `pull_request`, `merge` or `comment`"),
    }
}

impl DeliveryArgs {
    pub fn mode(&self) -> Option<Mode> {
        let flags = [
            (self.push, Mode::Push),
            (self.pr, Mode::PullRequest),
            (self.ship, Mode::Merge),
        ];
        self.delivery.or(flags
            .into_iter()
            .find_map(|(is_given, mode)| is_given.then_some(mode)))
    }

    pub fn document_of(&self, template: Template) -> anyhow::Result<Document> {
        ensure!(
            self.mode().is_none_or(|mode| template.can_deliver(mode)),
            "`{}` cannot deliver in that way; leave the flag out, or use `software-change`",
            template.name
        );
        Ok(template.document())
    }
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => output.show(&Template::ALL.map(|template| template.name), |_| {
                let row = |template: &Template| {
                    [
                        template.name.into(),
                        template.document().value["description"]
                            .as_str()
                            .unwrap_or_default()
                            .into(),
                    ]
                };
                output::table(["TEMPLATE", "DOES"], Template::ALL.iter().map(row))
            }),
            Self::Show {
                template,
                short: true,
                ..
            } => output::line(template.text.trim_end()),
            Self::Show {
                template, delivery, ..
            } => {
                let process = Process::load(
                    delivery.document_of(template)?,
                    Plan::Unneeded,
                    delivery.mode(),
                )?;
                output.show(&process.graph, |graph| format!("{:#}", json!(graph)))
            }
        }
    }
}
