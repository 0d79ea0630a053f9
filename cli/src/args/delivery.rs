//! The flags that choose how a run delivers its change.

use anyhow::{anyhow, ensure};
use zeroshot_engine::document::Document;
use zeroshot_engine::short::DeliveryMode;
use zeroshot_engine::templates::Template;

use super::parse_variant;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct DeliveryArgs {
    /// Replace the `deliver` step of a template or short file: none, push, pull_request, merge or
    /// comment
    #[arg(long, value_name = "MODE", value_parser = parse_mode)]
    delivery: Option<DeliveryMode>,
    /// Short for `--delivery push`: push the change to the branch zeroshot/RUN_ID
    #[arg(long)]
    push: bool,
    /// Short for `--delivery pull_request`: also open a pull request, and repair it until its CI is
    /// green
    #[arg(long)]
    pr: bool,
    /// Short for `--delivery merge`: also merge the pull request
    #[arg(long)]
    ship: bool,
}

fn parse_mode(text: &str) -> anyhow::Result<DeliveryMode> {
    parse_variant(text)
        .map_err(|_| anyhow!("expected `none`, `push`, `pull_request`, `merge` or `comment`"))
}

impl DeliveryArgs {
    /// Returns the chosen delivery, or `None` to keep the graph's own.
    pub fn mode(&self) -> Option<DeliveryMode> {
        self.delivery
            .or(self.push.then_some(DeliveryMode::Push))
            .or(self.pr.then_some(DeliveryMode::PullRequest))
            .or(self.ship.then_some(DeliveryMode::Merge))
    }

    /// Returns the template's document, after checking that it supports the chosen delivery.
    pub fn template_document(&self, template: Template) -> anyhow::Result<Document> {
        ensure!(
            self.mode().is_none_or(|mode| template.can_deliver(mode)),
            "`{}` cannot deliver in that way; leave the flag out, or use `software-change`",
            template.name
        );
        Ok(template.document())
    }
}
