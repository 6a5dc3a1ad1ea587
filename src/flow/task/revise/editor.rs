//! Lets the user edit copies of a task's files in git's editor.
//!
//! The agent chose the files' names, and editors load settings and run tools by name: `.exrc`,
//! `.vscode/tasks.json`, `build.rs`. So the copies are plain files in one private folder, and each
//! name starts with a number. They stay until the task has the edits.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};

use ftl_core::domain::change::{Entry, Shape};
use ftl_core::domain::folder::create_private;
use ftl_core::domain::id::{CommitId, Token};
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{State, Status, Task};
use ftl_core::trusted::gate::{Gate, is_binary};

use super::Edit;
use super::revision::result_of;
use crate::flow::context::project::path_interpretations;
use crate::flow::context::{Context, Project};
use crate::flow::interrupt::DeferSignalsGuard;
use crate::flow::patch::worktree_edits::take_command;
use crate::flow::records::tasks;
use crate::flow::task::find_own;
use crate::flow::{Failure, Result};

const FOLDER_PREFIX: &str = "edit-";
/// The extension of the list that lies beside a folder of copies.
const LIST_EXTENSION: &str = "v1.json";
const MAX_NAME_CHARACTERS: usize = 100;
/// An editor that is given a file with one of these endings opens it as a project, or unpacks it.
const ACTIVE_ENDINGS: [&str; 12] = [
    "workspace",
    "project",
    "proj",
    ".sln",
    ".slnx",
    ".ipr",
    ".session",
    ".gpg",
    ".gz",
    ".tar",
    ".zip",
    ".vba",
];

/// A folder of copies, which may have been edited.
pub struct Copies {
    folder: PathBuf,
    list: List,
}

#[derive(Serialize, Deserialize)]
struct List {
    /// The commit that the files were copied from.
    base: CommitId,
    paths: Vec<RepoPath>,
}

/// Opens copies of `paths` in git's editor, and returns those that the user changed or deleted.
/// With no paths, it opens the patch's text files. A path that the task lacks starts empty.
///
/// Edited copies stay until [`replace_patch`](super::replace_patch) has saved the edits.
pub fn edit_in_editor(
    context: &Context,
    task: &Task,
    paths: &[RepoPath],
) -> Result<Vec<(RepoPath, Option<Entry>)>> {
    tasks::require_idle(task)?;
    find_own(context, &task.name)?;
    let files = text_files(context, task, paths)?;
    let editor = context.repo.editor().map_err(|error| {
        Failure::not_ready("git has no editor")
            .caused_by(error)
            .hint("name one with `git config --global core.editor EDITOR`")
    })?;
    let copies = Copies::create(context, task, &files)?;
    let ran = run_editor(context, &editor, &copies.files());
    let edits = copies.edits(context, task);
    if edits.as_ref().is_ok_and(Vec::is_empty) {
        copies.remove();
        return ran.and(edits);
    }
    ran.and(edits)
        .map_err(|failure| copies.mention_in(failure, task))
}

/// Resolves the paths that the user typed. A folder stands for the patch's text files in it.
pub fn editable_paths(project: &Project, task: &Task, typed: &[PathBuf]) -> Result<Vec<RepoPath>> {
    let repo = &project.repo;
    let result = repo.view(result_of(repo, task)?);
    let resolve = |typed: &PathBuf| {
        let meanings = Vec::from_iter(path_interpretations(repo, typed));
        let exists = |path: &&RepoPath| matches!(result.get(path), Ok(Some(_)));
        let chosen = meanings.iter().find(exists).or(meanings.first());
        chosen.cloned().ok_or_else(|| {
            Failure::usage(format!("`{}` is not in the project", typed.display()))
                .hint(format!("`ftl show {}` lists the task's files", task.name))
        })
    };
    typed.iter().map(resolve).collect()
}

/// Returns the folders in which earlier edits of the task were left.
pub fn kept_copies(project: &Project, task: &Task) -> Vec<PathBuf> {
    let is_edited = |copies: &Copies| !copies.edits(project, task).is_ok_and(|all| all.is_empty());
    let kept = Copies::all(project, task).filter(is_edited);
    kept.map(|copies| copies.folder).collect()
}

/// Returns the files to open, with their content.
fn text_files(
    context: &Context,
    task: &Task,
    asked: &[RepoPath],
) -> Result<Vec<(RepoPath, Vec<u8>)>> {
    let repo = &context.repo;
    let name = &task.name;
    let snapshot = repo.tree_of(task.snapshot)?;
    let result = result_of(repo, task)?;
    let view = repo.view(result);
    let in_patch = task
        .changes
        .iter()
        .filter(|file| file.status != Status::Deleted);
    let whole = [RepoPath::root()];
    let mut wanted = Vec::new();
    for path in if asked.is_empty() { &whole[..] } else { asked } {
        if view.get(path)?.is_some_and(|slot| slot.is_folder()) {
            let inside = in_patch.clone().filter(|file| file.path.is_within(path));
            wanted.extend(inside.map(|file| &file.path));
        } else {
            wanted.push(path);
        }
    }

    let base = repo.base(snapshot, &task.left_out)?;
    let gate_context = context.gate_context(&Default::default());
    let gate = Gate::new(&base, &gate_context)?;
    let mut read = repo.reader(snapshot, result, wanted.iter().copied())?;
    let mut files: Vec<(RepoPath, Vec<u8>)> = Vec::new();
    for path in wanted {
        let is_named = asked.contains(path);
        if is_named && !gate.wants(path, Shape::File { size: 0 })? {
            return Err(
                Failure::refused(format!("the gate withholds any change to `{path}`"))
                    .hint("edit it in your own files instead"),
            );
        }
        let content =
            match read(path)? {
                _ if files.iter().any(|(other, _)| other == path) => continue,
                None => Vec::new(),
                Some(Entry::File { content, .. }) if !is_binary(&content) => content.into(),
                Some(_) if !is_named => continue,
                Some(_) => {
                    return Err(Failure::usage(format!("`{path}` is not a text file")).hint(
                        format!("change it in `ftl worktree {name}`, then use `--from`"),
                    ));
                }
            };
        files.push((path.clone(), content));
    }
    if files.is_empty() {
        let what = match (task.state, asked) {
            (State::Empty, []) => "has no patch",
            (_, []) => "has no text file in its patch",
            _ => "changes no text file there",
        };
        return Err(Failure::usage(format!("`{name}` {what}"))
            .hint(format!("name a file: `ftl edit {name} PATH`")));
    }
    Ok(files)
}

/// Runs the editor as git does: through the shell, at the top of the user's working tree.
fn run_editor(project: &Project, editor: &str, files: &[PathBuf]) -> Result<()> {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{editor} \"$@\""), editor]);
    command.args(files).current_dir(project.repo.root());
    if !io::stdout().is_terminal() {
        command.stdout(io::stderr());
    }
    // Ctrl-C is a key like any other in some editors.
    let _signals = DeferSignalsGuard::new();
    let status = command.status().doing("start the editor")?;
    let failure = match status.code() {
        Some(0) => return Ok(()),
        None if status.signal() == Some(libc::SIGINT) => return Err(Failure::interrupted()),
        _ => Failure::refused(format!(
            "the editor `{editor}` failed ({status}), so the task is unchanged"
        )),
    };
    Err(failure.hint("`git config --global core.editor EDITOR` chooses another"))
}

impl Copies {
    fn create(project: &Project, task: &Task, files: &[(RepoPath, Vec<u8>)]) -> Result<Self> {
        let name = format!("{FOLDER_PREFIX}{}", Token::random()?.as_str());
        let folder = project.home.task_notes(&task.id).join(name);
        let folder = std::path::absolute(&folder).at(&folder)?;
        create_private(&folder).at(&folder)?;
        let list = List {
            base: task.commit.unwrap_or(task.snapshot),
            paths: files.iter().map(|(path, _)| path.clone()).collect(),
        };
        let copies = Self { folder, list };
        for (file, (_, content)) in copies.files().iter().zip(files) {
            fs::write(file, content).at(file)?;
        }
        // The list comes last, because a copy that it names and that is missing counts as deleted.
        let file = copies.folder.with_extension(LIST_EXTENSION);
        fs::write(&file, serde_json::to_vec(&copies.list)?).at(&file)?;
        Ok(copies)
    }

    fn all(project: &Project, task: &Task) -> impl Iterator<Item = Self> + use<> {
        let entries = fs::read_dir(project.home.task_notes(&task.id));
        entries.into_iter().flatten().flatten().filter_map(|entry| {
            let name = entry.file_name();
            let folder = entry.path();
            if !name.to_str()?.starts_with(FOLDER_PREFIX) || !folder.is_dir() {
                return None;
            }
            let json = fs::read(folder.with_extension(LIST_EXTENSION)).ok()?;
            let list = serde_json::from_slice(&json).ok()?;
            Some(Self { folder, list })
        })
    }

    /// Returns the copies that have exactly these edits, if there are any.
    pub fn holding(project: &Project, task: &Task, edits: &[Edit]) -> Option<Self> {
        let has_edits = |copies: &Self| copies.edits(project, task).is_ok_and(|own| own == edits);
        Self::all(project, task).find(|copies| !edits.is_empty() && has_edits(copies))
    }

    pub fn in_folder(project: &Project, task: &Task, folder: &Path) -> Option<Self> {
        let folder = folder.canonicalize().ok()?;
        Self::all(project, task)
            .find(|copies| copies.folder.canonicalize().is_ok_and(|own| own == folder))
    }

    pub fn base(&self) -> CommitId {
        self.list.base
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn files(&self) -> Vec<PathBuf> {
        let numbered = self.list.paths.iter().zip(1..);
        numbered
            .map(|(path, number)| self.folder.join(copy_name(number, path)))
            .collect()
    }

    /// Returns the copies that differ from what was copied.
    pub fn edits(&self, project: &Project, task: &Task) -> Result<Vec<Edit>> {
        let repo = &project.repo;
        let paths = &self.list.paths;
        let mut read = repo.reader(
            repo.tree_of(task.snapshot)?,
            repo.tree_of(self.base())?,
            paths,
        )?;
        let mut edits = Vec::new();
        for (path, file) in paths.iter().zip(self.files()) {
            let old = read(path)?;
            let new = match fs::read(&file) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                Ok(content) if content.is_empty() && old.is_none() => None,
                content => Some(Entry::File {
                    content: content.at(&file)?.into(),
                    executable: matches!(
                        old,
                        Some(Entry::File {
                            executable: true,
                            ..
                        })
                    ),
                }),
            };
            if new != old {
                edits.push((path.clone(), new));
            }
        }
        Ok(edits)
    }

    /// Adds to `failure` where the edits are, and how to go on with them.
    pub fn mention_in(&self, failure: Failure, task: &Task) -> Failure {
        failure
            .hint(format!("your edits are kept in {}", self.folder.display()))
            .hint(format!("`{}` takes them", take_command(task, &self.folder)))
    }

    /// Whatever cannot be removed now goes with the task.
    pub fn remove(&self) {
        let _ = fs::remove_file(self.folder.with_extension(LIST_EXTENSION));
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Names the copy of `path`. The name shows the path and keeps its extension, for highlighting.
fn copy_name(number: usize, path: &RepoPath) -> String {
    let plain = |letter: char| {
        if letter.is_alphanumeric() || ".-".contains(letter) {
            letter
        } else {
            '_'
        }
    };
    let text = String::from_utf8_lossy(path.as_bytes());
    let mut name: String = text.chars().map(plain).collect();
    while name.len() > MAX_NAME_CHARACTERS {
        name.remove(0);
    }
    let lower_case = name.to_lowercase();
    let is_active = ACTIVE_ENDINGS
        .iter()
        .any(|ending| lower_case.ends_with(ending));
    format!("{number}-{name}{}", if is_active { ".txt" } else { "" })
}
