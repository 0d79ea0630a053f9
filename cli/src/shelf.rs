//! The flags that say whose connections or profiles are meant.

use zeroshot_protocol::api::Method;
use zeroshot_protocol::teams::{OwnedBy, Owner};

use crate::targets::TargetArg;

#[derive(clap::Args)]
pub struct Shelf {
    /// `org` for the team's, or `user` for those of your key's name [default: org to change, both to read]
    #[arg(long)]
    pub scope: Option<Owner>,
    #[command(flatten)]
    pub target: TargetArg,
}

impl Shelf {
    /// The one to change.
    pub fn scope(&self) -> Owner {
        self.scope.unwrap_or(Owner::Org)
    }

    /// One answer for each scope to read.
    pub async fn list<M: Method<Params = OwnedBy>>(&self) -> anyhow::Result<Vec<M::Result>> {
        let (target, mut lists) = (self.target.resolve()?, Vec::new());
        for scope in Owner::among(self.scope) {
            lists.push(target.call::<M>(&OwnedBy { scope }).await?);
        }
        Ok(lists)
    }
}
