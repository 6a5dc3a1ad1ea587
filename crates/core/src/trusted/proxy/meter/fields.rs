//! The fields of a request's body that bear on its cost, and which API has which.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::route::model_in;

/// The output that a call is taken to allow, if it sets no limit.
const DEFAULT_MAX_OUTPUT: u64 = 128_000;

/// The fields of all APIs together.
#[derive(Default, Deserialize)]
pub(super) struct Fields {
    pub model: Option<String>,
    /// The models that OpenRouter falls back to.
    pub models: Option<Vec<String>>,
    pub stream: Option<bool>,
    pub stream_options: Option<StreamOptions>,
    pub background: Option<bool>,
    max_tokens: Option<f64>,
    max_completion_tokens: Option<f64>,
    max_output_tokens: Option<f64>,
    n: Option<f64>,
    #[serde(rename = "generationConfig", alias = "generation_config")]
    gemini: Option<GeminiLimits>,
    #[serde(rename = "inferenceConfig")]
    bedrock: Option<BedrockLimits>,
    pub service_tier: Option<String>,
    pub speed: Option<String>,
    pub previous_response_id: Option<IgnoredAny>,
    pub conversation: Option<IgnoredAny>,
    #[serde(rename = "cachedContent", alias = "cached_content")]
    pub cached_content: Option<IgnoredAny>,
}

#[derive(Deserialize)]
pub(super) struct StreamOptions {
    pub include_usage: Option<bool>,
}

#[derive(Deserialize)]
struct GeminiLimits {
    #[serde(rename = "maxOutputTokens", alias = "max_output_tokens")]
    max_output: Option<f64>,
    #[serde(rename = "candidateCount", alias = "candidate_count")]
    answers: Option<f64>,
}

#[derive(Deserialize)]
struct BedrockLimits {
    #[serde(rename = "maxTokens")]
    max_output: Option<f64>,
}

impl Fields {
    /// Returns the most tokens that all of the answers can have, for a call to a plain `path`.
    pub fn max_output(&self, path: &str) -> u64 {
        // Some servers read a limit of 0 or -1 as none.
        let limit = self.limit(path).filter(|&limit| limit >= 1.0);
        let limit = limit.map_or(DEFAULT_MAX_OUTPUT, |limit| limit as u64);
        let answers = [self.n, self.gemini.as_ref().and_then(|it| it.answers)];
        let answers = answers.into_iter().flatten().fold(1.0, f64::max);
        limit.saturating_mul(answers as u64)
    }

    /// Returns the limit that the API at `path` obeys. A server may ignore another API's field.
    fn limit(&self, path: &str) -> Option<f64> {
        let bedrock = self.bedrock.as_ref().and_then(|it| it.max_output);
        let model = model_in(path).unwrap_or_default();
        match path.rsplit(['/', ':']).next()? {
            "completions" if path.ends_with("/chat/completions") => {
                let both = [self.max_tokens, self.max_completion_tokens];
                both.into_iter().flatten().reduce(f64::max)
            }
            "completions" | "messages" => self.max_tokens,
            "responses" => self.max_output_tokens,
            "generatecontent" | "streamgeneratecontent" => self.gemini.as_ref()?.max_output,
            "converse" | "converse-stream" => bedrock,
            // These take the body in the format of the model's maker.
            "invoke" | "invoke-with-response-stream" if model.contains("anthropic.") => {
                self.max_tokens
            }
            "invoke" | "invoke-with-response-stream" if model.contains("amazon.nova") => bedrock,
            _ => None,
        }
    }
}
