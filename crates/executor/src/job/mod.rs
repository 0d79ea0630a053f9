//! Follows a job to its end.

mod follow;
mod limits;
mod suspects;

pub use follow::{End, FLOODED, Follower};
pub use suspects::Suspects;
