//! The inputs from which an adapter builds a command, and the URLs of each provider's APIs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use url::Url;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::mcp::McpServers;
use zeroshot_protocol::plan::Variable;
use zeroshot_protocol::plan::{Choice, GATEWAY_API, Provider};
use zeroshot_protocol::usage::Usd;
use zeroshot_sandbox::JobPaths;
use zeroshot_sandbox::job::CommandSpec;

use crate::endpoint::{REGION_VARIABLE, default_url};

/// A request for one turn of an agent.
pub struct Request<'a> {
    pub choice: &'a Choice,
    pub prompt: String,
    pub answer_type: &'a Type,
    pub side_answer: crate::SideAnswer,
    /// The conversation to resume, or `None` to start a new one.
    pub conversation_id: Option<&'a str>,
    /// Whether to load the workspace's instruction files, settings and hooks. A reviewer must not
    /// load them, because the writer could have planted them.
    pub trusts_workspace: bool,
    /// Whether a limit on tokens or cost rests on the CLI's own reports, so that it must report
    /// every call when it is made.
    pub has_usage_limit: bool,
    /// The rest of the run's cost limit. A CLI that reports its cost only at the end of a turn must
    /// enforce this itself.
    pub max_cost: Option<Usd>,
    /// Whether the agent may use the tools with which its provider reaches the web.
    pub has_web_tools: bool,
    pub mcp: &'a McpServers,
    /// The node's variables and declared secrets.
    pub environment: BTreeMap<String, String>,
    /// Further variables that the job gets, which name directories in the workspace.
    pub cache_variables: &'a BTreeSet<Variable>,
    pub paths: JobPaths,
}

impl Request<'_> {
    pub(crate) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(|value| value.trim())
    }

    pub(crate) fn set_variable(&mut self, name: &str, value: impl Into<String>) {
        self.environment.insert(name.into(), value.into());
    }

    /// Returns true if the CLI signs in with the user's own login, and so needs the user's state
    /// directory.
    pub(crate) fn uses_user_login(&self) -> bool {
        let credentials = self.choice.provider.credential_variables();
        self.paths.uses_users_home && credentials.iter().all(|name| self.variable(name).is_none())
    }

    /// Sets `variable`, which names the CLI's state directory, to a directory in the conversation's
    /// home. It is left alone if the CLI uses the user's login.
    pub(crate) fn set_state_directory(&mut self, variable: &str, subdirectory: &str) {
        if !self.uses_user_login() {
            let directory = self.paths.home.join(subdirectory);
            self.set_variable(variable, directory.display().to_string());
        }
    }

    pub(crate) fn api_key_variable(&self) -> &'static str {
        let variables = self.choice.provider.variables();
        variables.first().copied().unwrap_or_default()
    }

    pub(crate) fn api_key(&self) -> String {
        let key = self.variable(self.api_key_variable());
        key.unwrap_or_default().into()
    }

    /// Returns the base URL that was configured for the provider, if any.
    pub(crate) fn base_url(&self) -> Option<&str> {
        let url = self.variable(self.choice.provider.base_url()?)?;
        Some(url.trim_end_matches('/')).filter(|url| !url.is_empty())
    }

    /// Returns the name of the API that was configured for a gateway, if any.
    pub(crate) fn gateway_api(&self) -> Option<&str> {
        self.variable(GATEWAY_API)
            .filter(|_| self.choice.provider == Provider::Gateway)
    }

    /// Returns the URL to which a client of Anthropic's API appends `/v1/messages`.
    pub(crate) fn anthropic_url(&self) -> String {
        match self.choice.provider {
            Provider::Foundry => self.root_url() + "/anthropic",
            _ => self.root_url(),
        }
    }

    /// Returns the URL to which a client of OpenAI's API appends `/responses` or
    /// `/chat/completions`.
    pub(crate) fn openai_url(&self) -> String {
        let url_with_path = self
            .base_url()
            .filter(|url| Url::parse(url).is_ok_and(|url| url.path() != "/"));
        match (self.choice.provider, url_with_path) {
            (Provider::Gateway | Provider::Openai, Some(url)) => url.into(),
            (Provider::Bedrock | Provider::Foundry, _) => self.root_url() + "/openai/v1",
            _ => self.root_url() + "/v1",
        }
    }

    /// Returns the provider's URL without the path of either API, so that one configured URL works
    /// for every harness.
    fn root_url(&self) -> String {
        let region = self.variable(REGION_VARIABLE).unwrap_or_default();
        let default = default_url(self.choice.provider, region).unwrap_or_default();
        let url = self.base_url().unwrap_or(&default).trim_end_matches("/v1");
        match self.choice.provider {
            Provider::Bedrock | Provider::Foundry => url
                .trim_end_matches("/openai")
                .trim_end_matches("/anthropic")
                .into(),
            _ => url.into(),
        }
    }

    /// Returns a command prefix that copies the job's input file to `destination`, makes it
    /// executable, and then runs the arguments that follow.
    pub(crate) fn install_input_file_args(&self, destination: &Path) -> Vec<String> {
        let script =
            r#"mkdir -p "${2%/*}" && cat "$1" > "$2" && chmod 700 "$2" && shift 2 && exec "$@""#;
        let source = self.paths.input_file.display().to_string();
        let destination = destination.display().to_string();
        let args = ["/bin/sh", "-c", script, "sh", &source, &destination];
        args.map(String::from).into()
    }

    /// Returns the finished command, which gets the prompt on stdin.
    pub(crate) fn into_command(mut self, args: Vec<String>, input_file: String) -> CommandSpec {
        if self.choice.provider == Provider::Bedrock {
            // Without this, the AWS SDK looks for the machine's credentials if the key is refused.
            self.set_variable("AWS_EC2_METADATA_DISABLED", "true");
        }
        CommandSpec {
            command: args,
            environment: self.environment,
            stdin: self.prompt,
            input_file,
            ..CommandSpec::default()
        }
    }
}

/// Splits a command line at white space. Quotes have no special meaning.
pub fn split_args(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}
