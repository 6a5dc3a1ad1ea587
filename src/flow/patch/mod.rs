//! From a pending patch to a branch, and on to the working tree.

pub mod adopt;
pub mod apply;
pub mod approve;
mod commits;
pub mod earlier;
pub mod export;
pub mod fetched;
pub(super) mod file;
mod incoming;
pub mod land;
pub mod moved;
pub mod recovery;
mod replay;
mod rounds;
pub mod shown;
pub(super) mod signers;
mod span;
mod versions;
pub mod withheld;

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
