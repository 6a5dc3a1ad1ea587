//! Runs the gate for CI and hooks (`ftl check`).
//!
//! It runs no git filter and writes nothing to the repository. It takes no rule from the working
//! tree, which may hold the very change that is being checked. It looks there only for ignored
//! files that the change would make visible to git.

mod commits;
mod graph;
pub mod report;
mod rules;

use std::path::{Path, PathBuf};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::thread::join_scoped;
use ftl_core::trusted::gate::Gate;
use ftl_repo::Repo;
use ftl_repo::history::Commit;

use self::commits::CommitChecker;
use self::report::{Report, ReportOptions};
use crate::flow::context::project::path_interpretations;
use crate::flow::patch::file;
use crate::flow::{Failure, Result};

/// Where a range starts if the user names none: the first of these that exists.
const DEFAULT_BASES: [&str; 4] = ["@{upstream}", "origin/HEAD", "main", "master"];

/// What `ftl check` examines.
pub enum Subject {
    /// A range of commits. `elsewhere` holds revisions and ref patterns whose commits are left out.
    Range {
        range: Option<String>,
        elsewhere: Vec<String>,
    },
    Staged,
    Patch(PathBuf),
}

/// The flags that say how strict a check is.
#[derive(Default)]
pub struct Options {
    pub require_approval: bool,
    pub secrets_only: bool,
    /// The branch that a hook is checking. If set, a task's commits go through the whole gate, and
    /// the others only through the credential lint.
    pub hook_branch: Option<String>,
    pub allow: Vec<RepoPath>,
}

/// Runs the gate on `subject`. `allow` holds the paths given to `--allow`, as the user typed them.
pub fn check(subject: &Subject, mut options: Options, allow: &[PathBuf]) -> Result<Report> {
    let mut repo = Repo::discover_any()?;
    for typed in allow {
        options.allow.push(allowed_path(&repo, typed)?);
    }
    let repo_for_env_files = repo.clone();
    let _scratch = repo.write_to_scratch()?;
    let (env_files, resolved) = std::thread::scope(|scope| {
        let env_files = scope.spawn(move || {
            if repo_for_env_files.is_bare() {
                return Ok(Vec::new());
            }
            repo_for_env_files.listed_env_files().map_err(Failure::from)
        });
        let resolved = match subject {
            Subject::Range { range, elsewhere } => {
                resolve_range(&repo, range.as_deref(), elsewhere)
            }
            Subject::Staged => Ok(("the index".into(), repo.head(), Vec::new())),
            Subject::Patch(path) => Ok((path.display().to_string(), repo.head(), Vec::new())),
        };
        (join_scoped(env_files), resolved)
    });
    let (title, base, commits) = resolved?;
    let mut report = Report::new(title);
    let base = repo.tree_of(base)?;
    let gate_context = rules::gate_context(&repo, base, env_files, &mut report.warnings)?;
    let checker = CommitChecker {
        base,
        gate_context: &gate_context,
        options: &options,
        path_count: Default::default(),
    };
    let report_options = ReportOptions {
        commit: None,
        secrets_only: options.secrets_only,
        allowed: &options.allow,
        approved: &[],
    };
    match subject {
        Subject::Range { .. } => checker.check_range(&repo, &commits, &mut report)?,
        Subject::Staged if repo.is_bare() => {
            return Err(Failure::usage("a bare repository has no index"));
        }
        Subject::Staged => {
            let tree = repo.edit(base, &repo.staged(base)?)?;
            let parents: Vec<_> = repo.head().into_iter().chain(repo.merge_heads()).collect();
            let commit = repo.commit(repo.commit_internally(tree, &parents, "")?)?;
            report.add(checker.audit_staged(&repo, &commit)?, &report_options);
        }
        Subject::Patch(path) => {
            check_patch_file(&repo, path, &checker, &report_options, &mut report)?
        }
    }
    report.mask_names(&Gate::new(&repo.committed_base(base, base), &gate_context)?);
    Ok(report)
}

/// Resolves a path given to `--allow`. There may be no list of changes to match it against, so
/// only its likeliest meaning counts.
fn allowed_path(repo: &Repo, typed: &Path) -> Result<RepoPath> {
    let mut candidates = path_interpretations(repo, typed);
    let is_quoted = typed.as_os_str().as_encoded_bytes().starts_with(b"\"");
    let path = if is_quoted {
        candidates.last()
    } else {
        candidates.next()
    };
    path.ok_or_else(|| Failure::usage(format!("`{}` is not in the repository", typed.display())))
}

fn check_patch_file(
    repo: &Repo,
    path: &Path,
    checker: &CommitChecker,
    report_options: &ReportOptions,
    report: &mut Report,
) -> Result<()> {
    let text = file::read(path)?;
    // Try the patch against HEAD's files first, since that is what `git apply` would do.
    let parse = |lends_blobs| file::parse(repo, path, &text, checker.base, lends_blobs);
    let mut parsed = parse(false).or_else(|_| parse(true))?;
    // With unusual path prefixes, `git apply` writes to other paths than FTL does. Check both.
    if !parsed.misread_by_git.is_empty() {
        parsed.commit_changes.push(parsed.misread_by_git);
    }
    let mut tree = checker.base;
    for step in parsed.commit_changes {
        tree = repo.tree_with_side(tree, &step, |change| &change.old)?;
        let base = repo.committed_base(tree, checker.base).with_working_tree();
        let prose = std::mem::take(&mut parsed.prose);
        let audit = Gate::new(&base, checker.gate_context)?.audit(step.clone(), &prose)?;
        report.add(audit, report_options);
        tree = repo.tree_with_side(tree, &step, |change| &change.new)?;
    }
    Ok(())
}

/// Returns the range as text for the report, its base commit, and its commits with parents first.
fn resolve_range(
    repo: &Repo,
    range: Option<&str>,
    elsewhere: &[String],
) -> Result<(String, Option<CommitId>, Vec<Commit>)> {
    let range = match range {
        Some(range) => range.trim().to_owned(),
        None => default_range(repo)?,
    };
    let ends = range.split_once("...").or(range.split_once(".."));
    let (from, to) = ends.unwrap_or((&range, &range));
    let (globs, revisions): (Vec<_>, Vec<_>) = elsewhere
        .iter()
        .cloned()
        .partition(|name| name.contains('*'));
    let mut names = Vec::from([from, to].map(|name| if name.is_empty() { "HEAD" } else { name }));
    names.extend(revisions.iter().map(String::as_str));
    let ids = repo.resolve_all(&names)?;
    let shallow_ends = repo.shallow_boundary();
    let too_shallow = |problem: String| {
        Failure::not_ready(format!("{problem}, and this clone is shallow"))
            .hint("fetch the rest with `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`")
    };
    let unknown = |name: &str| {
        let problem = format!("`{name}` is not a commit here");
        if shallow_ends.is_empty() {
            Failure::usage(problem).hint("check its spelling, or fetch it with `git fetch`")
        } else {
            too_shallow(problem)
        }
    };
    // `ids` follows `names`: the range's start, its end, and then the revisions to leave out.
    let tip = ids[1].ok_or_else(|| unknown(names[1]))?;
    let base = match ids[0] {
        _ if ends.is_none() => repo.commit(tip)?.parents.first().copied(),
        // Hooks and CI systems name the base of a first push with zeros.
        None if from.len() >= 40 && from.bytes().all(|digit| digit == b'0') => None,
        found => Some(found.ok_or_else(|| unknown(names[0]))?),
    };
    let excluded: Vec<_> = ids[2..].iter().flatten().copied().chain(base).collect();
    let commits = match ends {
        Some(_) => repo.commits(tip, &excluded, &globs)?,
        None => vec![repo.commit(tip)?],
    };
    let lacks_parents =
        |commit: &Commit| shallow_ends.contains(&commit.id) && !commit.parents.is_empty();
    if commits.iter().any(lacks_parents) {
        return Err(too_shallow(format!("part of `{range}` is missing")));
    }
    Ok((range.clone(), base, commits))
}

fn default_range(repo: &Repo) -> Result<String> {
    for base in DEFAULT_BASES {
        if repo.resolve(base)?.is_some() {
            return Ok(format!("{base}..HEAD"));
        }
    }
    Err(
        Failure::usage("this branch has no upstream to compare with")
            .hint("name a range, as in `ftl check main..HEAD`, or use `--staged`"),
    )
}
