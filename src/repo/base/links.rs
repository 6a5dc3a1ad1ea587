//! Lists the links in a tree without reading the whole tree each time.
//!
//! The gate needs every link, because any of them can give a changed file a held name. The list for
//! one tree is kept, and the list for the next is worked out from the difference between the two.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::domain::path::RepoPath;

/// A list that took fewer folders or differences than this to make is not worth a write.
const WORTH_SAVING: usize = 32;
/// A few git objects can spell a tree of billions of folders.
const MAX_FOLDERS: usize = 2_000_000;

/// The latest list, shared by the clones of a `Repo`.
#[derive(Clone, Default)]
pub struct LinkCache {
    /// Keeps a list between commands. A missing or damaged file only costs time.
    file: Option<PathBuf>,
    latest: Arc<Mutex<Option<LinkList>>>,
}

#[derive(Serialize, Deserialize)]
struct LinkList {
    tree: String,
    links: BTreeSet<RepoPath>,
}

impl LinkCache {
    fn load(&self) -> Option<LinkList> {
        serde_json::from_slice(&std::fs::read(self.file.as_ref()?).ok()?).ok()
    }

    fn save(&self, list: &LinkList) -> Option<()> {
        let file = self.file.as_ref()?;
        let draft = tempfile::NamedTempFile::new_in(file.parent()?).ok()?;
        std::fs::write(&draft, serde_json::to_vec(list).ok()?).ok()?;
        draft.persist(file).ok().map(drop)
    }
}
