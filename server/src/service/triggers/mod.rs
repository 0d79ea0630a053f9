//! Triggers, which start runs while nobody is typing.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `manage` | The API's methods |
//! | `firing` | Builds a trigger's run, and records what came of a firing |
//! | `schedule` | Fires a schedule's ticks |
//! | `poll` | Finds the labels, mentions and answers on a forge |
//! | `respond` | Decides what one of those does: start a run, continue one, wait or nothing |
//! | `issue_text` | Reads an issue as it was when it was labelled or mentioned |
//! | `status_comment` | Reports a run's progress on its issue |
//! | `webhook` | Lets a forge ask for a poll |
//! | `forge_clients` | Keeps the connections to forges between polls |

mod firing;
mod forge_clients;
mod issue_text;
mod manage;
mod poll;
mod respond;
mod schedule;
mod status_comment;
mod webhook;

pub use self::forge_clients::ForgeClients;
pub use self::webhook::WebhookSignature;
