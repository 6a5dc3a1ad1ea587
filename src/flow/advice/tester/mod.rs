//! The tester: a second model writes tests for the task while the agent works, unseen by it.

mod commands;
pub mod keep;
mod layout;
mod prompt;
mod survey;
mod trial;
mod writing;

use gix::ObjectId;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::advice::Generated;
use ftl_core::domain::change::{Change, Entry};
use ftl_core::domain::language::Language;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Task;
use ftl_core::domain::test_run::{TestKind, TestResult, TestRun};
use ftl_repo::Repo;

use self::trial::{Trial, Verdict};
use self::writing::{Broken, Patch};
use super::{Advisers, Model, results};
use crate::flow::failure::Exit;
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

pub use self::writing::{Order, Pending};

/// One file of generated tests.
#[derive(Clone)]
pub struct Suite {
    language: Language,
    path: String,
    source: String,
}

impl Suite {
    /// The file's name without its extensions.
    fn stem(&self) -> &str {
        survey::file_name(&self.path)
            .split('.')
            .next()
            .unwrap_or_default()
    }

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

    fn store(&self, repo: &Repo, model: &Model, repaired: bool) -> Result<Generated> {
        let tree = self.added_to(repo, repo.empty_tree())?;
        Ok(Generated {
            model: model.name(),
            language: self.language,
            commit: repo.commit_internally(tree, &[], "FTL generated tests")?,
            files: vec![RepoPath::new(&self.path)?],
            repaired,
            kept: false,
        })
    }

    fn load(repo: &Repo, stored: &Generated) -> Result<Self> {
        let damaged = || Failure::refused("the task's record of its generated tests is damaged");
        // The name goes into commands, and a record can come with a fetch.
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
/// `task.generated`. None if the project is in no language that the tester knows.
pub fn examine(
    launcher: &Launcher,
    advisers: &Advisers,
    task: &mut Task,
    stop: &CancellationToken,
) -> Result<Option<TestRun>> {
    let repo = &launcher.context.repo;
    let snapshot = repo.tree_of(task.snapshot)?;
    let patch = Patch::between(
        repo,
        snapshot,
        repo.tree_of(task.commit.unwrap_or(task.snapshot))?,
    )?;
    let order = Order::new(repo, &launcher.context.config, &task.brief(), snapshot)?;
    let model = || match &advisers.tester {
        Some(role_model) => role_model.as_ref().map_err(Failure::not_ready),
        None => Err(Failure::not_ready("there is no tester")),
    };
    let mut suite = match &task.generated {
        Some(stored) => Suite::load(repo, stored)?,
        None => {
            let early = advisers
                .pending
                .as_ref()
                .map(|pending| pending.wait(stop))
                .transpose()?;
            let suite = match early
                .flatten()
                .filter(|suite| order.suits(suite.language, &patch))
            {
                Some(suite) => Some(suite),
                None => order.write(repo, model()?, Some(&patch), None, stop)?,
            };
            let Some(suite) = suite else {
                return Ok(None);
            };
            task.generated = Some(suite.store(repo, model()?, false)?);
            suite
        }
    };

    let mut trial = trial::run(launcher, snapshot, patch.tree, &suite, stop)?;
    let mut notes = Vec::new();
    let has_guessed = trial.has_missed_a_name
        || (matches!(trial.verdict, Verdict::Unloadable(_)) && !blames(&trial, &patch));
    if has_guessed
        && task
            .generated
            .as_ref()
            .is_some_and(|tests| !tests.repaired && !tests.kept)
    {
        let broken = Broken {
            suite: &suite,
            output: &trial.output,
        };
        match model().and_then(|model| order.write(repo, model, Some(&patch), Some(broken), stop)) {
            Ok(Some(repaired)) => {
                suite = repaired;
                task.generated = Some(suite.store(repo, model()?, true)?);
                trial = trial::run(launcher, snapshot, patch.tree, &suite, stop)?;
            }
            Ok(None) => {}
            Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
            Err(failure) => notes.push(format!("They were not repaired: {}", failure.message)),
        }
    }

    let (result, note) = match trial.verdict {
        Verdict::Passed => (TestResult::Passed, None),
        Verdict::Failed => (TestResult::Failed, None),
        Verdict::Unloadable(_) if blames(&trial, &patch) => {
            (TestResult::Failed, Some("The changed code does not load."))
        }
        Verdict::Unloadable(_) => (TestResult::NotRun, Some("They do not load.")),
        Verdict::Unknown => (
            TestResult::NotRun,
            Some("The runner gave no result for them."),
        ),
    };
    let runner = trial.needed_own_runner.then_some("The project's `test` command gave no result for them, so the language's usual runner was used.");
    let output = (result != TestResult::Passed).then_some(trial.output.as_str());
    let lines = output
        .into_iter()
        .chain(runner)
        .chain(note)
        .chain(notes.iter().map(String::as_str));
    let mut run = TestRun::new(
        TestKind::Generated,
        result,
        Vec::from_iter(lines).join("\n"),
    );
    if result == TestResult::Failed {
        let before = match trial::run(launcher, snapshot, snapshot, &suite, stop) {
            Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
            before => before
                .ok()
                .filter(|before| matches!(before.verdict, Verdict::Passed | Verdict::Failed)),
        };
        compare(&mut run, &trial, before.as_ref());
    }
    Ok(Some(run))
}

/// Says which failures also occur `before` the change. A test that failed there may only have missed
/// a name that the patch adds, and then it tells nothing.
fn compare(run: &mut TestRun, now: &Trial, before: Option<&Trial>) {
    let is_telling = before.is_some_and(|before| !before.has_missed_a_name);
    if now.verdict == Verdict::Failed {
        run.failures = results::failures(&now.results, |name| {
            let has_failed = !before?.results.get(name)?;
            (is_telling || !has_failed).then_some(has_failed)
        });
    }
    let has_new = run
        .failures
        .iter()
        .any(|test| test.failed_before == Some(false));
    run.failed_before = match before {
        Some(before) if is_telling => Some(before.verdict == Verdict::Failed),
        _ => has_new.then_some(false),
    };
}

/// Whether loading failed inside a file of the patch, as when that needs one that was withheld.
fn blames(trial: &Trial, patch: &Patch) -> bool {
    let Verdict::Unloadable(Some(culprit)) = &trial.verdict else {
        return false;
    };
    // Tools give a path from the root, or from the folder that they run in.
    let culprit = format!("/{}", culprit.trim_start_matches(['.', '/']));
    let mut paths = patch.sources.iter().map(|path| format!("/{path}"));
    paths.any(|path| {
        path.ends_with(&culprit) || culprit == format!("{}{path}", ftl_guest::protocol::WORKSPACE)
    })
}
