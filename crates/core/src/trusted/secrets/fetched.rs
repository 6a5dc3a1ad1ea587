//! Secrets from a store, which take the place of the root's `.env`.

use std::collections::BTreeMap;

use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{Credential, EnvFile, SecretsError};
use crate::domain::path::RepoPath;

pub(super) const SOURCE: &str = "Secrets Manager";

/// The variables that were fetched from AWS Secrets Manager.
pub struct FetchedSecrets {
    /// The env file in which the sandbox finds their shadows.
    pub(super) file: EnvFile,
    variables: BTreeMap<String, Entry>,
}

struct Entry {
    /// The stored secret that it came from.
    secret: String,
    value: SecretString,
    /// Whether the value is a whole stored secret, rather than one member of a JSON object.
    is_whole: bool,
}

impl FetchedSecrets {
    /// Turns stored secrets into variables. A JSON object gives a variable for each member. Any
    /// other text gives one, named by the last segment of the secret's name.
    pub fn new(secrets: &[Credential]) -> Result<Self, SecretsError> {
        let mut variables = BTreeMap::<String, Entry>::new();
        for secret in secrets {
            #[expect(
                clippy::disallowed_methods,
                reason = "the parts are stored as secrets again"
            )]
            let text = secret.expose().trim_start_matches('\u{feff}');
            let (pairs, is_whole) = match serde_json::from_str(text) {
                Ok(Value::Object(members)) => (members.into_iter().map(member).collect(), false),
                _ => {
                    let path = secret.name().trim_end_matches('/');
                    let last = path.rsplit('/').next().unwrap_or_default();
                    (vec![(last.to_ascii_uppercase(), text.to_owned())], true)
                }
            };
            for (name, value) in pairs {
                let name = legal_name(&name);
                let secret = secret.name().to_owned();
                if value.contains('\0') {
                    return Err(SecretsError::FetchedValue { name, secret });
                }
                // Which of two wins would depend on the order of a listing.
                if let Some(other) = variables.get(&name)
                    && other.value.expose_secret() != value
                {
                    let secrets = [other.secret.clone(), secret];
                    return Err(SecretsError::FetchedTwice { name, secrets });
                }
                let value = value.into();
                variables.insert(
                    name,
                    Entry {
                        secret,
                        value,
                        is_whole,
                    },
                );
            }
        }
        let file = EnvFile::new(RepoPath::new(".env")?, Vec::new());
        Ok(Self { file, variables })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.variables
            .iter()
            .map(|(name, entry)| (name.as_str(), entry.value.expose_secret()))
    }

    /// Whether `name` was stored as a secret of its own. It then counts as a secret, however
    /// harmless it looks.
    pub(super) fn is_whole_secret(&self, name: &str) -> bool {
        self.variables.get(name).is_some_and(|entry| entry.is_whole)
    }
}

fn member((name, value): (String, Value)) -> (String, String) {
    match value {
        Value::String(text) => (name, text),
        Value::Null => (name, String::new()),
        other => (name, other.to_string()),
    }
}

fn legal_name(name: &str) -> String {
    let name = name
        .trim()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    if name.starts_with(|first: char| !first.is_ascii_digit()) {
        name
    } else {
        format!("_{name}")
    }
}
