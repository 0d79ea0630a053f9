//! Reports what runs have cost.

use std::sync::Arc;
use std::time::Duration;

use zeroshot_agents::LIST_PRICES_DATE;
use zeroshot_protocol::api::SpendGet;
use zeroshot_protocol::error::Error;
use zeroshot_protocol::spend::{SpendGrouping, SpendParams, SpendReport};
use zeroshot_protocol::time::Timestamp;
use zeroshot_store::SpendQuery;

use super::errors::invalid;
use super::state::Service;
use crate::auth::Authorized;

/// A report includes its last day, so this makes 30 days.
const DEFAULT_DAYS_BACK: Duration = Duration::from_secs(29 * 24 * 3600);

impl Service {
    pub async fn spend(
        self: Arc<Self>,
        caller: Authorized<SpendGet>,
        params: SpendParams,
    ) -> Result<SpendReport, Error> {
        let SpendParams {
            by,
            since,
            until,
            team,
        } = params;
        let until = until.unwrap_or_else(Timestamp::now);
        let since = since
            .unwrap_or(until.minus(DEFAULT_DAYS_BACK))
            .max(Timestamp(0));
        if since.day() > until.day() {
            return Err(invalid(
                "the report would begin after its end; check `since` and `until`",
            ));
        }
        let query = SpendQuery {
            by,
            days: since.day()..=until.day(),
            team: self.team_to_read(&caller, team.as_ref()).await?,
            user: caller.grants().is_restricted().then(|| caller.user()),
        };
        let (mut rows, total) = self.store.spend(&query).await?;
        rows.sort_by(|one, other| one.name.cmp(&other.name));
        if by != SpendGrouping::Day {
            rows.sort_by(|one, other| {
                other
                    .spend
                    .known_cost_usd
                    .total_cmp(&one.spend.known_cost_usd)
            });
        }
        Ok(SpendReport {
            by,
            first_day: since.date(),
            last_day: until.date(),
            rows,
            total,
            list_prices_date: LIST_PRICES_DATE.into(),
        })
    }
}
