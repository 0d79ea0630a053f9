//! The flags that select whose connections or profiles a command works on.

use anyhow::ensure;
use zeroshot_protocol::api::Method;
use zeroshot_protocol::teams::{OwnedBy, Owner};

use super::TargetArgs;
use crate::target::Target;

#[derive(clap::Args)]
pub struct OwnerScopeArgs {
    /// The owner: `org` for the team, or `user` for yourself. Without a target
    /// there is only `user` [default: `org` for changes, both for reading]
    #[arg(long)]
    pub scope: Option<Owner>,
    #[command(flatten)]
    pub target: TargetArgs,
}

impl OwnerScopeArgs {
    /// Returns the owner whose connections or profiles a command changes.
    pub fn owner_to_change(&self) -> Owner {
        match self.scope {
            Some(owner) => owner,
            None if self.target.name().is_some() => Owner::Org,
            None => Owner::User,
        }
    }

    pub fn resolve_target(&self) -> anyhow::Result<Target> {
        ensure!(
            self.target.name().is_some() || self.scope != Some(Owner::Org),
            "only a target has the scope `org`; name one with `--target`"
        );
        self.target.resolve()
    }

    /// Calls a listing method once for each selected owner.
    pub async fn list<M: Method<Params = OwnedBy>>(&self) -> anyhow::Result<Vec<M::Result>> {
        let target = self.resolve_target()?;
        let mut lists = Vec::new();
        for scope in Owner::search_order(self.scope) {
            lists.push(target.call::<M>(&OwnedBy { scope }).await?);
        }
        Ok(lists)
    }
}
