//! Reads the Markdown of an issue as a person sees it on the forge.
//!
//! Whoever hands an issue to an agent vouches only for what they could see. So what a forge does not
//! show, such as an HTML comment, is kept from the agent too.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use pulldown_cmark::{
    CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream,
};
use regex::{Captures, Regex};

const OPTIONS: Options = Options::ENABLE_FOOTNOTES.union(Options::ENABLE_TABLES);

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

/// Returns the text without comments, attributes, alt text, link titles, definitions and
/// invisible characters. Code is shown in full, so it loses only those characters.
pub fn visible_text(markdown: &str) -> String {
    let mut replacements = hidden_parts(markdown);
    replacements.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let mut visible = String::new();
    let mut copied = 0;
    for (range, replacement) in replacements {
        // A part within one that has been replaced is gone already.
        if copied <= range.start && range.start <= range.end {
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

/// A part of the text that hides something, and what is to take its place.
type Replacement = (Range<usize>, String);

fn hidden_parts(markdown: &str) -> Vec<Replacement> {
    let events = Vec::from_iter(Parser::new_ext(markdown, OPTIONS).into_offset_iter());
    let mut parts = definitions(markdown, &events);
    parts.extend(footnotes(markdown, &events));
    // Where the last event ended, which at the end of a link or a row is where its text ends.
    let mut text_end = 0;
    let mut rewritten_link = None;
    for (event, range) in &events {
        let source = &markdown[range.clone()];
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
                parts.push((range.clone(), format!("![]({})", address(dest_url))));
            }
            Event::Start(Tag::Link {
                link_type,
                dest_url,
                ..
            }) => {
                let has_brackets = !matches!(link_type, LinkType::Autolink | LinkType::Email);
                rewritten_link = has_brackets.then(|| format!("]({})", address(dest_url)));
            }
            Event::End(TagEnd::Link) => {
                parts.extend(rewritten_link.take().map(|end| (text_end..range.end, end)));
            }
            // A row's cells past those of the table's head are not shown.
            Event::End(TagEnd::TableRow) => {
                let rest = markdown
                    .get(text_end..range.end)
                    .unwrap_or_default()
                    .trim_end();
                if !rest.trim_matches(['|', ' ']).is_empty() {
                    parts.push((text_end..text_end + rest.len(), "|".into()));
                }
            }
            // Only the first word after a fence, which names the language, is kept.
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) => {
                let line = source.lines().next().unwrap_or_default();
                let info = line.trim_start_matches(['`', '~', ' ']);
                let hidden = info.trim_start_matches(|character: char| !character.is_whitespace());
                let end = range.start + line.len();
                parts.push((end - hidden.len()..end, String::new()));
            }
            _ => {}
        }
        text_end = match event {
            Event::Start(_) => range.start + 1,
            _ => range.end,
        };
    }
    parts
}

/// Removes the definitions of links, whose addresses are written into the links themselves. The parser
/// has no event for a definition, so each is found in a gap between the events.
fn definitions(markdown: &str, events: &[(Event, Range<usize>)]) -> Vec<Replacement> {
    let is_container = |tag: &Tag| {
        matches!(
            tag,
            Tag::BlockQuote(_) | Tag::List(_) | Tag::Item | Tag::FootnoteDefinition(_)
        )
    };
    let shown = events.iter().filter_map(|(event, range)| match event {
        Event::Start(tag) if is_container(tag) => None,
        Event::End(_) => None,
        _ => Some(range.clone()),
    });
    let mut parts = Vec::new();
    let mut gap_start = 0;
    for range in shown.chain(std::iter::once(markdown.len()..markdown.len())) {
        let gap = markdown.get(gap_start..range.start).unwrap_or_default();
        // The gap's last line belongs to what follows, and may hold the mark of a list or a footnote.
        let end = if range.is_empty() && range.end == markdown.len() {
            Some(gap.len())
        } else {
            gap.rfind('\n')
        };
        if let Some((start, end)) = gap.find('[').zip(end).filter(|(start, end)| start < end) {
            parts.push((gap_start + start..gap_start + end, String::new()));
        }
        gap_start = gap_start.max(range.end);
    }
    parts
}

/// Numbers the footnotes, as a forge does, and removes those that nothing refers to.
fn footnotes(markdown: &str, events: &[(Event, Range<usize>)]) -> Vec<Replacement> {
    let mut numbers = HashMap::new();
    let mut parts = Vec::new();
    for (event, range) in events {
        if let Event::FootnoteReference(label) = event {
            let next = numbers.len() + 1;
            let number = *numbers.entry(label.to_lowercase()).or_insert(next);
            parts.push((range.clone(), format!("[^{number}]")));
        }
    }
    for (event, range) in events {
        if let Event::Start(Tag::FootnoteDefinition(label)) = event {
            let label_end = markdown[range.clone()].find("]:");
            parts.push(match numbers.remove(&label.to_lowercase()).zip(label_end) {
                Some((number, end)) => (range.start..range.start + end, format!("[^{number}")),
                None => (range.clone(), String::new()),
            });
        }
    }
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
                "[a][HIDDEN]\n\n[HIDDEN]: u 'HIDDEN'\n[HIDDEN 2]: u",
                "[a](u)\n\n",
            ),
            ("[//]: # (a)\n[//]: # (HIDDEN)\n\nb", "\nb"),
            ("> a\n>\n> [//]: # (HIDDEN)\n> - b", "> a\n>\n> \n> - b"),
            (
                "a[^HIDDEN]\n\n[^HIDDEN]: b\n\n[^HIDDEN]: HIDDEN",
                "a[^1]\n\n[^1]: b\n\n",
            ),
            ("| a |\n| - |\n| b | HIDDEN |\nc", "| a |\n| - |\n| b |\nc"),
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
        let shown = "# a_b *c*\r\n\r\n`<!-- d -->` Vec<String> 1 < 2 [e](f)[^1] <https://a.example> [x] é\n\n- [ ] a\n\n| a | b |\n| - | - |\n| c |\n\n\
            ```html\n<!-- g --><img alt=\"h\">\n```\n\n<details><summary>i</summary>\n\n[^1]: j k\n";
        assert_eq!(visible_text(shown), shown);
    }

    #[test]
    fn no_text_causes_a_panic() {
        let pieces = Vec::from_iter(
            "<!--,-->,![,[,[^,],]:,(,),',\n,\n\n,```,~~~,<a,>, ,é,|,| - |,\t,\r,- ,\\".split(','),
        );
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = String::from_iter((0..16).map(|_| pieces[random.usize(..pieces.len())]));
            assert!(visible_text(&text).len() <= 8 * text.len(), "{text:?}");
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
