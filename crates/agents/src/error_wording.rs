//! Recognises the errors that providers distinguish only by their wording.
//!
//! Every CLI passes the provider's message on, and a gateway may put any provider behind any CLI,
//! so all adapters share these phrases.

const CONTEXT_OVERFLOW: [&str; 14] = [
    "context length",
    "context limit",
    "context size",
    "context window",
    "input is too long",
    "input token count",
    "max prompt tokens",
    "maximum prompt length",
    "prompt is too long",
    "prompt token count",
    "prompt too long",
    "payload too large",
    "request entity too large",
    "request too large",
];
const SPENDING_LIMIT: [&str; 10] = [
    "budget has been exceeded",
    "credit balance",
    "insufficient quota",
    "key limit exceeded",
    "out of budget",
    "out of credits",
    "quota exceeded",
    "spend cap",
    "spend limit",
    "usage limit",
];
const RATE_LIMIT: [&str; 4] = [
    "rate limit",
    "resourceexhausted",
    "throttling",
    "too many requests",
];

/// Returns true if the message says that the conversation is too long for the model.
pub fn is_context_overflow(message: &str) -> bool {
    has_phrase(message, &CONTEXT_OVERFLOW)
}

/// Returns true if the message says that the account's money or quota is used up.
pub fn is_spending_limit(message: &str) -> bool {
    has_phrase(message, &SPENDING_LIMIT)
}

pub fn is_rate_limit(message: &str) -> bool {
    has_phrase(message, &RATE_LIMIT)
}

/// Looks for a phrase, in prose or in an error code such as `context_length_exceeded`.
pub fn has_phrase(message: &str, phrases: &[&str]) -> bool {
    let words = message.to_lowercase().replace(['_', '-'], " ");
    phrases.iter().any(|phrase| words.contains(phrase))
}
