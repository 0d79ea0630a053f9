//! Describes a node's MCP servers in the form that each agent CLI takes.

use serde_json::{Map, Value, json};
use zeroshot_protocol::json;
use zeroshot_protocol::mcp::McpServer;
use zeroshot_protocol::plan::{Argument, Variable};
use zeroshot_sandbox::network_variables;

use crate::event::{Event, text};
use crate::request::Request;

/// Codex gives a server only a few variables, unless it is told of more.
const SANDBOX_VARIABLES: [&str; 2] = ["ZEROSHOT_TOOLS", crate::ATTACHMENTS_VARIABLE];
/// Codex's own limit is too short for a server that is downloaded first.
const CODEX_STARTUP_SECONDS: u32 = 60;
/// Takes a directory to start in, the workspace, the variables to unset, and a command. It has no
/// `$NAME`, which a CLI would replace.
const LEAVE_WORKSPACE: &str = r#"set -e; cd "$0"; unset $2
PATH=$(printenv PATH | tr : '\n' | grep -vF "$1/" | paste -sd : -)
shift 2; exec "$@""#;

/// Returns the configuration for Claude Code or Copilot, or `None` if there are no servers. Both
/// replace `${NAME}` themselves, so no secret is on their command line.
pub fn json_config(request: &Request) -> Option<String> {
    let mut servers = Map::new();
    for (name, server) in request.mcp {
        let config = match server {
            McpServer::Program { command } => {
                let words = command_line(request, command);
                json!({"type": "stdio", "command": words[0], "args": words[1..]})
            }
            McpServer::Remote { url, bearer_token } => {
                let header = |name| ("Authorization".into(), json!(format!("Bearer ${{{name}}}")));
                let headers = Map::from_iter(bearer_token.as_ref().map(header));
                json!({"type": "http", "url": url, "headers": headers})
            }
        };
        servers.insert(name.to_string(), config);
    }
    (!servers.is_empty()).then(|| json!({"mcpServers": servers}).to_string())
}

/// Returns Codex's settings, in TOML. Its strings and lists are written as in JSON.
pub fn codex_settings(request: &Request) -> Vec<String> {
    let mut settings = Vec::new();
    for (name, server) in request.mcp {
        let keys = match server {
            McpServer::Program { command } => {
                let words = command_line(request, command);
                let variables = request.environment.keys().map(String::as_str);
                let mut variables = Vec::from_iter(variables.chain(SANDBOX_VARIABLES));
                variables.extend_from_slice(&Vec::from_iter(network_variables()));
                format!(
                    "command={},args={},env_vars={}",
                    json::to_string(&words[0]),
                    json::to_string(&&words[1..]),
                    json::to_string(&variables)
                )
            }
            McpServer::Remote { url, bearer_token } => {
                let token = bearer_token.as_ref();
                let token = token.map(|name| format!(r#",bearer_token_env_var="{name}""#));
                format!("url={}{}", json::to_string(url), token.unwrap_or_default())
            }
        };
        settings.push(format!(
            "mcp_servers.{name}={{{keys},required=true,startup_timeout_sec={CODEX_STARTUP_SECONDS}}}"
        ));
    }
    settings
}

/// A reviewer's server starts outside the work, and without the variables that lead into it. A
/// relative path, `npx` or `python -m` could otherwise run a program that the writer has changed.
fn command_line(request: &Request, command: &[Argument]) -> Vec<String> {
    let mut words = Vec::new();
    if !request.trusts_workspace {
        let [home, workspace] =
            [&request.paths.home, &request.paths.workspace].map(|path| path.display().to_string());
        let variables = request.environment.iter();
        let leading_in =
            variables.filter(|(name, value)| *name != "PATH" && value.contains(&workspace));
        let caches = request.cache_variables.iter().map(Variable::as_str);
        let unset = Vec::from_iter(leading_in.map(|(name, _)| name.as_str()).chain(caches));
        let unset = unset.join(" ");
        words.extend(
            ["/bin/sh", "-c", LEAVE_WORKSPACE, &home, &workspace, &unset].map(String::from),
        );
    }
    words.extend(command.iter().map(ToString::to_string));
    words
}

/// Returns an event for each server in a CLI's list that has not started.
pub fn failed_servers(servers: &Value) -> impl Iterator<Item = Event> {
    let servers = servers.as_array().into_iter().flatten();
    let failed =
        servers.filter(|server| server["status"] == "failed" || server["status"] == "needs-auth");
    failed.map(|server| Event::McpServerFailed {
        name: text(&server["name"]),
        cause: text(&server["error"]),
    })
}

/// Reads the error with which Codex exits if a required server has not started.
pub fn parse_codex_failure(line: &str) -> Option<Event> {
    let (_, failure) = line.split_once("required MCP servers failed to initialize: ")?;
    let (name, cause) = failure.split_once(": ")?;
    Some(Event::McpServerFailed {
        name: name.into(),
        cause: cause.into(),
    })
}
