//! From a pending patch to a branch, and on to the working tree.

pub mod adopt;
pub mod apply;
pub mod approve;
pub mod check;
mod commits;
pub mod earlier;
pub mod export;
pub mod fetched;
mod file;
pub mod hooks;
mod incoming;
pub mod land;
pub mod merged;
pub mod moved;
pub(super) mod proof;
mod replay;
mod rounds;
pub mod settle;
pub mod shown;
mod span;
mod versions;
pub mod withheld;

use super::Failure;
use crate::domain::task::{State, WrongState};

impl From<WrongState> for Failure {
    fn from(error: WrongState) -> Self {
        if error.state == State::Running {
            return super::tasks::still_running(&error.name);
        }
        Self::refused(&error).hint(format!("`ftl diff {}` shows its patch", error.name))
    }
}
