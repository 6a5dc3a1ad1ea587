//! Keeps a review's marks in the task's notes, so that the user can leave and come back.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::CommitId;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{State, Task};
use ftl_core::domain::verdict::Finding;

use super::task_document;
use crate::flow::context::Project;
use crate::flow::patch::approve::Answers;
use crate::flow::{Failure, Result};
use crate::ui;
use crate::ui::review::Marks;

/// What the review remembers about one round of a task.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedMarks {
    #[serde(skip)]
    folder: PathBuf,
    /// How many rounds of the task came before the one that was marked.
    round: usize,
    pub marks: Marks,
    pub undo: Option<Undo>,
}

/// The user's last change to the patch.
#[derive(Serialize, Deserialize)]
pub struct Undo {
    /// The task's commit before the change, and the marks and findings that it had.
    pub before: CommitId,
    pub marks: Marks,
    #[serde(default)]
    pub findings: Vec<Finding>,
    pub after: CommitId,
}

impl SavedMarks {
    fn empty(project: &Project, task: &Task) -> Self {
        Self {
            folder: project.home.task_notes(&task.id),
            round: task.earlier.len(),
            ..Self::default()
        }
    }

    fn path(&self) -> PathBuf {
        self.folder.join("review.v1.json")
    }

    fn load(project: &Project, task: &Task) -> Result<Self> {
        let empty = Self::empty(project, task);
        let path = empty.path();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(empty),
            read => read.at(&path)?,
        };
        let saved: Self = serde_json::from_slice(&bytes).map_err(|error| {
            let path = path.display();
            Failure::refused(format!("the marks of your review, in {path}, are damaged"))
                .caused_by(error)
                .hint(format!(
                    "`ftl review {}` starts again without them",
                    task.name
                ))
        })?;
        if saved.round != empty.round {
            return Ok(empty);
        }
        let folder = empty.folder;
        Ok(Self { folder, ..saved })
    }

    /// Loads the marks. If they cannot be read, this moves their file out of the way, and returns no
    /// marks and a message that says so.
    pub fn open(project: &Project, task: &Task) -> Result<(Self, Option<String>)> {
        if let Ok(saved) = Self::load(project, task) {
            return Ok((saved, None));
        }
        let empty = Self::empty(project, task);
        let aside = empty.path().with_extension("damaged");
        fs::rename(empty.path(), &aside).at(&empty.path())?;
        let aside = aside.display();
        let message = format!("Your earlier marks could not be read. Their file is now {aside}.");
        Ok((empty, Some(message)))
    }

    pub fn save(&self) -> Result<()> {
        let path = self.path();
        let write = || -> io::Result<()> {
            if self.marks.is_empty() && self.undo.is_none() {
                return if path.exists() {
                    fs::remove_file(&path)
                } else {
                    Ok(())
                };
            }
            create_private(&self.folder)?;
            let mut file = NamedTempFile::new_in(&self.folder)?;
            file.write_all(&serde_json::to_vec(self)?)?;
            file.as_file().sync_data()?;
            file.persist(&path)?;
            Ok(())
        };
        Ok(write().at(&path)?)
    }

    /// Saves, or warns. It suits a caller that has changed the task already, and has to go on.
    pub fn save_or_warn(&self) {
        if let Err(failure) = self.save() {
            crate::cli::warn_of(&failure);
        }
    }

    /// Drops everything, once the user has decided on the patch.
    pub fn clear(&mut self) {
        self.marks = Marks::default();
        self.undo = None;
        self.save_or_warn();
    }

    /// The last change to the patch, unless something else has changed the patch since.
    pub fn undo_for(&self, task: &Task) -> Option<&Undo> {
        let undo = self.undo.as_ref();
        undo.filter(|undo| Some(undo.after) == task.commit)
    }
}

/// Refuses to approve what the user skipped in a review that they left, unless `answers` names it.
/// A skip whose content has changed still counts, until a review has shown the change.
pub fn refuse_if_skipped(project: &Project, task: &Task, answers: &Answers) -> Result<()> {
    if task.state != State::Pending {
        return Ok(());
    }
    let saved = SavedMarks::load(project, task)?;
    if saved.marks.is_empty() {
        return Ok(());
    }
    let (mut document, _) = task_document::build(project, task)?;
    let lapsed = document.restore(&saved.marks);
    let named = || answers.allow.iter().chain(&answers.skip);
    let is_unnamed = |path: &&RepoPath| !named().any(|answer| path.is_within(answer));
    let mut skipped = document.paths_with_skips();
    skipped.retain(is_unnamed);
    let name = &task.name;
    if !skipped.is_empty() {
        let message = format!("in your review of `{name}`, you skipped all or part of");
        return Err(Failure::refused(message)
            .details(skipped)
            .hint(format!("approve it as you marked it, in `ftl review {name}`"))
            .hint("or name each file: `--skip PATH` leaves it out, and `--allow PATH` takes all of it"));
    }
    let lapsed: Vec<_> = lapsed.iter().filter(is_unnamed).collect();
    if !lapsed.is_empty() {
        let message =
            format!("what you skipped in your review of `{name}` has changed or moved since, in");
        return Err(Failure::refused(message)
            .details(lapsed)
            .hint(format!("read it as it is now, in `ftl review {name}`"))
            .hint(
                "or name each file that the patch still has, with `--skip PATH` or `--allow PATH`",
            ));
    }
    if document.comment_count() > 0 {
        ui::warn(format!(
            "your review of `{name}` has comments that were never sent"
        ));
    }
    Ok(())
}
