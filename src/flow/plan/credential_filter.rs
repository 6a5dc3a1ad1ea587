//! Keeps credentials out of text that leaves this machine.

use ftl_core::domain::verdict::Level;
use ftl_core::trusted::gate::{Gate, GateContext};
use ftl_repo::Repo;
use ftl_services::outreach::inert;

use crate::flow::Result;
use crate::flow::context::Context;

/// Searches outgoing text for credentials, with the gate's own rules.
pub struct CredentialFilter<'a> {
    repo: &'a Repo,
    gate_context: GateContext,
}

impl<'a> CredentialFilter<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        Ok(Self {
            repo: &context.repo,
            gate_context: context.current_gate_context()?,
        })
    }

    /// Returns whether `text` holds a known secret, a shadow or anything that looks like a
    /// credential.
    pub fn holds_credential(&self, text: &str) -> Result<bool> {
        let base = self.repo.base(self.repo.empty_tree(), &[])?;
        let findings = Gate::new(&base, &self.gate_context)?.check_message(text.as_bytes());
        Ok(findings.iter().any(|finding| finding.level != Level::Warn))
    }

    /// Masks the secrets in `text`, or replaces all of it with a notice if a credential remains.
    /// Invisible characters are removed first, since they could hide a secret from the search.
    pub fn clean(&self, text: &str) -> Result<String> {
        let text = self.gate_context.known.mask(&inert::text(text));
        if self.holds_credential(&text)? {
            return Ok("(left out, since it holds a credential)".into());
        }
        Ok(text)
    }
}
