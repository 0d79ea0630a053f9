//! Finds the tests in a Rust source file: test functions, `#[cfg(test)]` items and doctests.
//!
//! The file is only split into tokens and items, so that new syntax and macros do no harm.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use proc_macro2::{Delimiter, Group, TokenStream, TokenTree};

use super::parts::{self, InlineTest, Part, PartKind, number_repeated_key};

const MAX_DEPTH: usize = 32;
const KEYWORDS: [&str; 12] = [
    "fn",
    "mod",
    "struct",
    "enum",
    "union",
    "trait",
    "impl",
    "type",
    "static",
    "use",
    "macro_rules",
    "const",
];

#[derive(Default)]
struct Item {
    /// The attributes, without the documentation.
    attributes: Vec<String>,
    docs: String,
    docs_range: Range<usize>,
    /// The tokens after the attributes.
    tokens: Vec<TokenTree>,
    range: Range<usize>,
}

pub fn exchange(code: &str, donor: &str) -> String {
    parts::exchange(code, donor, |text| {
        let mut parts = Vec::new();
        with_tokens(text, |tokens| {
            add_parts(tokens, "", 0..text.len(), &mut parts);
        });
        parts
    })
}

/// Returns the donor's text if it has an example that `text` lacks.
pub fn exchange_markdown(text: &str, donor: &str) -> String {
    let own = examples_in(text);
    let has_all = examples_in(donor)
        .iter()
        .all(|example| own.contains(example));
    if has_all { text } else { donor }.into()
}

pub fn tests(text: &str) -> Vec<InlineTest> {
    let mut found = FoundTests::default();
    with_tokens(text, |tokens| found.add_items(tokens, false, 0));
    let FoundTests {
        functions,
        helpers,
        mut doctests,
    } = found;
    for (name, text) in functions {
        let mut content = BTreeSet::new();
        let mut pending = vec![&text];
        while let Some(text) = pending.pop() {
            if content.insert(text.clone()) {
                pending.extend(text.split(' ').filter_map(|word| helpers.get(word)));
            }
        }
        doctests.push(InlineTest { name, content });
    }
    doctests
}

/// A file that cannot be split into tokens has no tests, and does not compile either.
fn with_tokens(text: &str, read: impl FnOnce(TokenStream)) {
    if let Ok(tokens) = text.parse() {
        read(tokens);
    }
    // The library keeps each text that it has read, to find the positions of its tokens.
    proc_macro2::extra::invalidate_current_thread_spans();
}

/// Adds the parts of a file or a module. `parent` is its key, and `inside` the range of its items.
fn add_parts(tokens: TokenStream, parent: &str, inside: Range<usize>, parts: &mut Vec<Part>) {
    let mut add = |key: String, range, kind| parts.push(Part { key, range, kind });
    add(parent.into(), inside.end..inside.end, PartKind::End);
    let (own, items) = split_items(tokens, inside.start);
    add(
        format!("{parent} docs"),
        own.docs_range.clone(),
        own.docs_part(),
    );
    let mut counts = HashMap::new();
    for item in items {
        let is_test_code = item.is_test_code();
        let key = format!("{parent}\n{is_test_code} {}", item.title());
        let key = number_repeated_key(key, &mut counts);
        let (part_key, range, kind) = if is_test_code {
            let parent = parent.into();
            (
                key.clone(),
                item.range.clone(),
                PartKind::TestCode { parent },
            )
        } else {
            (
                format!("{key} outer docs"),
                item.docs_range.clone(),
                item.docs_part(),
            )
        };
        parts.push(Part {
            key: part_key,
            range,
            kind,
        });
        if let Some(body) = item.inner_items()
            && !is_test_code
            && key.matches('\n').count() < MAX_DEPTH
        {
            let inside = body.span_open().byte_range().end..body.span_close().byte_range().start;
            add_parts(body.stream(), &key, inside, parts);
        }
    }
}

#[derive(Default)]
struct FoundTests {
    functions: Vec<(String, String)>,
    helpers: HashMap<String, String>,
    doctests: Vec<InlineTest>,
}

impl FoundTests {
    fn add_items(&mut self, tokens: TokenStream, is_in_test_code: bool, depth: usize) {
        for item in split_items(tokens, 0).1 {
            let is_test_code = is_in_test_code || item.is_test_code();
            let name = item.name().unwrap_or_default();
            let text = || item.attributes.join(" ") + " " + &flatten(item.tokens.iter().cloned());
            for example in examples_in(&item.docs) {
                let (name, content) = (name.clone(), [example].into());
                self.doctests.push(InlineTest { name, content });
            }
            if item.is_test_function() {
                self.functions.push((name, text()));
            } else if let Some(body) = item.inner_items().filter(|_| depth < MAX_DEPTH) {
                self.add_items(body.stream(), is_test_code, depth + 1);
            } else if is_test_code && item.keyword().is_some_and(|(_, word)| word != "use") {
                *self.helpers.entry(name).or_default() += &text();
            }
        }
    }
}

/// Splits tokens into items. The first result has the inner documentation, which begins at `start`
/// if there is none.
fn split_items(tokens: TokenStream, start: usize) -> (Item, Vec<Item>) {
    let mut container = Item {
        docs_range: start..start,
        ..Item::default()
    };
    let mut items = Vec::new();
    let mut open: Option<Item> = None;
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let start = token.span().byte_range().start;
        let item = open.get_or_insert_with(|| Item {
            range: start..start,
            docs_range: start..start,
            ..Item::default()
        });
        if item.tokens.is_empty() && is_punctuation(&token, '#') {
            let is_inner = tokens.next_if(|next| is_punctuation(next, '!')).is_some();
            if let Some(TokenTree::Group(attribute)) = tokens.next() {
                if is_inner {
                    container.add_attribute(start, &attribute);
                    open = None;
                } else {
                    item.add_attribute(start, &attribute);
                }
            }
            continue;
        }
        item.range.end = token.span().byte_range().end;
        let has_ended = is_punctuation(&token, ';')
            || (braces(&token).is_some() && !item.ends_with_semicolon());
        item.tokens.push(token);
        if has_ended {
            items.extend(open.take());
        }
    }
    (container, items)
}

impl Item {
    fn add_attribute(&mut self, start: usize, attribute: &Group) {
        let text = flatten(attribute.stream());
        let Some(literal) = text.strip_prefix("doc = ") else {
            return self.attributes.push(text);
        };
        if self.docs.is_empty() {
            self.docs_range.start = start;
        }
        self.docs_range.end = attribute.span().byte_range().end;
        self.docs += &(literal.trim().trim_matches('"').replace("\\n", "\n") + "\n");
    }

    fn docs_part(&self) -> PartKind {
        let examples = examples_in(&self.docs);
        PartKind::Docs { examples }
    }

    /// Returns the word that says what kind of item this is, and its position.
    fn keyword(&self) -> Option<(usize, &'static str)> {
        let is_word =
            |token: &TokenTree, word| matches!(token, TokenTree::Ident(one) if one == word);
        let mut found = self
            .tokens
            .iter()
            .take(8)
            .enumerate()
            .filter_map(|(at, token)| {
                Some((at, *KEYWORDS.iter().find(|word| is_word(token, **word))?))
            });
        match (found.next()?, found.next()) {
            ((at, "const"), Some(function @ (next, "fn"))) if next <= at + 2 => Some(function),
            (first, _) => Some(first),
        }
    }

    fn name(&self) -> Option<String> {
        let after = self.tokens.iter().skip(self.keyword()?.0 + 1);
        let mut names = after.filter(|token| matches!(token, TokenTree::Ident(_)));
        Some(names.next()?.to_string())
    }

    /// Returns what tells the item from its siblings.
    fn title(&self) -> String {
        match (self.keyword(), self.name()) {
            (Some((_, keyword)), Some(name)) if !["impl", "use"].contains(&keyword) => {
                format!("{keyword} {name}")
            }
            _ => flatten(
                self.tokens
                    .iter()
                    .filter(|one| braces(one).is_none())
                    .cloned(),
            ),
        }
    }

    fn ends_with_semicolon(&self) -> bool {
        matches!(
            self.keyword(),
            Some((_, "const" | "static" | "type" | "use"))
        )
    }

    /// Returns the body of a module, an `impl`, a trait or a call of a macro.
    fn inner_items(&self) -> Option<&Group> {
        let has_items = matches!(self.keyword(), None | Some((_, "mod" | "impl" | "trait")));
        braces(self.tokens.last()?).filter(|_| has_items)
    }

    fn is_test_function(&self) -> bool {
        self.attributes.iter().any(|attribute| {
            let path = attribute.split('(').next().unwrap_or_default();
            let name = path.split_whitespace().last().unwrap_or_default();
            ["test", "rstest", "test_case", "quickcheck"].contains(&name)
        })
    }

    /// A macro that replaces an assertion counts too, as it changes what every later test checks.
    fn is_test_code(&self) -> bool {
        let is_for_tests = |attribute: &String| {
            attribute.starts_with("cfg ( test )") || attribute.starts_with("cfg ( all ( test ")
        };
        let replaces_assertion = matches!(self.keyword(), Some((_, "macro_rules")))
            && self.name().is_some_and(|name| {
                ["assert", "assert_eq", "assert_ne", "panic"].contains(&name.as_str())
            });
        self.is_test_function() || self.attributes.iter().any(is_for_tests) || replaces_assertion
    }
}

fn is_punctuation(token: &TokenTree, character: char) -> bool {
    matches!(token, TokenTree::Punct(found) if found.as_char() == character)
}

fn braces(token: &TokenTree) -> Option<&Group> {
    match token {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Some(group),
        _ => None,
    }
}

/// Returns the code blocks of a doc comment, with their attributes and without white space.
fn examples_in(docs: &str) -> Vec<String> {
    let blocks = docs.split("```").skip(1).step_by(2);
    blocks
        .map(|block| block.split_whitespace().collect())
        .collect()
}

/// Joins tokens with spaces. Commas are left out, since a formatter adds and removes them. This
/// does not recurse, so deep nesting cannot overflow the stack.
fn flatten(tokens: impl IntoIterator<Item = TokenTree>) -> String {
    let mut text = String::new();
    let mut open = vec![(TokenStream::from_iter(tokens).into_iter(), "")];
    while let Some((tokens, closer)) = open.last_mut() {
        match tokens.next() {
            Some(TokenTree::Group(group)) => {
                text += "( ";
                open.push((group.stream().into_iter(), ") "));
            }
            Some(token) if is_punctuation(&token, ',') => {}
            Some(token) => text += &format!("{token} "),
            None => {
                text += closer;
                open.pop();
            }
        }
    }
    text
}
