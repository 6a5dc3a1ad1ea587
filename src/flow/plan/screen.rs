//! Keeps credentials out of text that leaves this machine.

use ftl_core::domain::verdict::Level;
use ftl_core::trusted::gate::{Gate, GateContext};
use ftl_repo::Repo;
use ftl_services::outreach::inert;

use crate::flow::Result;
use crate::flow::context::Context;

pub struct Screen<'a> {
    repo: &'a Repo,
    gate_context: GateContext,
}

impl<'a> Screen<'a> {
    pub fn new(context: &'a Context) -> Result<Self> {
        Ok(Self {
            repo: &context.repo,
            gate_context: context.current_gate_context()?,
        })
    }

    /// A known secret, a shadow, or anything of a credential's shape.
    pub fn holds_credential(&self, text: &str) -> Result<bool> {
        let base = self.repo.base(self.repo.empty_tree(), &[])?;
        let findings = Gate::new(&base, &self.gate_context)?.check_message(text.as_bytes());
        Ok(findings.iter().any(|finding| finding.level != Level::Warn))
    }

    /// Invisible characters go first, or they could hide a secret from the search.
    pub fn clean(&self, text: &str) -> Result<String> {
        let text = self.gate_context.known.mask(&inert::text(text));
        Ok(match self.holds_credential(&text)? {
            true => "(left out, since it holds a credential)".into(),
            false => text,
        })
    }
}
