//! `zeroshot template`, and the flags that choose a template's delivery.

use anyhow::bail;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use zeroshot_engine::templates::{Delivery, Template};
use zeroshot_protocol::graph::Graph;

use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in graphs
    List,
    /// Print a built-in graph, to read or to start your own from
    Show {
        #[arg(value_parser = parser())]
        template: Template,
        #[command(flatten)]
        delivery: DeliveryArgs,
    },
}

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct DeliveryArgs {
    /// What becomes of a template's approved work [default: push for software-change]
    #[arg(long, value_name = "MODE")]
    delivery: Option<Mode>,
    /// Short for `--delivery push`: commit it to the branch zeroshot/RUN_ID
    #[arg(long)]
    push: bool,
    #[arg(long, hide = true)]
    pr: bool,
    #[arg(long, hide = true)]
    ship: bool,
}

/// The released product's other modes are read, so that their users are told what to do.
#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
enum Mode {
    None,
    Push,
    #[value(hide = true, aliases = ["merge", "comment"])]
    PullRequest,
}

pub fn parser() -> impl TypedValueParser<Value = Template> {
    PossibleValuesParser::new(Template::ALL.map(Template::name)).try_map(|name| {
        Template::ALL.into_iter().find(|template| template.name() == name).ok_or("unknown")
    })
}

impl DeliveryArgs {
    pub fn is_given(&self) -> bool {
        self.delivery.is_some() || self.push || self.pr || self.ship
    }

    pub fn graph_of(&self, template: Template) -> anyhow::Result<Graph> {
        let flagged =
            self.push.then_some(Mode::Push).or((self.pr || self.ship).then_some(Mode::PullRequest));
        let delivery = match self.delivery.or(flagged) {
            None => None,
            Some(Mode::None) => Some(Delivery::None),
            Some(Mode::Push) => Some(Delivery::Push),
            Some(Mode::PullRequest) => bail!("only `--push` and `--delivery none` are available"),
        };
        Ok(template.graph(delivery)?)
    }
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => output.show(&Template::ALL.map(Template::name), |names| names.join("\n")),
            Self::Show { template, delivery } => output
                .show(&delivery.graph_of(template)?, |graph| {
                    format!("{:#}", serde_json::json!(graph))
                }),
        }
    }
}
