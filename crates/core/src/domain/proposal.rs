//! A setting that `ftl init` offers.

/// A change to the settings, with the question that asks the user to agree to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    /// Says what was found, and what agreeing lets an agent do.
    pub question: String,
    /// The settings to add: a JSON object, which is merged like any layer of settings.
    pub settings: serde_json::Value,
    /// Whether it describes this machine, and so stays out of the project's `.ftlconfig`.
    pub is_personal: bool,
    /// Whether `--yes` skips it, so that only an explicit answer accepts it. That is so if it opens
    /// more than downloads, or if a stranger's file suggested it.
    pub needs_answer: bool,
}
