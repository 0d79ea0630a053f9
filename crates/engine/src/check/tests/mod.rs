//! Tests admission with small graphs, each of which follows or breaks one rule.

mod approval;
mod data;
mod flow;
mod limits;
mod soundness;
mod submission;
mod warnings;
