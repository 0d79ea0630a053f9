//! Tracks the tokens and cost that teams and users have used on each day, for their limits.

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_protocol::budget::Quota;
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;
use zeroshot_protocol::usage::{Amount, MAX_TOKEN_COUNT, Usd};

use super::columns::json_column;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;
use super::user_id::UserId;

/// What a team, and one user in it, have used on one day.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct DailyUsage {
    pub team_limit: Quota,
    pub by_team: Amount,
    pub by_key: Amount,
}

impl Store {
    pub async fn daily_usage(
        &self,
        team: &Name,
        submitter: &UserId,
        at: Timestamp,
    ) -> Result<DailyUsage, Error> {
        let query = sqlx::query(
            "SELECT daily_limit, COALESCE(submitter, '') AS submitter,
                 COALESCE(tokens, 0) AS tokens, COALESCE(cost, 0) AS cost
             FROM teams LEFT JOIN spending ON team = name AND day = $2 WHERE name = $1",
        );
        let query = query.bind(team.as_str()).bind(at.day());
        let mut day = DailyUsage::default();
        for row in query.fetch_all(&self.reader).await? {
            day.team_limit = json_column(&row, "daily_limit")?;
            day.by_team = day.by_team.plus(amount(&row)?);
            if row.try_get::<&str, _>("submitter")? == submitter.as_str() {
                day.by_key = amount(&row)?;
            }
        }
        Ok(day)
    }
}

/// Adds to what the run's team and submitter have used on the day of `at`.
pub(super) async fn charge(
    transaction: &mut AnyConnection,
    run: RunNumber,
    at: Timestamp,
    added: Amount,
) -> Result<(), Error> {
    // An agent can claim any figure, and a sum that overflowed would fail every commit.
    let sum = |column: &str| {
        let sum = format!("spending.{column} + excluded.{column}");
        format!(
            "{column} = CASE WHEN {sum} < {MAX_TOKEN_COUNT} THEN {sum} ELSE {MAX_TOKEN_COUNT} END"
        )
    };
    let sql = format!(
        "INSERT INTO spending (team, day, submitter, tokens, cost)
         SELECT team, $2, submitter, $3, $4 FROM runs WHERE number = $1
         ON CONFLICT (team, day, submitter) DO UPDATE SET {}, {}",
        sum("tokens"),
        sum("cost")
    );
    let tokens = added.tokens.min(MAX_TOKEN_COUNT).cast_signed();
    let cost = added
        .known_cost_usd
        .billionths
        .min(MAX_TOKEN_COUNT)
        .cast_signed();
    let query = sqlx::query(&sql)
        .bind(run.0)
        .bind(at.day())
        .bind(tokens)
        .bind(cost);
    Ok(query.execute(transaction).await.map(drop)?)
}

/// Reads an amount from the columns `tokens` and `cost`.
pub(super) fn amount(row: &AnyRow) -> Result<Amount, Error> {
    let count = |column| row.try_get(column).map(i64::cast_unsigned);
    Ok(Amount {
        tokens: count("tokens")?,
        known_cost_usd: Usd::of_billionths(count("cost")?),
    })
}
