//! The flags that say where a run's commits go, and what they say.

use zeroshot_protocol::delivery::DeliveryOptions;
use zeroshot_protocol::head_branch::HeadBranch;

#[derive(clap::Args)]
pub struct CommitArgs {
    /// The branch to push to, where {id} and {title} are filled in
    #[arg(long, value_name = "NAME")]
    head_branch: Option<HeadBranch>,
    /// Add a `Signed-off-by` trailer to each commit
    #[arg(long)]
    signoff: bool,
}

impl CommitArgs {
    pub fn options(&self) -> DeliveryOptions {
        DeliveryOptions {
            head_branch: self.head_branch.clone(),
            signoff: self.signoff,
        }
    }
}
