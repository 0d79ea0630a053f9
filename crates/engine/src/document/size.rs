//! Bounds the memory that a parsed document takes. A few bytes of text, such as `{a: 1}`, take
//! hundreds as a `Value`, so a limit on the file's size is not enough.

// Estimates of what each part of a `Value` allocates, with its later copies.
pub const VALUE_BYTES: usize = 160;
pub const KEY_BYTES: usize = 32;
pub const LIST_BYTES: usize = 32;
pub const MAP_BYTES: usize = 320;

/// It fits a full graph with the most nodes, each of which reads and writes a value.
pub const MAX_BYTES: usize = 52 << 20;
pub const TOO_MANY_VALUES: &str = "the file has too many values; it may have about 300,000 in JSON or \
    200,000 in YAML, and fewer if many have keys; keep large data in the repository, and give its path";

/// Returns the offset at which valid JSON passes the limit, if it does.
pub fn overflow_of_json(text: &str) -> Option<usize> {
    let mut bytes = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b',' => bytes += VALUE_BYTES,
            b':' => bytes += KEY_BYTES,
            b'[' => bytes += VALUE_BYTES + LIST_BYTES,
            b'{' => bytes += VALUE_BYTES + MAP_BYTES,
            _ => {}
        }
        bytes > MAX_BYTES
    })
}
