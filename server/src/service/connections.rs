//! Storing secrets. Nothing here reads one back.

use std::sync::Arc;

use zeroshot_protocol::api::{
    ConnectionDelete, ConnectionList, ConnectionSet, RunConnections, RunRef,
};
use zeroshot_protocol::connections::{
    ConnectionInfo, ConnectionInfos, ConnectionKind, ConnectionRef, SavedConnection, SetConnection,
};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::plan::ConnectionKey;
use zeroshot_protocol::submission::{DeclaredConnections, requirements};
use zeroshot_protocol::teams::{Deleted, OwnedBy, Owner};

use super::secrets::{self, Values};
use super::{Service, forbidden, invalid};
use crate::audit;
use crate::auth::{Authorized, Caller};
use zeroshot_store::{RunRecord, StoredConnection};

const MAX_FIELDS: usize = 64;
const MAX_BYTES: usize = 128 << 10;

impl Service {
    pub async fn set_connection(
        self: Arc<Self>,
        caller: Authorized<ConnectionSet>,
        SetConnection { key, scope, values }: SetConnection,
    ) -> Result<SavedConnection, Error> {
        check(&values)?;
        self.check_change(&caller, scope, &key).await?;
        let mut connection = StoredConnection {
            shelf: caller.shelf(scope),
            key,
            fields: values.keys().cloned().collect(),
            author: caller.holder().member().cloned(),
            sealed: Vec::new(),
        };
        connection.sealed = self.cipher.seal(&connection.purpose(), &values);
        let event = audit::change(&caller, format!("{}:{}", scope.name(), connection.key));
        self.shelves.set_connection(&connection, event).await?;
        Ok(SavedConnection {
            connection: info(connection),
        })
    }

    pub async fn list_connections(
        self: Arc<Self>,
        caller: Authorized<ConnectionList>,
        OwnedBy { scope }: OwnedBy,
    ) -> Result<ConnectionInfos, Error> {
        let stored = self
            .shelves
            .connections(&caller.shelf(scope))
            .await?
            .into_iter()
            .map(info);
        Ok(ConnectionInfos {
            connections: stored.filter(|info| info.scope == scope).collect(),
        })
    }

    pub async fn delete_connection(
        self: Arc<Self>,
        caller: Authorized<ConnectionDelete>,
        ConnectionRef { key, scope }: ConnectionRef,
    ) -> Result<Deleted, Error> {
        self.check_change(&caller, scope, &key).await?;
        let event = audit::change(&caller, format!("{}:{key}", scope.name()));
        let deleted = self
            .shelves
            .delete_connection(&caller.shelf(scope), &key, event)
            .await?;
        Ok(Deleted { deleted })
    }

    pub async fn run_connections(
        self: Arc<Self>,
        caller: Authorized<RunConnections>,
        RunRef { run_id }: RunRef,
    ) -> Result<DeclaredConnections, Error> {
        let run = self.find(&caller, &run_id).await?;
        let RunRecord {
            definition, header, ..
        } = self.store.run_record(run.number).await?;
        let plan = definition.admitted.plan();
        let connections = requirements(plan, Some(&definition.environment), header.source.as_ref());
        Ok(DeclaredConnections { connections })
    }

    /// Whoever could swap a base URL could have the key that goes with it sent anywhere.
    async fn check_change(
        &self,
        caller: &Caller,
        scope: Owner,
        key: &ConnectionKey,
    ) -> Result<(), Error> {
        let is_withheld =
            |stored: &StoredConnection| stored.key == *key && !caller.holder().may_use(stored);
        if scope == Owner::Org
            && self
                .shelves
                .connections(&caller.shelf(scope))
                .await?
                .iter()
                .any(is_withheld)
        {
            return Err(forbidden(format!(
                "the team's connection `{key}` is not granted to this key; ask an admin, or keep your own with `--scope user`"
            )));
        }
        Ok(())
    }
}

fn check(values: &Values) -> Result<(), Error> {
    let bytes: usize = values.values().map(|value| value.expose().len()).sum();
    if !(1..=MAX_FIELDS).contains(&values.len()) || bytes > MAX_BYTES {
        return Err(invalid(format!(
            "a connection has 1 to {MAX_FIELDS} fields, and 128 KiB at most"
        )));
    }
    if let Some((name, _)) = values
        .iter()
        .find(|(_, value)| value.expose().trim().is_empty())
    {
        return Err(invalid(format!(
            "{name} is empty; give it a value, or leave it out"
        )));
    }
    secrets::git::binding(values).map(drop)
}

fn info(
    StoredConnection {
        shelf, key, fields, ..
    }: StoredConnection,
) -> ConnectionInfo {
    ConnectionInfo {
        key,
        scope: shelf.owner(),
        kind: ConnectionKind::Static,
        fields,
    }
}
