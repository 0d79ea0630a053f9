//! Shows operators the target's servers. Each server keeps a report on itself in the database.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use zeroshot_protocol::api::{EmptyParams, ServerList};
use zeroshot_protocol::error::Error;
use zeroshot_protocol::servers::{ServerReport, Servers};

use super::state::Service;
use super::teams::require_operator;
use crate::auth::Authorized;

const REPORT_INTERVAL: Duration = Duration::from_secs(10);

impl Service {
    pub async fn list_servers(
        self: Arc<Self>,
        caller: Authorized<ServerList>,
        _: EmptyParams,
    ) -> Result<Servers, Error> {
        require_operator(&caller, "list the servers")?;
        Ok(Servers {
            servers: self.store.servers().await?,
            database_bytes: self.store.database_bytes().await?,
        })
    }

    /// Keeps this server's report stored, with its current disk use.
    pub async fn report_periodically(
        self: Arc<Self>,
        id: String,
        mut report: ServerReport,
    ) -> Infallible {
        loop {
            let disk = self.machine.disk_space();
            report.disk_bytes = disk.total_bytes;
            report.free_disk_bytes = disk.free_bytes;
            if let Err(error) = self.store.save_server_report(&id, &report).await {
                tracing::debug!("cannot store the server's report: {error}");
            }
            tokio::time::sleep(REPORT_INTERVAL).await;
        }
    }
}
