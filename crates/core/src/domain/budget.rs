//! What a task may spend on models, and what models cost.

mod prices;
#[cfg(test)]
mod tests;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::task::Usage;

pub use self::prices::{Price, Prices, Tokens};

/// Sums of prices are not exact, so a cost this close to the limit has reached it.
const ROUNDING_ERROR: f64 = 1e-12;

/// The most that a task may spend over all its turns. A field that is None sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    #[serde(deserialize_with = "dollars_setting")]
    pub dollars: Option<f64>,
    /// Input and output tokens together.
    #[serde(deserialize_with = "tokens_setting")]
    pub tokens: Option<u64>,
}

impl Budget {
    pub fn is_unlimited(&self) -> bool {
        *self == Self::default()
    }

    /// Returns this budget, with the limits of `other` where it sets none.
    pub fn or(self, other: Self) -> Self {
        Self {
            dollars: self.dollars.or(other.dollars),
            tokens: self.tokens.or(other.tokens),
        }
    }

    /// Returns only the limits that `usage` has reached, or None if it has reached neither.
    pub fn reached_by(self, usage: Usage) -> Option<Self> {
        let cost = usage.dollars.unwrap_or(0.0) + ROUNDING_ERROR;
        let tokens = usage.input_tokens.saturating_add(usage.output_tokens);
        let reached = Self {
            dollars: self.dollars.filter(|&limit| cost >= limit),
            tokens: self.tokens.filter(|&limit| tokens >= limit),
        };
        (!reached.is_unlimited()).then_some(reached)
    }
}

/// Why a limit cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    #[error("give an amount of dollars above zero, such as 5 or 0.50")]
    Dollars,
    #[error("give a whole number of tokens above zero, such as 200000, 200k or 2M")]
    Tokens,
}

/// Reads an amount such as `5`, `0.50` or `$5`.
pub fn parse_dollars(text: &str) -> Result<f64, LimitError> {
    let number = text.trim().trim_matches('$').trim();
    let amount = number.parse::<f64>().ok();
    amount
        .filter(|amount| amount.is_finite() && *amount > 0.0)
        .ok_or(LimitError::Dollars)
}

/// Reads a count such as `200000`, `200,000`, `200k` or `1.5M`.
pub fn parse_tokens(text: &str) -> Result<u64, LimitError> {
    let text = text.trim().to_ascii_lowercase();
    let (number, scale) = match (text.strip_suffix('k'), text.strip_suffix('m')) {
        (Some(number), _) => (number, 1e3),
        (_, Some(number)) => (number, 1e6),
        _ => (text.as_str(), 1.0),
    };
    // In `1,5M` the comma is a decimal point, and dropping it would give ten times the limit.
    let mut groups = number.split([',', '_']).skip(1);
    if groups.any(|group| group.len() != 3) {
        return Err(LimitError::Tokens);
    }
    let number = number.replace([',', '_'], "").parse::<f64>().ok();
    number
        .map(|number| number * scale)
        .filter(|count| *count >= 1.0 && (count - count.round()).abs() < 1e-6)
        .map(|count| count.round() as u64)
        .ok_or(LimitError::Tokens)
}

fn dollars_setting<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<f64>, D::Error> {
    limit_setting(setting, parse_dollars)
}

fn tokens_setting<'de, D: Deserializer<'de>>(setting: D) -> Result<Option<u64>, D::Error> {
    limit_setting(setting, parse_tokens)
}

/// Reads a limit that is a number, or text as its flag takes it.
fn limit_setting<'de, D: Deserializer<'de>, T>(
    setting: D,
    parse: fn(&str) -> Result<T, LimitError>,
) -> Result<Option<T>, D::Error> {
    let text = match Value::deserialize(setting)? {
        Value::Null => return Ok(None),
        Value::String(text) => text,
        other => other.to_string(),
    };
    parse(&text).map(Some).map_err(D::Error::custom)
}
