//! Marks where text from outside begins and ends in a prompt.

use sha2::{Digest, Sha256};

/// Returns the text as it is, between two tags. Their id is a digest of the text, so the text cannot
/// contain its own closing tag.
pub fn quote(text: &str) -> String {
    let id = hex::encode(&Sha256::digest(text)[..6]);
    let newline = if text.ends_with('\n') { "" } else { "\n" };
    format!("<text id={id}>\n{text}{newline}</text id={id}>")
}
