//! Lists the encodings in which programs usually print a secret. `unquote` handles quoting.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use zeroshot_protocol::json;

/// The minimum length of an encoding or a fragment of a secret. Shorter ones turn up by chance.
pub const MIN_DERIVED_BYTES: usize = 8;
/// The length of the fragments that are searched for in encoded form: two groups of base64.
const ENCODED_FRAGMENT_BYTES: usize = 6;
/// The length of the fragments that are searched for as plain text. It is less than the 16 bytes
/// that a hex dump shows on one line.
const PLAIN_FRAGMENT_BYTES: usize = 12;
/// This limits the memory for one secret, and is enough to cover a private key.
const MAX_FRAGMENTS: usize = 4096;
/// For each common style of URL encoding, the punctuation that it leaves unescaped.
const URL_SAFE_SETS: [&str; 5] = ["-_.", "-_.*", "-_.~", "-_.~/", "-_.~!*'()"];

/// Returns the secret and its encodings. Each covers the whole secret, except that a base64 form
/// may lack up to two bytes at either end.
pub fn whole(secret: &str) -> Vec<String> {
    let bytes = secret.as_bytes();
    let mut forms = url_encodings(secret);
    // Unquoting finds this form too, but leaves a quote or backslash at either end unmasked.
    forms.push(json_escaped(secret));
    forms.extend(binary_encodings(bytes));
    forms.extend(binary_encodings(format!("{secret}\n").as_bytes()));
    // Inside longer text, the secret can start at any of the three offsets in a base64 group.
    for aligned in (0..3).filter_map(|offset| bytes.get(offset..)) {
        let whole_groups = &aligned[..aligned.len() / 3 * 3];
        forms.extend(base64_encodings(whole_groups));
    }
    forms.retain(|form| form.len() >= MIN_DERIVED_BYTES);
    forms.push(secret.to_owned());
    forms
}

/// Returns the parts of a secret that one line of output may show, if the secret has several lines,
/// or is wrapped or hex-dumped.
pub fn fragments(secret: &str) -> Vec<String> {
    let bytes = secret.as_bytes();
    let mut fragments: Vec<_> = long_lines(secret).map(str::to_owned).collect();
    // Fragments with other punctuation are skipped. They may be a URL's host, which logs must show.
    let is_key_character = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_+/=".contains(byte);
    for window in bytes.windows(PLAIN_FRAGMENT_BYTES).take(MAX_FRAGMENTS) {
        if window.iter().all(is_key_character) {
            fragments.push(String::from_utf8_lossy(window).into_owned());
        }
    }
    for window in bytes.windows(ENCODED_FRAGMENT_BYTES).take(MAX_FRAGMENTS) {
        fragments.extend(binary_encodings(window));
    }
    fragments
}

/// Returns the lines of a secret that are long enough to mask wherever they occur.
pub fn long_lines(secret: &str) -> impl Iterator<Item = &str> {
    secret
        .lines()
        .map(str::trim)
        .filter(|line| line.len() >= MIN_DERIVED_BYTES)
}

/// Returns the bytes in each usual style of base64 and of hex.
fn binary_encodings(bytes: &[u8]) -> [String; 6] {
    let [standard, url_safe] = base64_encodings(bytes);
    let hex_bytes: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    let hex_pairs: Vec<_> = bytes.chunks(2).map(hex::encode).collect();
    [
        standard,
        url_safe,
        hex::encode(bytes),
        hex::encode_upper(bytes),
        hex_bytes.join(" "),
        hex_pairs.join(" "),
    ]
}

fn base64_encodings(bytes: &[u8]) -> [String; 2] {
    [STANDARD_NO_PAD.encode(bytes), URL_SAFE_NO_PAD.encode(bytes)]
}

fn json_escaped(text: &str) -> String {
    let quoted = json::to_string(&text);
    quoted[1..quoted.len() - 1].to_owned()
}

fn url_encodings(secret: &str) -> Vec<String> {
    let mut forms = Vec::new();
    for safe_set in URL_SAFE_SETS {
        for is_upper_case in [true, false] {
            let form = percent_encode(secret, safe_set, is_upper_case);
            forms.push(form.replace("%20", "+"));
            forms.push(form);
        }
    }
    forms
}

fn percent_encode(text: &str, safe_set: &str, is_upper_case: bool) -> String {
    let encode = |byte: u8| {
        if byte.is_ascii_alphanumeric() || safe_set.as_bytes().contains(&byte) {
            char::from(byte).to_string()
        } else if is_upper_case {
            format!("%{byte:02X}")
        } else {
            format!("%{byte:02x}")
        }
    };
    text.bytes().map(encode).collect()
}
