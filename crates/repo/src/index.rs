//! Updates the user's index after FTL has changed their working tree.

use std::collections::HashSet;

use bstr::ByteSlice;

use crate::git::Call;
use crate::journal::UndoStep;
use crate::tree::Difference;
use crate::{Repo, Result};

impl Repo {
    /// Puts the new side of each difference in the index.
    pub fn stage(&self, differences: &[Difference]) -> Result<()> {
        let mut removals: Vec<u8> = Vec::new();
        let mut additions: Vec<u8> = Vec::new();
        for Difference { path, new, .. } in differences {
            let line = |start: String| [start.as_bytes(), b"\t", path.as_bytes(), b"\0"].concat();
            match new {
                Some(slot) => {
                    additions.extend(line(format!("{} {}", slot.kind.as_octal_str(), slot.id)))
                }
                None => removals.extend(line(format!("0 {}", self.objects.object_hash().null()))),
            }
        }
        let call = self.update_index().args(["-z", "--index-info"]);
        call.input([removals, additions].concat()).run()?;
        self.flush_in_git_folder("index")
    }

    fn update_index(&self) -> Call {
        let settings = self.flush_settings();
        self.git
            .call_with("update-index", &settings)
            .in_own_process_group()
    }

    /// Makes git notice the files that `step` deleted outside a sparse checkout. Git does not take
    /// such a file for deleted until its skip-worktree bit is cleared.
    pub fn show_deletions(&self, step: &UndoStep) -> Result<()> {
        if !self.is_sparse() {
            return Ok(());
        }
        let differences = self.diff(self.tree_of(step.before)?, self.tree_of(step.after)?)?;
        let deleted = differences.iter().filter(|file| file.new.is_none());
        let deleted: HashSet<_> = deleted.map(|file| file.path.as_bytes()).collect();
        if deleted.is_empty() {
            return Ok(());
        }
        let listed = self.git.call("ls-files").args(["-z", "-t"]).run()?;
        let skipped = listed
            .split_str("\0")
            .filter_map(|line| line.strip_prefix(b"S "));
        let paths: Vec<_> = skipped.filter(|path| deleted.contains(path)).collect();
        if paths.is_empty() {
            return Ok(());
        }
        let call = self.update_index();
        let call = call.args(["--no-skip-worktree", "-z", "--stdin"]);
        call.input(bstr::join("\0", paths)).run().map(drop)
    }

    /// Tells the index the size and date of files that were just written.
    pub fn refresh_index(&self) -> Result<()> {
        let call = self.update_index().args(["-q", "--refresh"]);
        call.run_accepting(&[0, 1]).map(drop)
    }
}
