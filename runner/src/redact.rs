//! Keeps a run's secrets out of its record.
//!
//! This catches accidents, such as `env` or a verbose `curl`. An agent that is given a secret and
//! sets out to smuggle it can always find an encoding that is not listed here.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, MatchKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use serde_json::Value;
use zeroshot_protocol::graph::Type;
use zeroshot_protocol::json;
use zeroshot_protocol::submission::{GitCredentials, Secrets};

const MASK: &str = "[redacted]";
/// Anything shorter would mask ordinary text all over the log.
const LEAST_BYTES: usize = 4;
const LEAST_DERIVED_BYTES: usize = 8;

pub struct Redactor(AhoCorasick);

impl Redactor {
    pub fn new(secrets: &Secrets) -> anyhow::Result<Self> {
        let fields = secrets.connections.values().flatten();
        let fields = fields.filter(|(name, value)| !is_public(name.as_str(), value.expose()));
        let git = secrets.git.as_ref().map(|credentials| match credentials {
            GitCredentials::Https { password, .. } => password,
            GitCredentials::Ssh { private_key, .. } => private_key,
        });
        let values = fields.map(|(_, value)| value).chain(git);
        let patterns: BTreeSet<_> = values.flat_map(|value| forms(value.expose().trim())).collect();
        Ok(Self(AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns)?))
    }

    pub fn text(&self, text: &str) -> String {
        let mut redacted = String::with_capacity(text.len());
        self.0.replace_all_with(text, &mut redacted, |_, _, redacted| {
            redacted.push_str(MASK);
            true
        });
        redacted
    }

    /// An answer. The field names and labels that its type declares are public, and stay as they
    /// are, or a short password could break a verdict.
    pub fn answer(&self, value: Value, declared: Option<&Type>) -> Value {
        match (value, declared) {
            (Value::String(label), Some(Type::Enum { values }))
                if values.contains(label.as_str()) =>
            {
                label.into()
            }
            (Value::String(text), _) => self.text(&text).into(),
            (Value::Number(number), _) if self.is_long_secret(&number.to_string()) => MASK.into(),
            (Value::Array(members), _) => {
                let items = declared.and_then(Type::items);
                members.into_iter().map(|member| self.answer(member, items)).collect()
            }
            (Value::Object(members), _) => {
                let members = members.into_iter().map(|(key, member)| {
                    match declared.and_then(|record| record.field(&key)) {
                        Some(field) => (key, self.answer(member, Some(field))),
                        None => (self.text(&key), self.answer(member, None)),
                    }
                });
                members.collect()
            }
            (other, _) => other,
        }
    }

    /// A short number, such as a port, turns up in answers by chance.
    fn is_long_secret(&self, digits: &str) -> bool {
        self.0.find(digits).is_some_and(|found| found.len() >= LEAST_DERIVED_BYTES)
    }
}

/// Fields that travel with credentials, and that an error message is useless without.
fn is_public(name: &str, value: &str) -> bool {
    matches!(name, "AWS_REGION" | "GIT_USERNAME" | "GIT_SSH_KNOWN_HOSTS")
        || name.ends_with("_BASE_URL") && !value.contains(['@', '?'])
}

/// The ways in which programs usually print `secret`.
fn forms(secret: &str) -> Vec<String> {
    if secret.len() < LEAST_BYTES {
        return Vec::new();
    }
    let quoted = json::to_string(&secret);
    let mut forms = vec![
        quoted[1..quoted.len() - 1].to_owned(),
        hex::encode(secret),
        hex::encode_upper(secret),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
    ];
    forms.extend(secret.lines().map(|line| line.trim().to_owned()));
    for skipped in 0..3 {
        // Inside longer text, the secret starts at any of three places in a base64 group.
        let whole_groups = (secret.len() - skipped) / 3 * 3;
        let bytes = &secret.as_bytes()[skipped..][..whole_groups];
        forms.extend([STANDARD_NO_PAD.encode(bytes), URL_SAFE_NO_PAD.encode(bytes)]);
    }
    // The `base64` program breaks its lines at 76 characters.
    forms.extend(secret.as_bytes().chunks(57).map(|line| STANDARD_NO_PAD.encode(line)));
    forms.extend(
        format!("{secret}\n").as_bytes().chunks(57).map(|line| STANDARD_NO_PAD.encode(line)),
    );
    forms.retain(|form| form.len() >= LEAST_DERIVED_BYTES);
    forms.push(secret.to_owned());
    forms
}

#[cfg(test)]
mod tests {
    use base64::engine::general_purpose::STANDARD;
    use serde_json::json;

    use super::*;

    fn redactor(fields: Value) -> Redactor {
        Redactor::new(&serde_json::from_value(json!({"connections": {"c": fields}})).unwrap())
            .unwrap()
    }

    #[test]
    fn a_secret_is_masked_in_its_usual_encodings() {
        let secret = "tok/en+with\"odd-0123456789";
        let redactor = redactor(json!({"TOKEN": secret}));
        let url: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        for form in [secret.into(), hex::encode(secret), STANDARD.encode(secret), url] {
            assert_eq!(redactor.text(&format!("<{form}>")).replace('=', ""), "<[redacted]>");
        }
        assert_eq!(redactor.text(&json!(secret).to_string()), "\"[redacted]\"");
        for user in ["a:", "ab:", "abc:"] {
            let header = redactor.text(&STANDARD.encode(format!("{user}{secret}")));
            assert!(header.len() <= MASK.len() + 12, "{header}");
        }
    }

    #[test]
    fn each_line_of_a_key_is_masked_alone() {
        let redactor = redactor(json!({"KEY": "first-line-of-key\r\nsecond-line-of-key\r\n"}));
        assert_eq!(redactor.text("x second-line-of-key"), "x [redacted]");
    }

    #[test]
    fn answers_are_masked_at_every_depth() {
        let redactor = redactor(json!({"TOKEN": "hunter22", "PIN": "48291374"}));
        let answer = json!({"a": [{"hunter22": "is hunter22"}], "n": 48291374, "m": 1});
        let masked = json!({"a": [{"[redacted]": "is [redacted]"}], "n": "[redacted]", "m": 1});
        assert_eq!(redactor.answer(answer, None), masked);
    }

    #[test]
    fn a_short_secret_does_not_break_what_the_graph_declares() {
        let redactor = redactor(json!({"A": "test", "B": "accept", "PORT": "5432"}));
        let field = |kind: Value| json!({"type": kind, "required": true});
        let fields = json!({
            "latest": field(json!({"kind": "array", "items": {"kind": "enum", "values": ["accepted"]}})),
            "count": field(json!({"kind": "integer"})),
            "note": field(json!({"kind": "string"})),
        });
        let declared = serde_json::from_value(json!({"kind": "record", "fields": fields})).unwrap();
        let answer = |note| json!({"latest": ["accepted"], "count": 5432, "note": note});
        assert_eq!(redactor.answer(answer("a test"), Some(&declared)), answer("a [redacted]"));
    }

    #[test]
    fn a_base_url_is_shown_unless_it_holds_credentials() {
        let redactor =
            redactor(json!({"A_BASE_URL": "https://a.example", "B_BASE_URL": "https://u:p@b"}));
        assert_eq!(
            redactor.text("https://a.example https://u:p@b"),
            "https://a.example [redacted]"
        );
    }
}
