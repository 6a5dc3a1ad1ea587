//! A model's reply, and the ways in which it can be incomplete.

use super::{MAX_TOKENS_VARIABLE, Prompt};

/// No real context is so small that it holds fewer tokens than this. A lower count comes from a
/// gateway that does not count, or from a cache.
const SMALLEST_CONTEXT: u64 = 512;

/// A model's answer, with the tokens that it used.
#[derive(Default)]
pub struct Reply {
    pub text: String,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// Why `text` must not be taken for a whole answer.
    pub flaw: Option<Flaw>,
}

/// Why a reply that arrived is not a whole answer to the whole prompt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error(
        "its reply was cut short at the limit on tokens, which its reasoning counts against; {MAX_TOKENS_VARIABLE} allows more"
    )]
    CutShort,
    #[error("it refused to answer ({0})")]
    Refused(String),
    #[error("it stopped before the end ({0})")]
    Stopped(String),
    #[error(
        "it read only {0} tokens of a longer prompt; give it a larger context, or choose another model"
    )]
    PromptCut(u64),
}

impl Flaw {
    /// Reads any provider's stop reason. Compatible servers have many words for a normal end, so an
    /// unknown reason counts as one.
    pub fn of_stop_reason(reason: &str) -> Option<Self> {
        match reason.to_ascii_lowercase().as_str() {
            "length"
            | "max_tokens"
            | "incomplete"
            | "model_length"
            | "model_context_window_exceeded" => Some(Self::CutShort),
            "refusal"
            | "content_filter"
            | "content_filtered"
            | "guardrail_intervened"
            | "safety"
            | "recitation"
            | "blocklist"
            | "prohibited_content"
            | "spii"
            | "language" => Some(Self::Refused(reason.into())),
            "error"
            | "failed"
            | "abort"
            | "cancelled"
            | "other"
            | "pause_turn"
            | "malformed_model_output" => Some(Self::Stopped(reason.into())),
            _ => None,
        }
    }

    /// Detects a server that dropped much of the prompt, from the tokens that it says it read.
    pub(super) fn of_input_tokens(prompt: &Prompt, counted: u64) -> Option<Self> {
        let least: usize = prompt.texts().map(least_tokens).sum();
        (SMALLEST_CONTEXT..least as u64)
            .contains(&counted)
            .then_some(Self::PromptCut(counted))
    }
}

/// A lower bound on the tokens in `text`. Tokenizers give nearly every word and number at least
/// one, and the margin is for those that they join.
fn least_tokens(text: &str) -> usize {
    let words = text.split(|c: char| !c.is_alphanumeric());
    words.filter(|word| !word.is_empty()).count() * 9 / 10
}
