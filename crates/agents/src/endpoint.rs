//! Where an agent's model is, and the variables through which the agent learns that.

use serde::Deserialize;
use url::Url;
use zeroshot_protocol::environment::Environment;
use zeroshot_protocol::plan::{Choice, ConnectionKey, Provider, Variable};
use zeroshot_protocol::submission::ConnectionValues;

use crate::adapter::Adapter;

/// Claude Code adds the headers in this variable to each call, one on each line.
pub const CUSTOM_HEADERS_VARIABLE: &str = "ANTHROPIC_CUSTOM_HEADERS";
pub const REGION_VARIABLE: &str = "AWS_REGION";
/// Without this, Copilot CLI would show GitHub its placeholder, and be refused.
const COPILOT_ACCOUNT_URL: &str = "COPILOT_DEBUG_GITHUB_API_URL";

/// What the model proxy needs in order to stand between an agent and its provider.
pub struct ModelEndpoint {
    pub url: Url,
    pub url_source: UrlSource,
    /// The variable that gives the agent its base URL.
    pub url_variable: String,
    /// A variable that points the agent's questions about its account at that URL too.
    pub account_url_variable: Option<&'static str>,
    /// The names and values in `CUSTOM_HEADERS_VARIABLE`.
    pub custom_headers: Vec<(String, String)>,
    /// The agent's keys and tokens, each with the connection that holds it. There is at least one.
    pub keys: Vec<(ConnectionKey, String)>,
}

#[derive(Debug, PartialEq)]
pub enum UrlSource {
    /// It is the provider's own URL.
    Provider,
    /// The operator has declared it with an adapter.
    Operator,
    Connection(ConnectionKey),
    /// It is among the environment's `variables`.
    Variables,
}

/// The provider of an operator's adapter. Its API must be Anthropic's or OpenAI's.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DeclaredProvider {
    pub url: String,
    pub url_variable: Variable,
    pub key_variable: Variable,
}

impl ModelEndpoint {
    /// Returns `None` if only the agent knows where its model is. The error completes a sentence
    /// that begins with "node `NAME`".
    ///
    /// `environment` must be the submitted one. A devcontainer's variables come from the repository,
    /// which must not choose where a key is sent.
    pub fn find(
        adapter: Adapter,
        choice: &Choice,
        secrets: &ConnectionValues,
        environment: &Environment,
    ) -> Result<Option<Self>, String> {
        let secret = |wanted: &str| {
            let key = choice.connections.key_of(&[wanted])?;
            let value = secrets.get(&key)?.get(wanted)?.expose().trim();
            (!value.is_empty()).then(|| (key, value.to_owned()))
        };
        let provider = choice.provider;
        let (url_variable, key_variables, default) = match adapter.declared_provider(provider) {
            Some(declared) => (
                declared.url_variable.as_str(),
                vec![declared.key_variable.as_str()],
                Some((UrlSource::Operator, declared.url.clone())),
            ),
            None => {
                let Some(url_variable) = provider.base_url() else {
                    return Ok(None);
                };
                let (_, region) = secret(REGION_VARIABLE).unzip();
                let url = default_url(provider, &region.unwrap_or_default());
                let default = url.map(|url| (UrlSource::Provider, url));
                (url_variable, provider.key_variables().to_vec(), default)
            }
        };
        let in_connection =
            secret(url_variable).map(|(key, url)| (UrlSource::Connection(key), url));
        let in_variables = environment.variables.get(url_variable);
        let in_variables = in_variables.map(|url| (UrlSource::Variables, url.to_string()));
        let (url_source, url) = in_connection.or(in_variables).or(default).ok_or_else(|| {
            format!("has no valid {REGION_VARIABLE} or {url_variable}; set one in its connection")
        })?;
        let url = parse_url(&url).ok_or_else(|| {
            format!("has a {url_variable} that is not a URL; give one that begins with https://")
        })?;
        let keys = Vec::from_iter(key_variables.iter().filter_map(|name| secret(name)));
        if keys.is_empty() {
            let name = key_variables.join(" or ");
            return Err(format!("needs {name}; add that to its `connections`"));
        }
        let in_variables = environment.variables.get(CUSTOM_HEADERS_VARIABLE);
        let headers = secret(CUSTOM_HEADERS_VARIABLE).map(|(_, text)| text);
        let headers = headers.or(in_variables.map(ToString::to_string));
        let reads_headers = matches!(adapter, Adapter::Claude | Adapter::Custom(_));
        let headers = headers.filter(|_| reads_headers).unwrap_or_default();
        Ok(Some(Self {
            url,
            url_source,
            url_variable: url_variable.into(),
            account_url_variable: (provider == Provider::Github).then_some(COPILOT_ACCOUNT_URL),
            custom_headers: headers.lines().filter_map(parse_header).collect(),
            keys,
        }))
    }
}

fn parse_header(line: &str) -> Option<(String, String)> {
    let (name, value) = line.split_once(':')?;
    Some((name.trim().into(), value.trim().into()))
}

pub fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    ["http", "https"].contains(&url.scheme()).then_some(url)
}

/// Returns a provider's own base URL, as its clients write it.
pub fn default_url(provider: Provider, region: &str) -> Option<String> {
    // Anything more could turn the URL into that of another host.
    let is_region = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    Some(match provider {
        Provider::Anthropic => "https://api.anthropic.com".into(),
        Provider::Openai => "https://api.openai.com/v1".into(),
        Provider::Openrouter => "https://openrouter.ai/api/v1".into(),
        Provider::Github => "https://api.githubcopilot.com".into(),
        Provider::Bedrock if region.bytes().all(is_region) => {
            format!("https://bedrock-runtime.{region}.amazonaws.com")
        }
        Provider::Bedrock | Provider::Foundry | Provider::Gateway | Provider::None => return None,
    })
}

/// Returns true for the host of a provider at which anyone can have an account.
pub fn is_public_provider(host: &str) -> bool {
    use Provider::*;
    let region = host.split('.').nth(1).unwrap_or_default();
    let providers = [Anthropic, Bedrock, Github, Openai, Openrouter].into_iter();
    let mut urls = providers.filter_map(|provider| parse_url(&default_url(provider, region)?));
    urls.any(|url| url.host_str() == Some(host))
}
