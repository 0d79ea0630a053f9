//! Finds the links and the hosted tools in a request's conversation.
//!
//! A conversation may have megabytes, and is sent again with each call. So it is read in one pass,
//! and nothing of it is kept.

use std::fmt;

use serde::de::{self, IgnoredAny};
use serde::{Deserialize, Deserializer};

/// The beginnings of the types of tool that reach no network. Any other type counts as hosted, so
/// that a provider's next hosted tool does too.
const OFFLINE_TOOLS: [&str; 10] = [
    "apply_patch",
    "bash",
    "computer",
    "custom",
    "function",
    "local_shell",
    "memory",
    "namespace",
    "text_editor",
    "tool_search",
];

/// A tool, or a group of tools.
#[derive(Deserialize)]
pub struct Tool {
    r#type: Option<String>,
    tools: Option<Vec<Tool>>,
    #[serde(rename = "systemTool")]
    bedrock_hosted_tool: Option<IgnoredAny>,
}

/// What was found in a message, a block of content, or a list of those.
#[derive(Default)]
pub struct Content {
    /// Whether a file is given by an address that the provider would fetch.
    pub has_link: bool,
    pub hosted_tools: Vec<String>,
}

/// The members that may lead to a link or a tool. All others, such as text, are skipped.
#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "snake_case")]
enum Member {
    #[serde(alias = "output", alias = "source", alias = "file")]
    Content,
    #[serde(alias = "image_url", alias = "video_url", alias = "audio_url")]
    #[serde(alias = "file_url", alias = "file_data")]
    Url,
    Tools,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy)]
struct ContentVisitor {
    /// Whether a string in this place is an address, and not text.
    is_address: bool,
}

impl Tool {
    /// Lists the types of the tools that the provider itself would run.
    pub fn hosted_types(&self) -> Vec<String> {
        let is_hosted = |kind: &String| !OFFLINE_TOOLS.iter().any(|known| kind.starts_with(known));
        let mut types = Vec::from_iter(self.r#type.clone().filter(is_hosted));
        types.extend(self.bedrock_hosted_tool.map(|_| "systemTool".into()));
        types.extend(self.tools.iter().flatten().flat_map(Self::hosted_types));
        types
    }
}

impl Content {
    fn add(&mut self, other: Self) {
        self.has_link |= other.has_link;
        self.hosted_tools.extend(other.hosted_tools);
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor { is_address: false })
    }
}

impl<'de> de::DeserializeSeed<'de> for ContentVisitor {
    type Value = Content;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Content, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("text, a block of content, or a list of blocks")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::default())
    }

    fn visit_str<E>(self, text: &str) -> Result<Content, E> {
        // An inline file is a `data:` URL, or bare base64.
        let is_inline = || text.starts_with("data:") || !text.contains([':', '.']);
        Ok(Content {
            has_link: self.is_address && !is_inline(),
            ..Content::default()
        })
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        let mut found = Content::default();
        while let Some(item) = items.next_element_seed(self)? {
            found.add(item);
        }
        Ok(found)
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut members: A) -> Result<Content, A::Error> {
        let mut found = Content::default();
        while let Some(member) = members.next_key()? {
            match member {
                Member::Content => found.add(members.next_value()?),
                Member::Url => found.add(members.next_value_seed(Self { is_address: true })?),
                Member::Tools => {
                    let tools: Option<Vec<Tool>> = members.next_value()?;
                    let hosted = tools.iter().flatten().flat_map(Tool::hosted_types);
                    found.hosted_tools.extend(hosted);
                }
                Member::Other => _ = members.next_value::<IgnoredAny>()?,
            }
        }
        Ok(found)
    }
}
