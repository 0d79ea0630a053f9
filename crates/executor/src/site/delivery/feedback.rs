//! Review comments that go back to the run: each once, and only from people who may write.

use zeroshot_protocol::graph::Delivery;
use zeroshot_protocol::plan::{Binding, PullRequestFeedback};

use super::Courier;
use super::comment::MARK;
use super::pull::{Scene, Watch};
use zeroshot_forge::{Author, Comment, Forge};

const MAX_COMMENT_BYTES: usize = 8 << 10;
/// The rest go back in the next round.
const MAX_BYTES: usize = 32 << 10;

impl Watch {
    pub(super) async fn may_write(
        &mut self,
        forge: &dyn Forge,
        author: &Author,
    ) -> anyhow::Result<bool> {
        if !self.writers.contains_key(author) {
            self.writers
                .insert(author.clone(), forge.may_write(author).await?);
        }
        Ok(self.writers[author])
    }
}

impl Courier<'_> {
    /// Notes them in the scene as heard.
    pub(super) async fn new_feedback(
        &self,
        scene: &mut Scene<'_>,
        watch: &mut Watch,
    ) -> anyhow::Result<Option<String>> {
        let binding = self.site.brief.plan.nodes.get(&self.node.name);
        let is_wanted = matches!(
            binding,
            Some(Binding::GitDelivery {
                pull_request_feedback: PullRequestFeedback::Consider,
                ..
            })
        );
        if !is_wanted || !self.may_answer(Delivery::REPAIR) {
            return Ok(None);
        }
        let mut words = String::new();
        for Comment {
            id,
            author,
            place,
            body,
            ..
        } in scene.forge.feedback(scene.pull.number).await?
        {
            // What a run has posted is an agent's text, whoever's token it used.
            let is_a_persons = !author.is_bot && !body.contains(MARK);
            if !is_a_persons
                || body.trim().is_empty()
                || scene.delivery_state.handled_comments.contains(&id)
                || words.len() > MAX_BYTES
            {
                continue;
            }
            if watch.may_write(scene.forge, &author).await? {
                let place = place
                    .map(|place| format!(", on {place}"))
                    .unwrap_or_default();
                words += &format!(
                    "\n## {}{place}\n\n{}\n",
                    author.name,
                    self.site.feed.redacted(body.trim(), MAX_COMMENT_BYTES)
                );
                scene.delivery_state.handled_comments.insert(id);
            }
        }
        Ok((!words.is_empty()).then(|| {
            format!(
                "\nMaintainers have commented on {}.\n{words}",
                scene.pull.url
            )
        }))
    }
}
