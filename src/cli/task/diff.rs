use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{ChangedPath, Task};
use ftl_repo::Repo;

use crate::flow::context::{Invocation, Project};
use crate::flow::interrupt::DeferSignalsGuard;
use crate::flow::patch::fetched::TaskOrBranchName;
use crate::flow::{Failure, Result, background};
use crate::ui::review::{Origin, ReviewDocument};
use crate::ui::{self, To, diff, escape, pager};

/// The width of `--stat` where there is no terminal to measure, as in git.
const DEFAULT_COLUMNS: u16 = 80;

/// Show a task's patch
///
/// In a terminal, it opens in git's pager. When piped, it is printed in the form that `git apply`
/// takes. For a running task, it is the work so far.
#[derive(clap::Args)]
pub struct Arguments {
    /// A task's name, or an ftl/ branch that you fetched
    name: TaskOrBranchName,
    #[command(flatten)]
    options: DiffOptions,
}

/// Which part of a patch to show, and how.
#[derive(clap::Args, Default)]
struct DiffOptions {
    /// Show only these files, folders or patterns, written as for git
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show only how many lines change in each file
    #[arg(long)]
    stat: bool,
    /// Do not use the pager
    #[arg(long)]
    no_pager: bool,
}

/// The files of a patch that the user asked for.
struct Selection {
    old: ObjectId,
    /// `old` with the changes to those files, and no others.
    new: ObjectId,
    changes: Vec<ChangedPath>,
}

pub fn run(invocation: &Invocation, Arguments { name, options }: Arguments) -> Result<()> {
    let project = Project::here(invocation)?;
    show_with(&project, &super::show::find(&project, &name)?, &options)
}

/// Shows the whole patch.
pub fn show(project: &Project, task: &Task, is_paged: bool) -> Result<()> {
    let options = DiffOptions {
        no_pager: !is_paged,
        ..DiffOptions::default()
    };
    show_with(project, task, &options)
}

fn show_with(project: &Project, task: &Task, options: &DiffOptions) -> Result<()> {
    print(
        &project.repo,
        &background::current_work(project, task)?,
        options,
    )
}

/// Of the task, this reads only the name, `snapshot`, `commit`, `changes` and `findings`.
fn print(repo: &Repo, task: &Task, options: &DiffOptions) -> Result<()> {
    let Selection { old, new, changes } = select(repo, task, &options.paths)?;
    let is_terminal = io::stdout().is_terminal();
    let text = if options.stat {
        let size = console::Term::stdout().size_checked();
        let columns = size.map_or(DEFAULT_COLUMNS, |(_, columns)| columns);
        paint_stat(&repo.stat_text(old, new, columns)?.to_str_lossy())
    } else if is_terminal {
        let mut document = ReviewDocument::new(task.name.to_string(), &task.findings);
        let patch = repo.changes(old, new)?;
        document.add(Origin::Patch, diff::files(&patch, &changes));
        document.render(To::Stdout)
    } else {
        return Ok(ui::output(repo.patch_text(old, new)?)?);
    };
    if options.no_pager || !is_terminal {
        return Ok(ui::output(text)?);
    }
    let pager = repo.pager()?;
    // The pager handles Ctrl-C itself.
    let _deferred = DeferSignalsGuard::new();
    Ok(pager::show(&pager, pager::LIKE_GIT, &text, To::Stdout).doing("show the diff")?)
}

/// Selects the files that `paths` match, or all of them if there is no path. Each path must match
/// something, so that a mistyped one cannot leave a file out of a patch unnoticed.
fn select(repo: &Repo, task: &Task, paths: &[PathBuf]) -> Result<Selection> {
    let old = repo.tree_of(task.snapshot)?;
    let mut new = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    let mut changes = task.changes.clone();
    for path in paths {
        if matching(repo, task, std::slice::from_ref(path))?.is_empty() {
            return Err(no_match(repo, task, path));
        }
    }
    if !paths.is_empty() {
        changes = matching(repo, task, paths)?;
        new = repo.tree_with_only(old, new, &changes)?;
    }
    Ok(Selection { old, new, changes })
}

fn matching(repo: &Repo, task: &Task, paths: &[PathBuf]) -> Result<Vec<ChangedPath>> {
    let mut pathspecs = repo.pathspecs(paths).ok_or_else(|| {
        let typed: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        Failure::usage(format!(
            "`{}` is not a path inside this repository",
            typed.join(" ")
        ))
    })?;
    let changes = task.changes.iter();
    let matches = changes.filter(|change| pathspecs.match_change(change));
    Ok(matches.cloned().collect())
}

fn no_match(repo: &Repo, task: &Task, path: &Path) -> Failure {
    let name = &task.name;
    let path = path.display();
    let failure = Failure::usage(format!("`{path}` matches no file that `{name}` changes"));
    let from_top = format!(":/{path}");
    if matching(repo, task, &[from_top.clone().into()]).is_ok_and(|found| !found.is_empty()) {
        return failure.hint(format!(
            "a path starts from the current folder; write `{from_top}` to start from the top of the repository"
        ));
    }
    failure.hint(format!("`ftl diff {name} --stat` lists those files"))
}

/// Escapes git's `--stat`, and colours the bar that ends each file's line.
fn paint_stat(stat: &str) -> String {
    let paint_line = |line: &str| {
        let text = line.trim_end_matches(['+', '-']);
        let bar = &line[text.len()..];
        let (added, removed) = bar.split_at(bar.trim_end_matches('-').len());
        format!(
            "{}{}{}\n",
            escape::line(text),
            To::Stdout.paint(added).green(),
            To::Stdout.paint(removed).red()
        )
    };
    stat.lines().map(paint_line).collect()
}
