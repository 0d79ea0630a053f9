//! Reads the Markdown of an issue as a person sees it on the forge.
//!
//! Whoever hands an issue to an agent vouches only for what they could see. So what a forge does not
//! show, such as an HTML comment, is kept from the agent too.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{
    CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream,
};
use regex::{Captures, Regex};

const OPTIONS: Options = Options::ENABLE_FOOTNOTES;

static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"[\p{Default_Ignorable_Code_Point}\x00-\x08\x0B\x0C\x0E-\x1F\x7F-\x9F]")
});
/// Matches a comment, a declaration or a tag. Only one that is left open has an `open` group.
static MARKUP: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?s)<!--(?:-?>|.*?-->|(?<open>.*))|<[!?][^>]*>?",
        r#"|<(?<name>/?[A-Za-z][^\s/>]{0,39})(?<attributes>(?:"[^"]*"|'[^']*'|[^>"'])*)(?:>|(?<open_tag>.*))"#,
    ))
});
static ADDRESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"\s(?:href|src)=(?:"[^"\s]*"|'[^'\s]*')"#));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Returns the text without comments, attributes, alt text, link titles, unused definitions and
/// invisible characters. Code is shown in full, so it loses only those characters.
pub fn visible_text(markdown: &str) -> String {
    let mut replacements = hidden_parts(markdown);
    replacements.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut visible = String::new();
    let mut copied = 0;
    for (range, replacement) in replacements {
        // A part within one that has been replaced is gone already.
        if range.start >= copied {
            visible += &markdown[copied..range.start];
            visible += &replacement;
            copied = range.end;
        }
    }
    // This comes last, because removing a character first could turn a comment into code.
    remove_invisible_characters(&(visible + &markdown[copied..]))
}

pub fn remove_invisible_characters(text: &str) -> String {
    INVISIBLE.replace_all(text, "").into()
}

/// Returns each part of the text that hides something, with what is to take its place.
fn hidden_parts(markdown: &str) -> Vec<(Range<usize>, String)> {
    let mut events = Parser::new_ext(markdown, OPTIONS).into_offset_iter();
    let mut parts = Vec::new();
    let mut used_addresses = HashSet::new();
    let mut used_footnotes = HashSet::new();
    let mut footnotes = Vec::new();
    // Where the last event ended, which at the end of a link is where its text ends.
    let mut text_end = 0;
    let mut titled_link = None;
    for (event, range) in events.by_ref() {
        let source = &markdown[range.clone()];
        let is_start = matches!(event, Event::Start(_));
        match event {
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                let (html, is_left_open) = visible_html(source);
                let end = if is_left_open {
                    markdown.len()
                } else {
                    range.end
                };
                parts.push((range.start..end, html));
            }
            Event::Start(Tag::Image { dest_url, .. }) => {
                parts.push((range.clone(), format!("![]({})", address(&dest_url))));
            }
            Event::Start(Tag::Link {
                link_type: LinkType::Inline,
                dest_url,
                title,
                ..
            }) => {
                let hides_text = !title.is_empty() || dest_url.contains(char::is_whitespace);
                titled_link = hides_text.then_some(dest_url);
            }
            Event::Start(Tag::Link { dest_url, .. }) => _ = used_addresses.insert(dest_url),
            Event::End(TagEnd::Link) => parts.extend(
                titled_link
                    .take()
                    .map(|url| (text_end..range.end, format!("]({})", address(&url)))),
            ),
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                // Only the first word after the fence, which names the language, is kept.
                let line = source.lines().next().unwrap_or_default();
                let info = line.trim_start_matches(['`', '~', ' ']);
                let hidden = info.trim_start_matches(|character: char| !character.is_whitespace());
                let end = range.start + line.len();
                parts.push((end - hidden.len()..end, String::new()));
            }
            Event::Start(Tag::FootnoteDefinition(label)) => footnotes.push((label, range.clone())),
            Event::FootnoteReference(label) => _ = used_footnotes.insert(label.to_lowercase()),
            _ => {}
        }
        text_end = if is_start { range.start + 1 } else { range.end };
    }
    for (label, definition) in events.reference_definitions().iter() {
        let used = used_addresses.contains(&definition.dest);
        let kept = used.then(|| format!("[{label}]: {}", address(&definition.dest)));
        parts.push((definition.span.clone(), kept.unwrap_or_default()));
    }
    footnotes.retain(|(label, _)| !used_footnotes.contains(&label.to_lowercase()));
    parts.extend(
        footnotes
            .into_iter()
            .map(|(_, range)| (range, String::new())),
    );
    parts
}

/// Returns a link's address up to its first space. No real address has more.
fn address(url: &str) -> &str {
    url.split_whitespace().next().unwrap_or_default()
}

/// Returns HTML without its comments and attributes, and whether it ends inside a comment or a tag.
/// That hides all the rest of the page.
fn visible_html(html: &str) -> (String, bool) {
    let mut is_left_open = false;
    let visible = MARKUP.replace_all(html, |found: &Captures| {
        is_left_open |= found.name("open").or(found.name("open_tag")).is_some();
        let Some(name) = found.name("name").filter(|_| !is_left_open) else {
            return String::new();
        };
        let address = ADDRESS.find(&found["attributes"]);
        format!(
            "<{}{}>",
            name.as_str(),
            address.map_or("", |one| one.as_str())
        )
    });
    (visible.into(), is_left_open)
}

/// Returns true if the text has `word`, in any case, outside of quotations and code.
pub fn mentions(markdown: &str, word: &str) -> bool {
    let word = word.to_lowercase();
    let mut depth = 0;
    TextMergeStream::new(Parser::new_ext(markdown, OPTIONS)).any(|event| {
        match event {
            Event::Start(Tag::BlockQuote(_) | Tag::CodeBlock(_) | Tag::Image { .. }) => depth += 1,
            Event::End(TagEnd::BlockQuote(_) | TagEnd::CodeBlock | TagEnd::Image) => depth -= 1,
            Event::Text(text) if depth == 0 => return has_word(&text.to_lowercase(), &word),
            _ => {}
        }
        false
    })
}

fn has_word(text: &str, word: &str) -> bool {
    let is_in_name = |character: char| character.is_alphanumeric() || "-_/@".contains(character);
    text.match_indices(word).any(|(start, _)| {
        let after = &text[start + word.len()..];
        let after = after.strip_prefix('.').unwrap_or(after);
        !text[..start].ends_with(is_in_name) && !after.starts_with(is_in_name)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_forge_does_not_show_is_removed() {
        for (markdown, visible) in [
            ("a <!-- HIDDEN --> b", "a  b"),
            ("<!--\nHIDDEN\n\nHIDDEN\n-->\nb", "\nb"),
            ("a\n\n<div><!-- HIDDEN\n\nHIDDEN", "a\n\n<div>"),
            ("<div title='HIDDEN\n\nHIDDEN", ""),
            ("a <?HIDDEN?> <x HIDDEN>", "a  <x>"),
            ("![HIDDEN *b*](u.png \"HIDDEN\")", "![](u.png)"),
            (
                "<img alt=\"HIDDEN > HIDDEN\" src=\"u.png\">",
                "<img src=\"u.png\">",
            ),
            ("[*a*](u 'HIDDEN') [](<v HIDDEN>)", "[*a*](u) [](v)"),
            ("[![HIDDEN](i)](u 'HIDDEN')", "[![](i)](u)"),
            (
                "[a][b]\n\n[b]: u 'HIDDEN'\n[//]: # (HIDDEN)",
                "[a][b]\n\n[b]: u\n",
            ),
            ("a\n\n[^1]: HIDDEN HIDDEN", "a\n\n"),
            ("```rust HIDDEN\nx\n```", "```rust\nx\n```"),
            ("a\u{200B}\u{202E}\u{E0048}\u{FE0F}\u{1B}b", "ab"),
            ("`\u{200B}``\n<!-- HIDDEN -->", "```\n"),
        ] {
            assert_eq!(visible_text(markdown), visible, "{markdown}");
        }
    }

    #[test]
    fn what_a_forge_shows_is_kept_as_it_was_written() {
        let shown = "# a_b *c*\r\n\r\n`<!-- d -->` Vec<String> 1 < 2 [e](f)[^1] é\n\n\
            ```html\n<!-- g --><img alt=\"h\">\n```\n\n<details><summary>i</summary>\n\n[^1]: j k\n";
        assert_eq!(visible_text(shown), shown);
    }

    #[test]
    fn no_text_causes_a_panic() {
        let pieces = Vec::from_iter(
            "<!--,-->,![,[,[^,],]:,(,),',\n,\n\n,```,~~~,<a,>, ,é,\t,\r,- ,\\".split(','),
        );
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = String::from_iter((0..16).map(|_| pieces[random.usize(..pieces.len())]));
            assert!(visible_text(&text).len() <= 4 * text.len(), "{text:?}");
        }
    }

    #[test]
    fn a_mention_is_a_whole_word_outside_of_quotations_and_code() {
        for text in ["@bot", "Please, @BOT.", "**@bot**: fix", "> old\n\n(@bot)"] {
            assert!(mentions(text, "@bot"), "{text}");
        }
        for text in [
            "@bots",
            "@bot-2",
            "a@bot",
            "@bot.example",
            "@bot/team",
            "> @bot",
            "`@bot`",
            "```\n@bot\n```",
            "<!-- @bot -->",
            "![@bot](u)",
        ] {
            assert!(!mentions(text, "@bot"), "{text}");
        }
    }
}
