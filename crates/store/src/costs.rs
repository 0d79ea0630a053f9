//! Sums up what runs have cost, by day, team, user, repository and model.
//!
//! The sums are floating-point numbers, which cannot overflow whatever an agent claims. They hold
//! whole tokens and billionths of a dollar, and so are exact up to nine million dollars.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use zeroshot_ledger::CostChange;
use zeroshot_protocol::spend::{Spend, SpendGrouping, SpendRow};
use zeroshot_protocol::text::Name;
use zeroshot_protocol::time::Timestamp;

use super::columns::text_column;
use super::error::Error;
use super::run_number::RunNumber;
use super::store::Store;
use super::user_id::UserId;

pub struct SpendQuery<'a> {
    pub by: SpendGrouping,
    pub days: RangeInclusive<i64>,
    pub team: Option<&'a Name>,
    pub user: Option<&'a UserId>,
}

#[derive(Default, Clone, Copy)]
struct Sums {
    tokens: f64,
    cost: f64,
    unpriced_tokens: f64,
}

impl Store {
    /// Returns the rows of a report in no order, and their total.
    pub async fn spend(&self, query: &SpendQuery<'_>) -> Result<(Vec<SpendRow>, Spend), Error> {
        let columns = match query.by {
            SpendGrouping::Team => "team",
            SpendGrouping::User => "team, submitter",
            SpendGrouping::Repository => "repository",
            SpendGrouping::Model => "model",
            SpendGrouping::Day => "day",
        };
        let sql = format!(
            "SELECT {columns}, SUM(tokens) AS tokens, SUM(cost) AS cost,
                 SUM(unpriced_tokens) AS unpriced_tokens
             FROM costs WHERE day BETWEEN $1 AND $2 AND ($3 = '' OR team = $3) AND ($4 = '' OR submitter = $4)
             GROUP BY {columns}"
        );
        let found = sqlx::query(&sql)
            .bind(query.days.start())
            .bind(query.days.end())
            .bind(query.team.map_or("", Name::as_str))
            .bind(query.user.map_or("", UserId::as_str))
            .fetch_all(&self.reader)
            .await?;
        let removed = self.removed_users().await?;
        let mut total = Sums::default();
        let mut rows = Vec::new();
        for row in &found {
            let sums = Sums::from_row(row)?;
            total = total.plus(sums);
            let (name, user) = match query.by {
                SpendGrouping::User => {
                    let user: UserId = text_column(row, "submitter")?;
                    (
                        user.name().to_string(),
                        Some((text_column(row, "team")?, user)),
                    )
                }
                SpendGrouping::Day => (Timestamp::of_day(row.try_get("day")?).date(), None),
                _ => (row.try_get(columns)?, None),
            };
            rows.push(SpendRow {
                name,
                is_removed: user.as_ref().is_some_and(|user| removed.contains(user)),
                team: user.map(|(team, _)| team),
                spend: sums.into(),
            });
        }
        Ok((rows, total.into()))
    }

    async fn removed_users(&self) -> Result<HashSet<(Name, UserId)>, Error> {
        let query = sqlx::query("SELECT team, id FROM users WHERE removed_at IS NOT NULL");
        let rows = query.fetch_all(&self.reader).await?;
        rows.iter()
            .map(|row| Ok((text_column(row, "team")?, text_column(row, "id")?)))
            .collect()
    }
}

impl Sums {
    /// A model's sum can be negative, if an agent has named another model and then corrected its cost.
    fn from_row(row: &AnyRow) -> Result<Self, Error> {
        let sum = |column| row.try_get(column).map(|sum: f64| sum.max(0.0));
        Ok(Self {
            tokens: sum("tokens")?,
            cost: sum("cost")?,
            unpriced_tokens: sum("unpriced_tokens")?,
        })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            tokens: self.tokens + other.tokens,
            cost: self.cost + other.cost,
            unpriced_tokens: self.unpriced_tokens + other.unpriced_tokens,
        }
    }
}

impl From<Sums> for Spend {
    fn from(sums: Sums) -> Self {
        let known_cost_usd = sums.cost / 1e9;
        Self {
            tokens: sums.tokens as u64,
            cost_usd: (sums.unpriced_tokens == 0.0).then_some(known_cost_usd),
            known_cost_usd,
            unpriced_tokens: sums.unpriced_tokens as u64,
        }
    }
}

pub(super) async fn add(
    transaction: &mut AnyConnection,
    run: RunNumber,
    tokens: u64,
    change: &CostChange,
) -> Result<(), Error> {
    sqlx::query(
        "INSERT INTO costs (day, team, submitter, repository, model, tokens, cost, unpriced_tokens)
         SELECT $2, team, submitter, repository, $3, $4, $5, $6 FROM runs WHERE number = $1
         ON CONFLICT (day, team, submitter, repository, model) DO UPDATE SET tokens = costs.tokens + $4,
             cost = costs.cost + $5, unpriced_tokens = costs.unpriced_tokens + $6",
    )
    .bind(run.0)
    .bind(change.began_at.day())
    .bind(change.model.as_str())
    .bind(tokens as f64)
    .bind(change.billionths as f64)
    .bind(change.unpriced_tokens as f64)
    .execute(transaction)
    .await?;
    Ok(())
}
