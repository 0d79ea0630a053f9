//! Sets, lists and deletes stored connections. No method returns their values.

use std::sync::Arc;

use zeroshot_protocol::api::{
    ConnectionDelete, ConnectionList, ConnectionSet, RunConnections, RunRef,
};
use zeroshot_protocol::connections::{
    ConnectionInfo, ConnectionInfos, ConnectionKind, ConnectionRef, SavedConnection, SetConnection,
};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::submission::{DeclaredConnections, requirements};
use zeroshot_protocol::teams::{Deleted, OwnedBy};
use zeroshot_store::{RunRecord, StoredConnection};

use super::errors::invalid;
use super::git_connections::{self, Values};
use super::state::Service;
use crate::audit;
use crate::auth::Authorized;

const MAX_FIELDS: usize = 64;
const MAX_BYTES: usize = 128 << 10;

impl Service {
    pub async fn set_connection(
        self: Arc<Self>,
        caller: Authorized<ConnectionSet>,
        SetConnection { key, scope, values }: SetConnection,
    ) -> Result<SavedConnection, Error> {
        check_values(&values)?;
        self.check_caller_may_change_connection(&caller, scope, &key)
            .await?;
        let mut connection = StoredConnection {
            owner_scope: caller.owner_scope(scope),
            key,
            fields: values.keys().cloned().collect(),
            author: caller.access_level().member().cloned(),
            ciphertext: Vec::new(),
        };
        connection.ciphertext = self.cipher.encrypt(&connection.purpose(), &values);
        let event = audit::change(&caller, format!("{}:{}", scope.name(), connection.key));
        self.config_store.set_connection(&connection, event).await?;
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
            .config_store
            .connections(&caller.owner_scope(scope))
            .await?;
        let mut connections: Vec<_> = stored.into_iter().map(info).collect();
        connections.retain(|connection| connection.scope == scope);
        Ok(ConnectionInfos { connections })
    }

    pub async fn delete_connection(
        self: Arc<Self>,
        caller: Authorized<ConnectionDelete>,
        ConnectionRef { key, scope }: ConnectionRef,
    ) -> Result<Deleted, Error> {
        self.check_caller_may_change_connection(&caller, scope, &key)
            .await?;
        let event = audit::change(&caller, format!("{}:{key}", scope.name()));
        let deleted = self
            .config_store
            .delete_connection(&caller.owner_scope(scope), &key, event)
            .await?;
        Ok(Deleted { deleted })
    }

    pub async fn run_connections(
        self: Arc<Self>,
        caller: Authorized<RunConnections>,
        RunRef { run_id }: RunRef,
    ) -> Result<DeclaredConnections, Error> {
        let run = self.find_run(&caller, &run_id).await?;
        let RunRecord {
            definition, header, ..
        } = self.load_for_successor(run.number).await?;
        let plan = definition.admitted.plan();
        let connections = requirements(plan, Some(&definition.environment), header.source.as_ref());
        let sent = definition.sent_connections(header.source.as_ref());
        Ok(DeclaredConnections { connections, sent })
    }
}

fn check_values(values: &Values) -> Result<(), Error> {
    let bytes: usize = values.values().map(|value| value.expose().len()).sum();
    if !(1..=MAX_FIELDS).contains(&values.len()) || bytes > MAX_BYTES {
        return Err(invalid(format!(
            "a connection must have 1 to {MAX_FIELDS} fields, of at most 128 KiB in all"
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
    git_connections::check(values)
}

fn info(stored: StoredConnection) -> ConnectionInfo {
    ConnectionInfo {
        key: stored.key,
        scope: stored.owner_scope.owner(),
        kind: ConnectionKind::Static,
        fields: stored.fields,
    }
}
