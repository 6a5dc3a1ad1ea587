//! Changes a task's patch without an agent: by hand, or by bringing in the user's newer files.
//!
//! - `edit` and `sync` each work out the task's new files. `editor` lets the user edit copies.
//! - `revision` gates those files, saves the task, and tests it again.
//! - `workspace` then gives the same files to the task's sandbox. `withheld` finds what that
//!   would destroy.

mod edit;
mod editor;
mod revision;
mod sync;
mod withheld;
pub(super) mod workspace;

use ftl_core::domain::change::Entry;
use ftl_core::domain::path::RepoPath;

pub use self::edit::{replace_patch, restore_patch, take_edits_from};
pub use self::editor::{edit_in_editor, editable_paths, kept_copies};
pub use self::sync::{resolving_prompt, sync};

/// What a path is to hold, as a checkout shows it. None deletes it.
type Edit = (RepoPath, Option<Entry>);
