//! The hosts that trusted preparation has reached, which a team's later runs may reach by default.

use zeroshot_protocol::network::{HostPattern, MAX_HOSTS};
use zeroshot_protocol::text::Name;

use super::columns::text_column;
use super::error::Error;
use super::store::Store;

impl Store {
    pub async fn learned_hosts(&self, team: &Name, scope: &str) -> Result<Vec<HostPattern>, Error> {
        let query = sqlx::query("SELECT host FROM learned_hosts WHERE team = $1 AND scope = $2");
        let rows = query
            .bind(team.as_str())
            .bind(scope)
            .fetch_all(&self.reader);
        rows.await?
            .iter()
            .map(|row| text_column(row, "host"))
            .collect()
    }

    /// Adds a host to a scope, unless the scope has it or is full.
    pub async fn learn_host(
        &self,
        team: &Name,
        scope: &str,
        host: &HostPattern,
    ) -> Result<(), Error> {
        let sql = format!(
            "INSERT INTO learned_hosts (team, scope, host) SELECT $1, $2, $3
             WHERE (SELECT COUNT(*) FROM learned_hosts WHERE team = $1 AND scope = $2) < {MAX_HOSTS}
             ON CONFLICT DO NOTHING"
        );
        let query = sqlx::query(&sql).bind(team.as_str()).bind(scope);
        query.bind(host.as_str()).execute(&self.writer).await?;
        Ok(())
    }
}
