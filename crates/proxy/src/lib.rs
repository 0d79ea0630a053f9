//! The proxies through which containers, and the server itself, reach the network.
//!
//! This crate speaks HTTP and enforces rules. Its callers decide what the rules are.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `job_proxy` | Serves one container's socket, and passes each request to one of the next two |
//! | `model` | Adds the real key to a model call, and reads the usage from its response |
//! | `egress` | Connects a client to the hosts that it may reach |
//! | `server_proxy` | Keeps the server's own Git commands and forge calls off private networks |
//! | `webhook_client` | Posts the server's notifications, under the same rules |
//! | `operator_client` | Calls identity providers and trace collectors |
//! | `dialer` | Opens every outgoing connection, to an address that `address` has checked |

mod address;
mod authorities;
mod dialer;
mod egress;
mod http;
mod http_client;
mod job_proxy;
pub mod model;
mod operator_client;
mod server_proxy;
mod webhook_client;

pub use authorities::container_authorities;
pub use dialer::{AddressScope, DialError, Dialer};
pub use egress::{EgressRules, Refusal};
pub use job_proxy::JobProxy;
pub use operator_client::OperatorClient;
pub use server_proxy::{PrivateHosts, ServerProxy};
pub use webhook_client::{WebhookClient, WebhookReply};
