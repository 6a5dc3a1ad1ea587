//! One entry of the `secrets` setting.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;
use serde::{Deserialize, Serialize};

use crate::domain::host::{HostPattern, stored_as_text};

/// The user's settings for one variable. `docs/secrets.md` explains each field.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SecretSetting {
    pub hosts: Vec<HostPattern>,
    pub r#in: Vec<Place>,
    pub shape: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pass: Option<bool>,
    /// Overrules FTL's own guess at whether the value is a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<bool>,
}

/// A part of a request where a shadow is swapped, besides the authentication headers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Place {
    Query,
    Body,
    Header(HeaderName),
}

/// The error for an entry of `in` that names no part of a request.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a place for a secret: write `query`, `body` or `header:NAME`")]
pub struct PlaceError(String);

impl FromStr for Place {
    type Err = PlaceError;

    fn from_str(text: &str) -> Result<Self, PlaceError> {
        match text.trim().to_ascii_lowercase().as_str() {
            "query" => Ok(Self::Query),
            "body" => Ok(Self::Body),
            other => other
                .strip_prefix("header:")
                .and_then(|name| name.trim().parse().ok())
                .map(Self::Header)
                .ok_or_else(|| PlaceError(text.into())),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Query => out.write_str("query"),
            Self::Body => out.write_str("body"),
            Self::Header(name) => write!(out, "header:{name}"),
        }
    }
}

stored_as_text!(Place);
