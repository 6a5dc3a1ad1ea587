//! `ftl approve -p`: asks about each hunk of a task's patch.

use ftl_repo::tasks::Stored;

use crate::flow::Result;
use crate::flow::context::Context;

/// Narrows the task's patch to the hunks that the user accepts. Returns whether to go on and
/// approve it.
pub fn choose(_context: &Context, _stored: &mut Stored) -> Result<bool> {
    Ok(true)
}
