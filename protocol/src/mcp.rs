//! The MCP servers that give an agent further tools.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::command::Argument;
use crate::graph::NonEmpty;
use crate::secrets::Variable;
use crate::text::checked_text;

checked_text!(
    /// The name of an MCP server. It becomes a part of the names of the server's tools.
    McpName,
    "a name of 1 to 32 letters, digits, `_` and `-`",
    |text| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        (1..=32).contains(&text.len()) && text.bytes().all(is_allowed)
    }
);

checked_text!(
    /// The address of an MCP server that speaks streamable HTTP.
    McpUrl,
    "an HTTP or HTTPS URL with no login",
    |text| {
        Url::parse(text).is_ok_and(|url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().is_none()
        })
    }
);

pub type McpServers = BTreeMap<McpName, McpServer>;

/// An MCP server: a program that the agent starts, or a URL.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, try_from = "McpServerKeys")]
pub enum McpServer {
    Program {
        command: NonEmpty<Argument>,
    },
    Remote {
        url: McpUrl,
        #[serde(rename = "bearerToken", skip_serializing_if = "Option::is_none")]
        bearer_token: Option<Variable>,
    },
}

/// An MCP server has either a `command` or a `url`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct McpServerKeys {
    /// A program and its arguments. It speaks MCP on stdin and stdout, and gets the node's
    /// variables.
    command: Option<NonEmpty<Argument>>,
    url: Option<McpUrl>,
    /// The name of the node's secret variable that holds the token for `url`.
    bearer_token: Option<Variable>,
}

impl TryFrom<McpServerKeys> for McpServer {
    type Error = &'static str;

    fn try_from(keys: McpServerKeys) -> Result<Self, Self::Error> {
        match (keys.command, keys.url, keys.bearer_token) {
            (Some(command), None, None) => Ok(Self::Program { command }),
            (None, Some(url), bearer_token) => Ok(Self::Remote { url, bearer_token }),
            _ => {
                Err("an MCP server has either a `command`, or a `url` and perhaps a `bearerToken`")
            }
        }
    }
}

impl McpServer {
    pub fn bearer_token(&self) -> Option<&Variable> {
        match self {
            Self::Program { .. } => None,
            Self::Remote { bearer_token, .. } => bearer_token.as_ref(),
        }
    }
}
