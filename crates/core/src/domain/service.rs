//! A server that a project's commands need, such as a database.

use std::collections::BTreeMap;
use std::num::{NonZeroU16, NonZeroU64};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// One entry of the `services` setting, which `docs/services.md` describes.
///
/// Every key is optional here, because each settings file is read on its own and may give only some
/// of them. An empty text turns off the value from an earlier file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Service {
    command: Option<String>,
    image: Option<String>,
    args: Option<String>,
    ready: Option<String>,
    pub port: Option<NonZeroU16>,
    /// How many seconds it may take to become ready.
    pub timeout: Option<NonZeroU64>,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,
}

impl Service {
    /// The shell command that starts it inside the sandbox.
    pub fn command(&self) -> Option<&str> {
        unless_empty(&self.command)
    }

    /// The image that it runs from, in a container beside the sandbox.
    pub fn image(&self) -> Option<&str> {
        unless_empty(&self.image)
    }

    /// What replaces the image's `CMD`, quoted as for a shell.
    pub fn args(&self) -> Option<&str> {
        unless_empty(&self.args)
    }

    /// A shell command that must succeed, once the port answers, for the service to be ready.
    pub fn ready(&self) -> Option<&str> {
        unless_empty(&self.ready)
    }

    /// Whether its `command` or `image` was emptied, and nothing took its place.
    pub fn is_off(&self) -> bool {
        let was_given = self.command.is_some() || self.image.is_some();
        was_given && self.command().is_none() && self.image().is_none()
    }
}

fn unless_empty(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|t| !t.is_empty())
}

/// Reads environment variables. A number or a boolean counts as its text.
fn variables<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variable = |(name, value): (String, Value)| {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(D::Error::custom(format!("{name:?} cannot name a variable")));
        }
        match value {
            Value::String(text) if !text.contains('\0') => Ok((name, text)),
            Value::Number(_) | Value::Bool(_) => Ok((name, value.to_string())),
            _ => Err(D::Error::custom(format!(
                "the value of {name} must be text"
            ))),
        }
    };
    let given = BTreeMap::<String, Value>::deserialize(from)?;
    given.into_iter().map(variable).collect()
}
