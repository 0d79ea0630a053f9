//! Shortens a message from an agent or a program, and makes it safe to print.

use zeroshot_protocol::text::single_line;

/// Returns the start and the end of `text` as indented lines. Escape codes and other control
/// characters are removed, so that the text cannot control the terminal.
pub fn excerpt(text: &str, max_lines: usize, max_line_bytes: usize) -> Vec<String> {
    let mut lines: Vec<_> = text
        .lines()
        .map(|line| single_line(&console::strip_ansi_codes(line), max_line_bytes))
        .filter(|line| !line.trim().is_empty())
        .collect();
    if lines.len() > max_lines + 1 {
        let middle = max_lines / 2..lines.len() - max_lines / 2;
        let marker = format!("… {} more lines", middle.len());
        lines.splice(middle, [marker]);
    }
    lines.iter().map(|line| format!("    {line}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_of_its_ends() {
        assert_eq!(
            excerpt("a\nb\n\nc\nd\ne", 2, 80),
            ["    a", "    … 3 more lines", "    e"]
        );
    }

    #[test]
    fn escape_codes_and_control_characters_are_removed() {
        assert_eq!(
            excerpt("\x1b[31mred\x1b[0m\x07bell", 2, 80),
            ["    red bell"]
        );
    }
}
