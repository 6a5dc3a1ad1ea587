//! Parses model names as LiteLLM spells them, and finds the address of a model's provider.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use url::Url;

use ftl_core::domain::provider::Provider;

use super::ModelError;

/// Returns the base URL of `provider`, ending in `/`. Only the host's own environment can override
/// it.
pub(super) fn address(
    provider: Provider,
    host_env: &BTreeMap<String, String>,
) -> Result<Url, ModelError> {
    let facts = provider.facts();
    let url_from = |&name: &&'static str| {
        Some((name, host_env.get(name)?.trim())).filter(|(_, url)| !url.is_empty())
    };
    let (variable, text) = facts
        .url_variables
        .iter()
        .find_map(url_from)
        .unwrap_or(("", facts.url));
    let text = text.trim_end_matches('/');
    let text = match provider {
        Provider::Anthropic if !text.ends_with("/v1") => format!("{text}/v1/"),
        Provider::Ollama if !text.contains(':') => format!("http://{text}:11434/"),
        Provider::Ollama if !text.contains("://") => format!("http://{text}/"),
        _ => format!("{text}/"),
    };
    let url = Url::parse(&text)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or(ModelError::BadAddress(variable))
}

fn provider_of_bare_name(id: &str) -> Option<Provider> {
    let id = id.to_ascii_lowercase();
    Provider::ALL
        .into_iter()
        .find(|provider| provider.facts().serves(&id))
}

/// A model's full name: its provider, and that provider's id for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelName {
    pub provider: Provider,
    pub id: String,
}

impl ModelName {
    /// The model that FTL asks when the settings name none.
    pub fn small(provider: Provider) -> Self {
        Self {
            provider,
            id: provider.facts().small_model.into(),
        }
    }

    /// Returns whether `other`, an agent's `--model`, names this model. It may do so by an alias or
    /// through another provider.
    pub fn is_same_as(&self, other: &str) -> bool {
        let own = model_words(&self.id);
        let other = model_words(other);
        let is_claude = own.first().is_some_and(|word| word == "claude");
        // A Claude model also goes by one word of its name, such as `haiku`.
        let is_alias = is_claude && matches!(&other[..], [alias] if own.contains(alias));
        own == other || is_alias
    }
}

/// Splits a model's name into words, without its provider, Bedrock version and release date.
fn model_words(name: &str) -> Vec<String> {
    let name = name.rsplit('/').next().unwrap_or_default();
    let name = name.to_ascii_lowercase();
    let name = name.rsplit("anthropic.").next().unwrap_or_default();
    let name = name.split("-v1:").next().unwrap_or_default();
    let is_release = |word: &&str| *word == "latest" || (word.len() == 8 && word.starts_with("20"));
    name.split(['-', '.'])
        .filter(|word| !is_release(word))
        .map(String::from)
        .collect()
}

impl FromStr for ModelName {
    type Err = ModelError;

    fn from_str(text: &str) -> Result<Self, ModelError> {
        let text = text.trim();
        let named = match text.split_once('/') {
            None => provider_of_bare_name(text).zip(Some(text)),
            Some((prefix, id)) => {
                let prefix = prefix.to_ascii_lowercase();
                let prefix = prefix
                    .trim_end_matches("_chat")
                    .trim_end_matches("_converse");
                let provider = Provider::ALL
                    .into_iter()
                    .find(|provider| provider.facts().prefix == prefix);
                provider.zip(Some(id.trim_start_matches("converse/")))
            }
        };
        // The name is untrusted: a cloned project may choose it, and some providers put it in the
        // URL's path.
        let is_plain = |id: &str| {
            id.starts_with(|first: char| first.is_ascii_alphanumeric())
                && id.len() <= 256
                && id
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "._-:/@".contains(c))
                && !id.contains("..")
                && !id.contains("::")
        };
        match named.filter(|(_, id)| is_plain(id)) {
            Some((provider, id)) => Ok(Self {
                provider,
                id: id.into(),
            }),
            None => Err(ModelError::BadName(text.chars().take(80).collect())),
        }
    }
}

impl fmt::Display for ModelName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}/{}", self.provider.facts().prefix, self.id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_its_provider() {
        for (typed, meant) in [
            (" claude-haiku-4-5 ", "anthropic/claude-haiku-4-5"),
            ("gpt-4o-mini", "openai/gpt-4o-mini"),
            ("gemini-2.5-flash", "gemini/gemini-2.5-flash"),
            (
                "us.amazon.nova-lite-v1:0",
                "bedrock/us.amazon.nova-lite-v1:0",
            ),
            ("bedrock/converse/us.amazon.nova", "bedrock/us.amazon.nova"),
            ("Ollama_chat/qwen3:8b", "ollama/qwen3:8b"),
            ("openrouter/openai/gpt-4o", "openrouter/openai/gpt-4o"),
        ] {
            assert_eq!(typed.parse::<ModelName>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn a_bad_name_is_answered_with_every_prefix() {
        let message = ModelError::BadName(String::new()).to_string();
        for provider in Provider::ALL {
            assert!(message.contains(provider.facts().prefix), "{provider:?}");
        }
    }

    #[test]
    fn a_name_cannot_steer_the_request() {
        for name in [
            "llama3",
            "other/x",
            "openai/",
            "gemini/../files",
            "gemini/x?key=",
            "openai/ollama::x",
            "openai///host.test",
        ] {
            assert!(name.parse::<ModelName>().is_err(), "{name}");
        }
    }

    #[test]
    fn the_same_model_is_known_by_its_other_names() {
        let haiku = ModelName::small(Provider::Anthropic);
        for name in [
            "haiku",
            "claude-haiku-4-5",
            "openrouter/anthropic/claude-haiku-4.5",
            Provider::Bedrock.facts().small_model,
        ] {
            assert!(haiku.is_same_as(name), "{name}");
        }
        assert!(!haiku.is_same_as("sonnet"));
        assert!(!ModelName::small(Provider::OpenAi).is_same_as("gpt-4o"));
    }
}
