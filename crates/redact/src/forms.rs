//! The encodings in which programs usually print a secret. For quoting, see `unquote`.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use zeroshot_protocol::json;

/// Shorter forms and parts turn up by chance.
pub const MIN_DERIVED_BYTES: usize = 8;
/// Two groups of base64.
const PIECE_BYTES: usize = 6;
/// Under the 16 bytes that a hex dump shows on a line.
const PART_BYTES: usize = 12;
/// A private key fits. Memory grows with each piece.
const MAX_PIECES: usize = 4096;
/// What libraries leave as it is in a URL, beside letters and digits.
const KEPT_IN_URLS: [&str; 5] = ["-_.", "-_.*", "-_.~", "-_.~/", "-_.~!*'()"];

/// Each holds all of the secret, but for two bytes at either end in base64.
pub fn whole(secret: &str) -> Vec<String> {
    let bytes = secret.as_bytes();
    let mut forms: Vec<_> = in_urls(secret).collect();
    // Unquoting finds this form too, but leaves a quote or backslash at either end unmasked.
    forms.push(in_json(secret));
    forms.extend(
        encoded(bytes)
            .into_iter()
            .chain(encoded(format!("{secret}\n").as_bytes())),
    );
    // Inside longer text, the secret starts at any of three places in a base64 group.
    for rest in (0..3).filter_map(|skipped| bytes.get(skipped..)) {
        forms.extend(in_base64(&rest[..rest.len() / 3 * 3]));
    }
    forms.retain(|form| form.len() >= MIN_DERIVED_BYTES);
    forms.push(secret.to_owned());
    forms
}

/// What one line shows of a secret that has several, or that is wrapped or dumped.
pub fn pieces(secret: &str) -> Vec<String> {
    let lines = secret
        .lines()
        .map(str::trim)
        .filter(|line| line.len() >= MIN_DERIVED_BYTES);
    let pieces = secret
        .as_bytes()
        .windows(PIECE_BYTES)
        .take(MAX_PIECES)
        .flat_map(encoded);
    // Not those with other signs, such as the host in an address, which the log needs elsewhere.
    let is_key_like = |part: &&[u8]| {
        part.iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_+/=".contains(byte))
    };
    let parts = secret
        .as_bytes()
        .windows(PART_BYTES)
        .take(MAX_PIECES)
        .filter(is_key_like);
    lines
        .chain(parts.flat_map(str::from_utf8))
        .map(str::to_owned)
        .chain(pieces)
        .collect()
}

fn encoded(bytes: &[u8]) -> [String; 6] {
    let [standard, url_safe] = in_base64(bytes);
    let spaced: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let paired: Vec<_> = bytes.chunks(2).map(hex::encode).collect();
    [
        standard,
        url_safe,
        hex::encode(bytes),
        hex::encode_upper(bytes),
        spaced.join(" "),
        paired.join(" "),
    ]
}

fn in_base64(bytes: &[u8]) -> [String; 2] {
    [STANDARD_NO_PAD.encode(bytes), URL_SAFE_NO_PAD.encode(bytes)]
}

fn in_json(text: &str) -> String {
    let quoted = json::to_string(&text);
    quoted[1..quoted.len() - 1].to_owned()
}

fn in_urls(secret: &str) -> impl Iterator<Item = String> {
    let styles = KEPT_IN_URLS
        .into_iter()
        .flat_map(|kept| [(kept, true), (kept, false)]);
    styles.flat_map(|(kept, is_upper)| {
        let bytes = secret.bytes().map(|byte| match byte {
            _ if byte.is_ascii_alphanumeric() || kept.as_bytes().contains(&byte) => {
                char::from(byte).into()
            }
            _ if is_upper => format!("%{byte:02X}"),
            _ => format!("%{byte:02x}"),
        });
        let form: String = bytes.collect();
        [form.replace("%20", "+"), form]
    })
}
