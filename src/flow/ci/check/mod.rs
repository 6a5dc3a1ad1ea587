//! The gate for CI and hooks. It runs no filter, writes nothing to the repository, and takes no
//! rule from the working tree, which may hold the very change that is being checked. It only looks
//! there for ignored files that the change would show to git.

pub(super) mod commits;
mod graph;
pub mod report;
pub(super) mod rules;

use std::path::{Path, PathBuf};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::thread::joined;
use ftl_core::trusted::gate::Gate;
use ftl_repo::Repo;
use ftl_repo::history::Commit;

use self::commits::Judge;
use self::report::{Report, Terms};
use crate::flow::context::project::readings_of;
use crate::flow::patch::file;
use crate::flow::{Failure, Result};

const DEFAULT_BASES: [&str; 4] = ["@{upstream}", "origin/HEAD", "main", "master"];

pub enum Subject {
    /// `elsewhere` holds revisions, and patterns of refs, whose commits are left out.
    Range {
        range: Option<String>,
        elsewhere: Vec<String>,
    },
    Staged,
    Patch(PathBuf),
}

#[derive(Default)]
pub struct Options {
    pub require_approval: bool,
    pub secrets_only: bool,
    /// The branch that a hook is checking: a task's work faces the whole gate, the rest the lint.
    pub hook_branch: Option<String>,
    pub allow: Vec<RepoPath>,
}

pub fn check(subject: &Subject, mut options: Options, allow: &[PathBuf]) -> Result<Report> {
    let mut repo = Repo::discover_any()?;
    for typed in allow {
        // There may be no list of changes to choose a reading by, so only the likeliest counts.
        let mut readings = readings_of(&repo, typed);
        let is_quoted = typed.as_os_str().as_encoded_bytes().starts_with(b"\"");
        let path = if is_quoted {
            readings.last()
        } else {
            readings.next()
        };
        options.allow.push(path.ok_or_else(|| {
            Failure::usage(format!("`{}` is not in the repository", typed.display()))
        })?);
    }
    let for_secrets = repo.clone();
    let _scratch = repo.write_to_scratch()?;
    let (env_files, listed) = std::thread::scope(|scope| {
        let env_files = scope.spawn(move || match for_secrets.is_bare() {
            true => Ok(Vec::new()),
            false => for_secrets.listed_env_files().map_err(Failure::from),
        });
        let listed = match subject {
            Subject::Range { range, elsewhere } => list(&repo, range.as_deref(), elsewhere),
            Subject::Staged => Ok(("the index".into(), repo.head(), Vec::new())),
            Subject::Patch(path) => Ok((path.display().to_string(), repo.head(), Vec::new())),
        };
        (joined(env_files), listed)
    });
    let (title, base, commits) = listed?;
    let mut report = Report::new(title);
    let base = repo.tree_of(base)?;
    let gate_context = rules::gate_context(&repo, base, env_files, &mut report.warnings)?;
    let judge = Judge {
        base,
        gate_context: &gate_context,
        options: &options,
        paths: Default::default(),
    };
    let terms = Terms {
        commit: None,
        secrets_only: options.secrets_only,
        allowed: &options.allow,
        approved: &[],
    };
    match subject {
        Subject::Range { .. } => judge.range(&repo, &commits, &mut report)?,
        Subject::Staged if repo.is_bare() => {
            return Err(Failure::usage("a bare repository has no index"));
        }
        Subject::Staged => {
            let tree = repo.edit(base, &repo.staged(base)?)?;
            let parents: Vec<_> = repo.head().into_iter().chain(repo.merge_heads()).collect();
            let commit = repo.commit(repo.commit_internally(tree, &parents, "")?)?;
            report.add(judge.staged(&repo, &commit)?, &terms);
        }
        Subject::Patch(path) => check_file(&repo, path, &judge, &terms, &mut report)?,
    }
    report.mask_names(&Gate::new(&repo.committed_base(base, base), &gate_context)?);
    Ok(report)
}

fn check_file(
    repo: &Repo,
    path: &Path,
    judge: &Judge,
    terms: &Terms,
    report: &mut Report,
) -> Result<()> {
    // What it would make of HEAD counts first, since that is what `git apply` would do.
    let text = file::read(path)?;
    let parse = |lends_blobs| file::parse(repo, path, &text, judge.base, lends_blobs);
    let mut parsed = parse(false).or_else(|_| parse(true))?;
    // Under unusual prefixes `git apply` writes to other paths than FTL does, so both are judged.
    if !parsed.misread_by_git.is_empty() {
        parsed.steps.push(parsed.misread_by_git);
    }
    let mut tree = judge.base;
    for step in parsed.steps {
        tree = repo.tree_with_side(tree, &step, |change| &change.old)?;
        let base = repo.committed_base(tree, judge.base).with_working_tree();
        let prose = std::mem::take(&mut parsed.prose);
        report.add(
            Gate::new(&base, judge.gate_context)?.audit(step.clone(), &prose)?,
            terms,
        );
        tree = repo.tree_with_side(tree, &step, |change| &change.new)?;
    }
    Ok(())
}

/// The range in words, its base, and its commits.
fn list(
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
    let (globs, others): (Vec<_>, Vec<_>) = elsewhere
        .iter()
        .cloned()
        .partition(|name| name.contains('*'));
    let mut names = Vec::from([from, to].map(|name| if name.is_empty() { "HEAD" } else { name }));
    names.extend(others.iter().map(String::as_str));
    let ids = repo.resolve_all(&names)?;
    let cut = repo.shallow_ends();
    let too_shallow = |problem: String| {
        Failure::not_ready(format!("{problem}, and this clone is shallow"))
            .hint("fetch the rest with `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`")
    };
    let unknown = |name: &str| match cut.is_empty() {
        true => Failure::usage(format!("`{name}` is not a commit here"))
            .hint("check its spelling, or fetch it with `git fetch`"),
        false => too_shallow(format!("`{name}` is not a commit here")),
    };
    let tip = ids[1].ok_or_else(|| unknown(names[1]))?;
    let base = match ids[0] {
        _ if ends.is_none() => repo.commit(tip)?.parents.first().copied(),
        // Hooks and CI systems name the base of a first push with zeros.
        None if from.len() >= 40 && from.bytes().all(|digit| digit == b'0') => None,
        found => Some(found.ok_or_else(|| unknown(names[0]))?),
    };
    let known: Vec<_> = ids[2..].iter().flatten().copied().chain(base).collect();
    let commits = match ends {
        Some(_) => repo.commits(tip, &known, &globs)?,
        None => vec![repo.commit(tip)?],
    };
    if commits
        .iter()
        .any(|commit| cut.contains(&commit.id) && !commit.parents.is_empty())
    {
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
