//! A setting that `ftl init` offers.

#[derive(Clone, Debug, PartialEq)]
pub struct Proposal {
    /// Says what was found, and what agreeing lets an agent do.
    pub question: String,
    /// A JSON object, merged as a layer of settings is.
    pub settings: serde_json::Value,
    /// Whether it describes this machine, and so stays out of the project's `.ftlconfig`.
    pub is_personal: bool,
    /// Whether `--yes` passes over it: it opens more than downloads, or a stranger's file suggested it.
    pub needs_answer: bool,
}
