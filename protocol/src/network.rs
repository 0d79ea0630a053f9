//! What a run's containers may reach, and the record of what they did reach.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use url::{Host, Url};

use crate::text::checked_text;

/// The limit on the length of each list of hosts.
pub const MAX_HOSTS: usize = 256;
/// The name by which a container means the machine that Docker runs on.
pub const DOCKER_HOST_NAME: &str = "host.docker.internal";
const WEB_PORTS: [u16; 2] = [80, 443];
const MAX_NAME_BYTES: usize = 253;

checked_text!(
    /// A host that may be reached. `*.` stands for any subdomain. Without a port, it allows the
    /// ports 80 and 443.
    HostPattern,
    "a host such as `api.example.com`, `*.example.org` or `git.example:2222`, with no scheme or path; \
     for all or no hosts, write `network: open` or `network: none` without brackets",
    |text| parse_pattern(text).is_some() && !matches!(text, "none" | "open")
);

/// A host and a port, normalized so that each has one spelling.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Destination {
    host: Host,
    port: u16,
}

/// What an environment's `network` asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Network {
    None,
    Open,
    /// Hosts in addition to the default list.
    Hosts(Vec<HostPattern>),
}

/// Which hosts a run's nodes may reach: `none`, those that are `listed`, or, if it is `open`, any
/// public host too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkMode {
    None,
    Listed,
    Open,
}

/// What a run's nodes may reach, apart from their models.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkPolicy {
    pub mode: NetworkMode,
    /// The operator's hosts, the environment's, and those that trusted preparation has reached.
    pub allowed: BTreeSet<HostPattern>,
}

/// A run's network policy, and the hosts that its containers asked for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunNetwork {
    /// Absent until the run's environment is ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<NetworkPolicy>,
    /// The first 256 hosts that were reached.
    pub reached: BTreeSet<HostPattern>,
    /// The first 256 hosts that were refused.
    pub refused: BTreeSet<HostPattern>,
}

struct ParsedPattern {
    is_wildcard: bool,
    host: Host,
    port: Option<u16>,
}

impl HostPattern {
    pub fn matches(&self, destination: &Destination) -> bool {
        let has_port = self.has_port() || WEB_PORTS.contains(&destination.port);
        has_port && self.matches_on_any_port(destination)
    }

    /// Like `matches`, but a pattern without a port allows every port.
    pub fn matches_on_any_port(&self, destination: &Destination) -> bool {
        let Some(pattern) = parse_pattern(self.as_str()) else {
            return false;
        };
        let is_host = match (&pattern.host, &destination.host) {
            (Host::Domain(parent), Host::Domain(name)) if pattern.is_wildcard => name
                .strip_suffix(parent)
                .is_some_and(|subdomain| subdomain.ends_with('.')),
            (expected, host) => expected == host,
        };
        is_host && pattern.port.is_none_or(|port| port == destination.port)
    }

    fn has_port(&self) -> bool {
        split_port(self.as_str()).is_some_and(|(_, port)| port.is_some())
    }
}

impl Destination {
    /// Returns `None` unless `host` is a DNS name or an IP address.
    pub fn new(host: &str, port: u16) -> Option<Self> {
        let host = parse_host(host).filter(|_| port > 0)?;
        Some(Self { host, port })
    }

    pub fn of_url(url: &Url) -> Option<Self> {
        let ssh_port = (url.scheme() == "ssh").then_some(22);
        Self::new(url.host_str()?, url.port_or_known_default().or(ssh_port)?)
    }

    /// Returns the name or the address. An IPv6 address is in brackets.
    pub fn host(&self) -> String {
        self.host.to_string()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Returns the address, if the host is written as one.
    pub fn ip(&self) -> Option<IpAddr> {
        match self.host {
            Host::Domain(_) => None,
            Host::Ipv4(address) => Some(address.into()),
            Host::Ipv6(address) => Some(address.into()),
        }
    }

    pub fn with_port(&self, port: u16) -> Self {
        let host = self.host.clone();
        Self { host, port }
    }

    /// Returns the pattern that a user would write to allow this destination.
    pub fn to_pattern(&self) -> HostPattern {
        // A final dot keeps a host with such a name apart from the keywords.
        match self.to_string() {
            name if name == "none" || name == "open" => HostPattern((name + ".").into()),
            name => HostPattern(name.into()),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if WEB_PORTS.contains(&self.port) {
            self.host.fmt(formatter)
        } else {
            write!(formatter, "{}:{}", self.host, self.port)
        }
    }
}

fn parse_pattern(text: &str) -> Option<ParsedPattern> {
    let parent = text.strip_prefix("*.");
    let (host, port) = split_port(parent.unwrap_or(text))?;
    let host = parse_host(host)?;
    let is_wildcard = parent.is_some();
    (!is_wildcard || matches!(host, Host::Domain(_))).then_some(ParsedPattern {
        is_wildcard,
        host,
        port,
    })
}

fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => Some((host, Some(port.parse().ok().filter(|port| *port > 0)?))),
        None => Some((text, None)),
    }
}

/// Lowers the case, drops a final dot, and reads forms such as `0x7f.1` as the address they mean.
fn parse_host(text: &str) -> Option<Host> {
    if text.len() > MAX_NAME_BYTES + 1 {
        return None;
    }
    let host = Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()?;
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        !label.is_empty() && !label.starts_with('-') && label.bytes().all(is_allowed)
    };
    match &host {
        Host::Domain(name) if name.len() > MAX_NAME_BYTES || !name.split('.').all(is_label) => None,
        _ => Some(host),
    }
}

impl Network {
    /// Returns true if this asks for a host that `allowed` does not list.
    pub fn asks_for_more_than(&self, allowed: &[HostPattern]) -> bool {
        *self == Self::Open || self.hosts().iter().any(|host| !allowed.contains(host))
    }

    pub fn hosts(&self) -> &[HostPattern] {
        match self {
            Self::Hosts(hosts) => hosts,
            Self::None | Self::Open => &[],
        }
    }
}

impl Serialize for Network {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => serializer.serialize_str("none"),
            Self::Open => serializer.serialize_str("open"),
            Self::Hosts(hosts) => hosts.serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Network {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NetworkVisitor)
    }
}

struct NetworkVisitor;

impl<'de> de::Visitor<'de> for NetworkVisitor {
    type Value = Network;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("`none`, `open`, or a list of hosts such as `[api.example.com]`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Network, E> {
        match text {
            "none" => Ok(Network::None),
            "open" => Ok(Network::Open),
            _ => Err(E::invalid_value(de::Unexpected::Str(text), &self)),
        }
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, items: A) -> Result<Network, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(items)).map(Network::Hosts)
    }
}

impl JsonSchema for Network {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Network".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "description": "The hosts that nodes may reach beyond the default list. `none` allows \
                no host at all, and `open` any public one.",
            "anyOf": [
                {"type": "string", "enum": ["none", "open"]},
                generator.subschema_for::<Vec<HostPattern>>(),
            ],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_only_its_own_hosts_and_ports() {
        for (pattern, host, port, expected) in [
            ("api.example.com", "api.example.com", 443, true),
            ("API.Example.com.", "api.EXAMPLE.com.", 80, true),
            ("api.example.com", "api.example.com", 22, false),
            ("api.example.com", "api.example.com.evil.test", 443, false),
            ("example.com", "api.example.com", 443, false),
            ("*.example.org", "a.b.example.org", 443, true),
            ("*.example.org", "example.org", 443, false),
            ("*.example.org", "badexample.org", 443, false),
            ("git.example:2222", "git.example", 2222, true),
            ("git.example:2222", "git.example", 443, false),
            ("bücher.example", "xn--bcher-kva.example", 443, true),
            ("open.", "open", 443, true),
            ("192.0.2.1", "0xc0.0.2.1", 443, true),
            ("[2001:db8::1]:8080", "[2001:DB8:0::1]", 8080, true),
            ("[2001:db8::1]", "[2001:db8::1]", 8080, false),
        ] {
            let destination = Destination::new(host, port).unwrap();
            let is_allowed = HostPattern::known(pattern).matches(&destination);
            assert_eq!(is_allowed, expected, "{pattern} {host}:{port}");
            assert!(destination.to_pattern().matches(&destination));
        }
    }

    #[test]
    fn anything_but_a_host_is_refused() {
        let long = "a.".repeat(200);
        for text in [
            "",
            "none",
            "open",
            "*",
            "*.",
            "a.*.b",
            "*.10.0.0.1",
            "https://a.b",
            "a.b/c",
            "u@a.b",
            "a b",
            "a..b",
            "a.b:0",
            "a.b:70000",
            "-oProxyCommand",
            "a$(id)",
            "10.0.0.0/8",
            &long,
        ] {
            assert!(text.parse::<HostPattern>().is_err(), "{text}");
        }
        let error = serde_json::from_str::<Network>(r#""pypi.org""#).unwrap_err();
        assert!(error.to_string().contains("a list of hosts"), "{error}");
    }
}
