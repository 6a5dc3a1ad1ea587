//! What a task may spend on models, and what models cost.

use serde::{Deserialize, Serialize};

/// The most that a task may spend over all its turns. A field that is None sets no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    pub dollars: Option<f64>,
    /// Input and output tokens together.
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
}

/// What a model costs, in dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Price {
    pub input: f64,
    pub output: f64,
}
