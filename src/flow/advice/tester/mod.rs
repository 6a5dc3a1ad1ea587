//! The tester: a second model that writes tests for the task while the agent works. The agent does
//! not see them.

mod commands;
pub mod keep;
mod layout;
mod listing;
mod prompt;
mod suite_run;
mod writing;

use gix::ObjectId;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::advice::GeneratedTests;
use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::language::Language;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::test_run::{TestKind, TestResult, TestRun};
use ftl_repo::Repo;

use self::suite_run::{SuiteOutcome, SuiteRun};
use self::writing::{BrokenSuite, PatchedFiles};
use super::{Advisers, Model, results};
use crate::flow::failure::Exit;
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

pub use self::writing::{PendingSuite, TestRequest};

/// One file of generated tests.
#[derive(Clone)]
pub struct Suite {
    language: Language,
    path: String,
    source: String,
}

impl Suite {
    /// Returns the file's name without its extensions.
    fn stem(&self) -> &str {
        listing::file_name(&self.path)
            .split('.')
            .next()
            .unwrap_or_default()
    }

    /// Returns `tree` with this file added.
    fn added_to(&self, repo: &Repo, tree: ObjectId) -> Result<ObjectId> {
        let file = Change {
            path: RepoPath::new(&self.path)?,
            old: None,
            new: Some(Entry::File {
                content: self.source.clone().into(),
                executable: false,
            }),
        };
        Ok(repo.tree_with_side(tree, &[file], |file| &file.new)?)
    }

    /// Saves the file in a commit of its own, and returns the record for the task.
    fn store(&self, repo: &Repo, model: &Model, repaired: bool) -> Result<GeneratedTests> {
        let tree = self.added_to(repo, repo.empty_tree())?;
        Ok(GeneratedTests {
            model: model.name(),
            language: self.language,
            commit: repo.commit_internally(tree, &[], "FTL generated tests")?,
            files: vec![RepoPath::new(&self.path)?],
            repaired,
            kept: false,
        })
    }

    fn load(repo: &Repo, stored: &GeneratedTests) -> Result<Self> {
        let damaged = || Failure::refused("the task's record of its generated tests is damaged");
        // The name goes into shell commands, and the record may have been fetched from someone
        // else.
        let is_plain = |path: &&RepoPath| {
            path.name()
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(byte))
        };
        let path = stored.files.first().filter(is_plain).ok_or_else(damaged)?;
        let source = repo
            .stored_file(repo.tree_of(stored.commit)?, path)?
            .ok_or_else(damaged)?;
        Ok(Self {
            language: stored.language,
            path: path.as_bstr().to_string(),
            source: String::from_utf8_lossy(&source).into(),
        })
    }
}

/// Runs the task's generated tests, after writing them if need be, and leaves their record in
/// `task.generated`. Returns None if the project is in no language that the tester knows.
pub fn run_generated_tests(
    launcher: &Launcher,
    advisers: &Advisers,
    task: &mut Task,
    stop: &CancellationToken,
) -> Result<Option<TestRun>> {
    let repo = &launcher.context.repo;
    let snapshot = repo.tree_of(task.snapshot)?;
    let users_snapshot = repo.tree_of(task.users_snapshot())?;
    let patched = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    let patch = PatchedFiles::between(repo, snapshot, patched)?;
    let request = TestRequest::new(repo, &launcher.context.config, &task.brief(), snapshot)?;
    let model = || match &advisers.tester {
        Some(role_model) => role_model.as_ref().map_err(Failure::not_ready),
        None => Err(Failure::not_ready("there is no tester")),
    };
    let mut suite = match &task.generated {
        Some(stored) => Suite::load(repo, stored)?,
        None => {
            let written_early = match &advisers.pending {
                Some(pending) => pending.wait(stop)?,
                None => None,
            };
            let suite =
                match written_early.filter(|suite| request.fits_language(suite.language, &patch)) {
                    Some(suite) => Some(suite),
                    None => request.write(repo, model()?, Some(&patch), None, stop)?,
                };
            let Some(suite) = suite else {
                return Ok(None);
            };
            task.generated = Some(suite.store(repo, model()?, false)?);
            suite
        }
    };

    let mut after = suite_run::run(launcher, users_snapshot, patch.tree, &suite, stop)?;
    let mut notes = Vec::new();
    // The tester may have guessed a name wrongly. It gets one chance to repair its tests.
    let guessed_wrongly = after.used_undefined_name
        || (matches!(after.outcome, SuiteOutcome::Unloadable(_))
            && !load_failed_in_patch(&after, &patch));
    let may_repair = task
        .generated
        .as_ref()
        .is_some_and(|tests| !tests.repaired && !tests.kept);
    if guessed_wrongly && may_repair {
        let broken = BrokenSuite {
            suite: &suite,
            output: &after.output,
        };
        match model().and_then(|model| request.write(repo, model, Some(&patch), Some(broken), stop))
        {
            Ok(Some(repaired)) => {
                suite = repaired;
                task.generated = Some(suite.store(repo, model()?, true)?);
                after = suite_run::run(launcher, users_snapshot, patch.tree, &suite, stop)?;
            }
            Ok(None) => {}
            Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
            Err(failure) => notes.push(format!("They were not repaired: {}", failure.message)),
        }
    }

    let mut run = summarise(&after, &patch, &notes);
    if run.result == TestResult::Failed {
        let before = match suite_run::run(launcher, users_snapshot, snapshot, &suite, stop) {
            Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
            before => before.ok().filter(|before| {
                matches!(before.outcome, SuiteOutcome::Passed | SuiteOutcome::Failed)
            }),
        };
        mark_earlier_failures(&mut run, &after, before.as_ref());
    }
    Ok(Some(run))
}

/// Turns a run of the generated tests into the result that the user sees. `notes` end its output.
fn summarise(after: &SuiteRun, patch: &PatchedFiles, notes: &[String]) -> TestRun {
    let (result, explanation) = match after.outcome {
        SuiteOutcome::Passed => (TestResult::Passed, None),
        SuiteOutcome::Failed => (TestResult::Failed, None),
        SuiteOutcome::Unloadable(_) if load_failed_in_patch(after, patch) => {
            (TestResult::Failed, Some("The changed code does not load."))
        }
        SuiteOutcome::Unloadable(_) => (TestResult::NotRun, Some("They do not load.")),
        SuiteOutcome::Unknown => (
            TestResult::NotRun,
            Some("The runner gave no result for them."),
        ),
    };
    let mut lines: Vec<&str> = Vec::new();
    if result != TestResult::Passed {
        lines.push(&after.output);
    }
    if after.used_fallback_runner {
        lines.push(
            "The project's `test` command gave no result for them, so the language's usual runner was used.",
        );
    }
    lines.extend(explanation);
    lines.extend(notes.iter().map(String::as_str));
    TestRun::new(TestKind::Generated, result, lines.join("\n"))
}

/// Records in `run` which failures also occur `before` the patch. A test may have failed there only
/// because it uses a name that the patch adds, and such a failure is left undecided.
fn mark_earlier_failures(run: &mut TestRun, after: &SuiteRun, before: Option<&SuiteRun>) {
    let is_comparable = before.is_some_and(|before| !before.used_undefined_name);
    if after.outcome == SuiteOutcome::Failed {
        run.failures = results::failures(&after.results, |name| {
            let has_failed = !before?.results.get(name)?;
            (is_comparable || !has_failed).then_some(has_failed)
        });
    }
    let has_new_failure = run
        .failures
        .iter()
        .any(|test| test.failed_before == Some(false));
    run.failed_before = match before {
        Some(before) if is_comparable => Some(before.outcome == SuiteOutcome::Failed),
        _ => has_new_failure.then_some(false),
    };
}

/// Whether loading failed inside a file of the patch, as when that file imports one that the gate
/// withheld.
fn load_failed_in_patch(after: &SuiteRun, patch: &PatchedFiles) -> bool {
    let SuiteOutcome::Unloadable(Some(culprit)) = &after.outcome else {
        return false;
    };
    // Tools give a path from the root, or from the folder that they run in.
    let culprit = format!("/{}", culprit.trim_start_matches(['.', '/']));
    let mut paths = patch.sources.iter().map(|path| format!("/{path}"));
    paths.any(|path| {
        path.ends_with(&culprit) || culprit == format!("{}{path}", ftl_guest::protocol::WORKSPACE)
    })
}
