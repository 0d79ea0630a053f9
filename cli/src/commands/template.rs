//! `zeroshot template`: lists and prints the built-in graphs.

use serde_json::json;
use zeroshot_engine::process::{PlanSource, Process};
use zeroshot_engine::templates::Template;

use crate::args::{DeliveryArgs, template_parser};
use crate::format;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the built-in graphs
    List,
    /// Print a built-in graph, to read it or to start your own from it
    Show {
        /// The template's name
        #[arg(value_parser = template_parser())]
        template: Template,
        /// Print the template's source, which is a short file in YAML
        #[arg(long, conflicts_with = "DeliveryArgs")]
        short: bool,
        #[command(flatten)]
        delivery: DeliveryArgs,
    },
}

impl Command {
    pub fn execute(self, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => output.show(&Template::ALL.map(|template| template.name), |_| {
                format::table(["TEMPLATE", "DOES"], Template::ALL.iter().map(row))
            }),
            Self::Show {
                template,
                short,
                delivery,
            } => {
                if short {
                    return output::print_line(template.text.trim_end());
                }
                let document = delivery.template_document(template)?;
                let process = Process::load(document, PlanSource::Placeholders, delivery.mode())?;
                output.show(&process.graph, |graph| format!("{:#}", json!(graph)))
            }
        }
    }
}

fn row(template: &Template) -> [String; 2] {
    let document = template.document();
    let description = document.value["description"].as_str().unwrap_or_default();
    [template.name.into(), description.into()]
}
