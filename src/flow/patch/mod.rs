//! Takes a pending patch to its branch, and from there to the working tree.
//!
//! - Approving: `approve` gates the patch, `message` words it, and `commits` commits it.
//!   `kept_commits` keeps the agent's own commits, and `stacked` puts one task on top of another.
//!   `moved` deals with a branch that the user has changed since.
//! - Applying: `apply` gates the change again. `rounds`, `earlier` and `versions` find the base of
//!   the merge, `incoming` merges, and `land` writes the files or undoes that. `recovery` cleans up
//!   after a crash.
//! - Other people's changes: `fetched` reads a branch, and `file` reads a patch file.
//! - Other ways out: `export` makes mails and worktrees, and `withheld` recovers withheld files.

pub mod adopt;
pub mod apply;
pub mod approve;
pub mod commits;
pub mod earlier;
pub mod export;
pub mod fetched;
pub(super) mod file;
pub mod forecast;
mod incoming;
mod kept_commits;
pub mod land;
pub mod message;
pub mod moved;
pub mod recovery;
mod replay;
mod rounds;
pub mod shown;
pub(super) mod signers;
mod span;
mod stacked;
mod versions;
pub mod withheld;
pub mod worktree_edits;

use ftl_core::domain::task::{State, WrongState};

use super::Failure;

impl From<WrongState> for Failure {
    fn from(error: WrongState) -> Self {
        if error.state == State::Running {
            return super::records::tasks::still_running(&error.name);
        }
        Self::refused(&error).hint(format!("`ftl diff {}` shows its patch", error.name))
    }
}
