//! Limits the memory that a parsed document takes. A few bytes of text, such as `{a: 1}`, take
//! hundreds of bytes as a `Value`, so a limit on the file's size is not enough.

// These estimate what each part of a `Value` allocates, including later copies of it.
pub const VALUE_BYTES: usize = 160;
pub const KEY_BYTES: usize = 32;
pub const LIST_BYTES: usize = 32;
pub const MAP_BYTES: usize = 320;

/// The limit on the estimate. It is enough for a full graph with the maximum number of nodes, each
/// of which reads and writes a value.
pub const MAX_MEMORY_BYTES: usize = 52 << 20;
pub const TOO_MANY_VALUES: &str = "the file has too many values; it may have about 300,000 in \
    JSON or 200,000 in YAML, and fewer if many have keys; keep large data in the repository, and \
    give its path";

/// Returns the byte offset at which valid JSON exceeds the memory limit, if it does.
pub fn find_json_overflow(text: &str) -> Option<usize> {
    let mut estimate = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    text.bytes().position(|byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            _ if is_in_string => {}
            b',' => estimate += VALUE_BYTES,
            b':' => estimate += KEY_BYTES,
            b'[' => estimate += VALUE_BYTES + LIST_BYTES,
            b'{' => estimate += VALUE_BYTES + MAP_BYTES,
            _ => {}
        }
        estimate > MAX_MEMORY_BYTES
    })
}
