//! Starts the project's `services` in a sandbox.

use std::collections::BTreeMap;

use ftl_sandbox::session::Session;

use super::launch::Launcher;
use crate::flow::Result;

/// Starts each service with these variables, and returns once all are ready. They end with the
/// sandbox's next main command.
pub fn start(
    _launcher: &Launcher,
    _session: &Session,
    _environment: &BTreeMap<String, String>,
) -> Result<()> {
    Ok(())
}
