//! What an adapter is asked for, and where each provider's APIs are.

use std::collections::BTreeMap;
use std::path::Path;

use zeroshot_protocol::graph::Type;
use zeroshot_protocol::plan::{Choice, GATEWAY_API, Provider};
use zeroshot_protocol::usage::Usd;

use zeroshot_sandbox::JobPaths;
use zeroshot_sandbox::job::CommandSpec;

pub struct Request<'a> {
    pub choice: &'a Choice,
    pub prompt: String,
    pub answer: &'a Type,
    pub resume: Option<&'a str>,
    /// Whether to load the workspace's instruction files, settings and hooks. A reviewer must not:
    /// the writer could have planted them.
    pub trusts_workspace: bool,
    /// Whether tokens or cost are limited, so that every call must be counted when it is made.
    pub is_limited: bool,
    /// What is left under the run's limit, for a CLI that tells its cost only at its end.
    pub max_cost: Option<Usd>,
    /// The node's variables and declared secrets.
    pub environment: BTreeMap<String, String>,
    pub view: JobPaths,
}

impl Request<'_> {
    pub(super) fn variable(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(|value| value.trim())
    }

    pub(super) fn set(&mut self, name: &str, value: impl Into<String>) {
        self.environment.insert(name.into(), value.into());
    }

    /// Whether the agent CLI signs in as the user has set it up, and so needs their state folder.
    pub(super) fn uses_own_login(&self) -> bool {
        self.view.uses_users_home
            && self
                .choice
                .provider
                .credential_variables()
                .iter()
                .all(|name| self.variable(name).is_none())
    }

    /// Points the variable that names the CLI's state folder into the conversation's own.
    pub(super) fn keep_state(&mut self, variable: &str, folder: &str) {
        if !self.uses_own_login() {
            self.set(variable, self.view.home.join(folder).display().to_string());
        }
    }

    pub(super) fn key_variable(&self) -> &'static str {
        self.choice
            .provider
            .variables()
            .first()
            .copied()
            .unwrap_or_default()
    }

    pub(super) fn key(&self) -> String {
        self.variable(self.key_variable())
            .unwrap_or_default()
            .into()
    }

    /// The address that was given for the provider, if one was.
    pub(super) fn base_url(&self) -> Option<&str> {
        let url = self.variable(self.choice.provider.base_url()?)?;
        Some(url.trim_end_matches('/')).filter(|url| !url.is_empty())
    }

    /// The API that a gateway is said to speak.
    pub(super) fn gateway_api(&self) -> Option<&str> {
        self.variable(GATEWAY_API)
            .filter(|_| self.choice.provider == Provider::Gateway)
    }

    /// What comes before `/v1/messages`.
    pub(super) fn anthropic_url(&self) -> String {
        self.root()
            + if self.choice.provider == Provider::Foundry {
                "/anthropic"
            } else {
                ""
            }
    }

    /// What comes before `/responses` and `/chat/completions`.
    pub(super) fn openai_url(&self) -> String {
        let has_path = |url: &&str| url::Url::parse(url).is_ok_and(|url| url.path() != "/");
        match (self.choice.provider, self.base_url().filter(has_path)) {
            (Provider::Gateway | Provider::Openai, Some(whole)) => whole.into(),
            (Provider::Bedrock | Provider::Foundry, _) => self.root() + "/openai/v1",
            _ => self.root() + "/v1",
        }
    }

    /// Without the path of either API, so that one address serves every harness.
    fn root(&self) -> String {
        let region = self.variable("AWS_REGION").unwrap_or_default();
        match (
            self.choice.provider,
            self.base_url().map(|url| url.trim_end_matches("/v1")),
        ) {
            (Provider::Bedrock | Provider::Foundry, Some(url)) => url
                .trim_end_matches("/openai")
                .trim_end_matches("/anthropic")
                .into(),
            (_, Some(url)) => url.into(),
            (Provider::Anthropic, _) => "https://api.anthropic.com".into(),
            (Provider::Openai, _) => "https://api.openai.com".into(),
            (Provider::Openrouter, _) => "https://openrouter.ai/api".into(),
            (Provider::Bedrock, _) => format!("https://bedrock-runtime.{region}.amazonaws.com"),
            (Provider::Foundry | Provider::Gateway | Provider::Github | Provider::None, _) => {
                String::new()
            }
        }
    }

    /// The start of a command that first copies the attachment to `file`, and makes it executable.
    pub(super) fn after_installing(&self, file: &Path) -> Vec<String> {
        let script =
            r#"mkdir -p "${2%/*}" && cat "$1" > "$2" && chmod 700 "$2" && shift 2 && exec "$@""#;
        let paths = [&self.view.attachment, file].map(|path| path.display().to_string());
        ["/bin/sh", "-c", script, "sh"]
            .map(String::from)
            .into_iter()
            .chain(paths)
            .collect()
    }

    /// With the prompt on stdin.
    pub(super) fn into_launch(mut self, command: Vec<String>, attachment: String) -> CommandSpec {
        if self.choice.provider == Provider::Bedrock {
            // Or a refused key would have the SDK look for the machine's own credentials.
            self.set("AWS_EC2_METADATA_DISABLED", "true");
        }
        CommandSpec {
            command,
            environment: self.environment,
            stdin: self.prompt,
            attachment,
        }
    }
}

pub fn words(line: &str) -> Vec<String> {
    line.split_whitespace().map(str::to_owned).collect()
}
