//! What each provider calls its counts of tokens, and how they add up.

use crate::domain::budget::Tokens;

/// English has about four bytes in a token, so this errs on the high side.
const BYTES_PER_TOKEN: u64 = 3;

/// Where a reply or an event has its usage, as a path from its top. The same names elsewhere may
/// be the model's own words, such as the arguments of a tool.
const USAGE_PLACES: [&str; 8] = [
    "usage/",
    "message/usage/",
    "response/usage/",
    "metadata/usage/",
    "x_groq/usage/",
    "usageMetadata/",
    "response/usageMetadata/",
    "amazon-bedrock-invocationMetrics/",
];

/// Returns about how many tokens there are in this many bytes.
pub(super) fn estimate(bytes: u64) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN)
}

/// What a reply has shown so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reading {
    pub reported: Tokens,
    /// An estimate of the tokens that the model has written since the provider last gave a count.
    pub unreported_output: u64,
    pub bytes: u64,
    pub is_json: bool,
}

/// The counts that one reply has given. A stream repeats them as running totals, so each keeps its
/// highest value.
#[derive(Default)]
pub(super) struct Counts {
    whole: Fields,
    /// The sums over Anthropic's `iterations`. They include compaction, which its totals leave out.
    steps: Fields,
}

#[derive(Default)]
struct Fields {
    /// The input, without `read_besides` and `written_besides`.
    input: u64,
    read_besides: u64,
    written_besides: u64,
    /// The input with all that was cached, for an API that has such a count.
    prompt: u64,
    read_within: u64,
    written_within: u64,
    written_for_an_hour: u64,
    tool_input: u64,
    output: u64,
    thoughts: u64,
    total: u64,
}

impl Counts {
    /// Notes the number at `path`, if it is a count. Returns whether it is a count of output.
    pub fn note(&mut self, path: &str, number: u64) -> bool {
        let mut places = USAGE_PLACES.iter();
        let name = match (places.find_map(|place| path.strip_prefix(place)), path) {
            (Some(name), _) => name,
            // Ollama's counts are at the top.
            (None, "prompt_eval_count") => "prompt_tokens",
            (None, "eval_count") => "completion_tokens",
            (None, _) => return false,
        };
        if let Some(name) = name.strip_prefix("iterations/*/") {
            if let Some(field) = self.steps.named(name) {
                *field = field.saturating_add(number);
            }
            return false;
        }
        if let Some(field) = self.whole.named(name) {
            *field = number.max(*field);
        }
        number > 0 && is_output(name)
    }

    /// Notes that a list starts at `path`.
    pub fn start_list(&mut self, path: &str) {
        if path == "usage/iterations" {
            self.steps = Fields::default();
        }
    }

    pub fn tokens(&self) -> Tokens {
        let size = |tokens: &Tokens| tokens.input.saturating_add(tokens.output);
        std::cmp::max_by_key(self.steps.tokens(), self.whole.tokens(), size)
    }
}

fn is_output(name: &str) -> bool {
    matches!(
        name,
        "output_tokens"
            | "completion_tokens"
            | "outputTokens"
            | "outputTokenCount"
            | "candidatesTokenCount"
    )
}

impl Fields {
    fn named(&mut self, name: &str) -> Option<&mut u64> {
        Some(match name {
            "input_tokens" | "inputTokens" | "inputTokenCount" => &mut self.input,
            "cache_read_input_tokens" | "cacheReadInputTokens" | "cacheReadInputTokenCount" => {
                &mut self.read_besides
            }
            "cache_creation_input_tokens"
            | "cacheWriteInputTokens"
            | "cacheWriteInputTokenCount" => &mut self.written_besides,
            "prompt_tokens" | "promptTokenCount" => &mut self.prompt,
            "input_tokens_details/cached_tokens"
            | "prompt_tokens_details/cached_tokens"
            | "cachedContentTokenCount" => &mut self.read_within,
            "input_tokens_details/cache_write_tokens"
            | "prompt_tokens_details/cache_write_tokens" => &mut self.written_within,
            "cache_creation/ephemeral_1h_input_tokens" => &mut self.written_for_an_hour,
            "toolUsePromptTokenCount" => &mut self.tool_input,
            "thoughtsTokenCount" => &mut self.thoughts,
            "total_tokens" => &mut self.total,
            _ if is_output(name) => &mut self.output,
            _ => return None,
        })
    }

    fn tokens(&self) -> Tokens {
        let besides = self.read_besides.saturating_add(self.written_besides);
        // A gateway may give the same input in the terms of two APIs.
        let input = self.prompt.max(self.input.saturating_add(besides));
        let input = input.saturating_add(self.tool_input);
        // Some providers count reasoning only in the total.
        let output = self.output.saturating_add(self.thoughts);
        Tokens {
            input,
            cache_read: self.read_besides.max(self.read_within),
            cache_write: self.written_besides.max(self.written_within),
            cache_write_hour: self.written_for_an_hour,
            output: output.max(self.total.saturating_sub(input)),
        }
    }
}
