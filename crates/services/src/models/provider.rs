//! Who serves a model, told from its name as LiteLLM spells it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use url::Url;

use ftl_core::domain::provider::Provider;

use super::ModelError;

/// Where requests to `provider` go, ending in `/`. Only the host's own variables have a say.
pub(super) fn address(
    provider: Provider,
    host_env: &BTreeMap<String, String>,
) -> Result<Url, ModelError> {
    let facts = provider.facts();
    let set = |&name: &&'static str| {
        Some((name, host_env.get(name)?.trim())).filter(|(_, url)| !url.is_empty())
    };
    let (variable, text) = facts
        .url_variables
        .iter()
        .find_map(set)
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
        .find(|one| one.facts().serves(&id))
}

/// A model, by its provider and that provider's id for it.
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

    /// Whether an agent's `--model` means this model, by an alias or through another provider.
    pub fn is_same_as(&self, other: &str) -> bool {
        let words = |name: &str| {
            let name = name
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_ascii_lowercase();
            let name = name.rsplit("anthropic.").next().unwrap_or_default();
            let name = name.split("-v1:").next().unwrap_or_default();
            let is_release =
                |word: &&str| *word == "latest" || (word.len() == 8 && word.starts_with("20"));
            Vec::from_iter(
                name.split(['-', '.'])
                    .filter(|word| !is_release(word))
                    .map(String::from),
            )
        };
        let own = words(&self.id);
        let other = words(other);
        own == other
            || matches!(&other[..], [alias] if own.first().is_some_and(|word| word == "claude") && own.contains(alias))
    }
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
                    .find(|one| one.facts().prefix == prefix);
                provider.zip(Some(id.trim_start_matches("converse/")))
            }
        };
        // A cloned project may choose the name, and some providers put it in the URL's path.
        let is_plain = |id: &str| {
            id.starts_with(|first: char| first.is_ascii_alphanumeric())
                && id.len() <= 256
                && id
                    .chars()
                    .all(|one| one.is_ascii_alphanumeric() || "._-:/@".contains(one))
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
