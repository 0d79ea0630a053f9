//! Small graphs, each made to keep or break one rule.

mod approval;
mod data;
mod flow;
mod limits;
mod soundness;
mod submission;
mod warnings;
