//! The flags that say whose connections or profiles are meant.

use zeroshot_protocol::api::Method;
use zeroshot_protocol::teams::{OwnedBy, Owner};

use crate::targets::{Target, TargetArg};

#[derive(clap::Args)]
pub struct OwnerScope {
    /// `org` for the team's, or `user` for those of your key's name [default: org to change, both to read; locally there is only user]
    #[arg(long)]
    pub scope: Option<Owner>,
    #[command(flatten)]
    pub target: TargetArg,
}

impl OwnerScope {
    /// The one to change.
    pub fn scope(&self) -> Owner {
        self.scope.unwrap_or(if self.target.name().is_some() {
            Owner::Org
        } else {
            Owner::User
        })
    }

    pub fn resolve(&self) -> anyhow::Result<Target> {
        anyhow::ensure!(
            self.target.name().is_some() || self.scope != Some(Owner::Org),
            "only a target has the scope `org`; name one with `--target`"
        );
        self.target.resolve()
    }

    /// One answer for each scope to read.
    pub async fn list<M: Method<Params = OwnedBy>>(&self) -> anyhow::Result<Vec<M::Result>> {
        let (target, mut lists) = (self.resolve()?, Vec::new());
        for scope in Owner::among(self.scope) {
            lists.push(target.call::<M>(&OwnedBy { scope }).await?);
        }
        Ok(lists)
    }
}
