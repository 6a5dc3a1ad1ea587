//! Who serves a model, told from its name as LiteLLM spells it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use url::Url;

use super::ModelError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Anthropic,
    OpenAi,
    Gemini,
    OpenRouter,
    Bedrock,
    Ollama,
}

pub struct Facts {
    pub prefix: &'static str,
    /// In order of preference.
    pub keys: &'static [&'static str],
    /// Host variables that name another address, in order of preference.
    pub url_variables: &'static [&'static str],
    pub url: &'static str,
    /// The model that FTL takes when the settings name none.
    pub small: &'static str,
}

/// Sent as a bearer token, as gateways expect.
pub(super) const ANTHROPIC_TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";

impl Provider {
    /// In the order in which their keys are tried.
    pub const ALL: [Self; 6] = [
        Self::Anthropic,
        Self::OpenAi,
        Self::Gemini,
        Self::OpenRouter,
        Self::Bedrock,
        Self::Ollama,
    ];

    pub fn facts(self) -> Facts {
        match self {
            Self::Anthropic => Facts {
                prefix: "anthropic",
                keys: &["ANTHROPIC_API_KEY", ANTHROPIC_TOKEN],
                url_variables: &["ANTHROPIC_BASE_URL"],
                url: "https://api.anthropic.com",
                small: "claude-haiku-4-5-20251001",
            },
            Self::OpenAi => Facts {
                prefix: "openai",
                keys: &["OPENAI_API_KEY"],
                url_variables: &["OPENAI_BASE_URL", "OPENAI_API_BASE"],
                url: "https://api.openai.com/v1",
                small: "gpt-4o-mini",
            },
            Self::Gemini => Facts {
                prefix: "gemini",
                keys: &["GEMINI_API_KEY"],
                url_variables: &["GEMINI_API_BASE"],
                url: "https://generativelanguage.googleapis.com/v1beta",
                small: "gemini-flash-latest",
            },
            Self::OpenRouter => Facts {
                prefix: "openrouter",
                keys: &["OPENROUTER_API_KEY"],
                url_variables: &["OPENROUTER_API_BASE"],
                url: "https://openrouter.ai/api/v1",
                small: "anthropic/claude-haiku-4.5",
            },
            // The SDK chooses the address, and may sign requests in place of a key.
            Self::Bedrock => Facts {
                prefix: "bedrock",
                keys: &["AWS_BEARER_TOKEN_BEDROCK"],
                url_variables: &[],
                url: "https://bedrock-runtime.us-east-1.amazonaws.com",
                small: "global.anthropic.claude-haiku-4-5-20251001-v1:0",
            },
            // It has no key, so it is never chosen unasked.
            Self::Ollama => Facts {
                prefix: "ollama",
                keys: &[],
                url_variables: &["OLLAMA_API_BASE", "OLLAMA_HOST"],
                url: "http://localhost:11434",
                small: "",
            },
        }
    }

    pub fn small_model(self) -> ModelName {
        ModelName {
            provider: self,
            id: self.facts().small.into(),
        }
    }

    /// Where it is, unless a variable names another address.
    pub fn host(self) -> &'static str {
        self.facts().url.split('/').nth(2).unwrap_or_default()
    }

    /// Whether `host` is the provider's own.
    pub fn is_at(self, host: &str) -> bool {
        match self {
            Self::Bedrock => host.starts_with("bedrock-runtime."),
            _ => self.host() == host,
        }
    }

    /// Where requests go, ending in `/`. Only the host's own variables have a say.
    pub(super) fn address(self, host_env: &BTreeMap<String, String>) -> Result<Url, ModelError> {
        let facts = self.facts();
        let set = |&name: &&'static str| {
            Some((name, host_env.get(name)?.trim())).filter(|(_, url)| !url.is_empty())
        };
        let (variable, text) = facts
            .url_variables
            .iter()
            .find_map(set)
            .unwrap_or(("", facts.url));
        let text = text.trim_end_matches('/');
        let text = match self {
            Self::Anthropic if !text.ends_with("/v1") => format!("{text}/v1/"),
            Self::Ollama if !text.contains(':') => format!("http://{text}:11434/"),
            Self::Ollama if !text.contains("://") => format!("http://{text}/"),
            _ => format!("{text}/"),
        };
        let url = Url::parse(&text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.ok_or(ModelError::BadAddress(variable))
    }

    fn of_bare_name(id: &str) -> Option<Self> {
        let id = id.to_ascii_lowercase();
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| id.starts_with(prefix));
        let vendors = ["anthropic", "amazon", "meta", "mistral"];
        if starts(&["claude"]) {
            Some(Self::Anthropic)
        } else if starts(&["gpt-", "chatgpt", "o1", "o3", "o4"]) {
            Some(Self::OpenAi)
        } else if starts(&["gemini"]) {
            Some(Self::Gemini)
        } else {
            let is_bedrocks =
                id.contains('.') && id.split('.').take(2).any(|part| vendors.contains(&part));
            is_bedrocks.then_some(Self::Bedrock)
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelName {
    pub provider: Provider,
    pub id: String,
}

impl ModelName {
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
            None => Provider::of_bare_name(text).zip(Some(text)),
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
        let haiku = Provider::Anthropic.small_model();
        for name in [
            "haiku",
            "claude-haiku-4-5",
            "openrouter/anthropic/claude-haiku-4.5",
            Provider::Bedrock.facts().small,
        ] {
            assert!(haiku.is_same_as(name), "{name}");
        }
        assert!(!haiku.is_same_as("sonnet"));
        assert!(!Provider::OpenAi.small_model().is_same_as("gpt-4o"));
    }
}
