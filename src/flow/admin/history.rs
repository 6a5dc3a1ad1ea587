//! Where FTL's shell keeps its history, and which lines must stay out of it.

use std::path::PathBuf;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::io_error::IoContext;
use ftl_core::trusted::gate::Gate;

use crate::flow::Result;
use crate::flow::context::Project;

/// Returns the path of the history file, creating `$FTL_HOME` if needed.
pub fn file(project: &Project) -> Result<PathBuf> {
    let home = project.home.home().path();
    create_private(home).at(home)?;
    Ok(home.join("history"))
}

/// Whether the line has one of the project's secrets, or text shaped like a credential.
pub fn holds_secret(project: &Project, line: &str) -> Result<bool> {
    let repo = &project.repo;
    let gate_context = project.load_context()?.current_gate_context()?;
    let empty_tree = repo.base(repo.tree_of(None)?, &[])?;
    let findings = Gate::new(&empty_tree, &gate_context)?.check_message(line.as_bytes());
    Ok(!findings.is_empty())
}
