//! Judges what would be merged: the snapshot plus the checked patch. The project's tests, the
//! generated tests and the reviewer work side by side, and each set of tests gets a fresh sandbox
//! that has nothing else that the agent left.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use gix::ObjectId;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Answer, Event, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::id::Token;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{Outcome, State, Task};
use ftl_core::domain::test_run::{TestKind, TestResult, TestRun};
use ftl_core::domain::thread::joined;
use ftl_core::runtime::Scope;
use ftl_repo::RepoError;
use ftl_repo::tasks::Stored;
use ftl_sandbox::Runner;

use super::{Advisers, results, reviewer, tester};
use crate::flow::access::audit::{self, Step};
use crate::flow::context::{Context, Project};
use crate::flow::failure::Exit;
use crate::flow::interrupt::Interrupts;
use crate::flow::records::tasks;
use crate::flow::workspace::environment::{self, Purpose, script};
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

/// What a shell answers for a command that it cannot find or start.
const NOT_STARTED: [i32; 2] = [126, 127];
/// For each run of the generated tests, which may well hang.
const GENERATED_LIMIT: Duration = Duration::from_secs(600);

/// Runs the tests again, and saves the results.
pub fn retest(context: &Context, stored: &mut Stored, reporter: Arc<dyn Reporter>) -> Result<()> {
    run_again(context, &mut stored.task, reporter)?;
    save_results(context, stored)?;
    audit::record(context, Step::Tested, &stored.task)
}

/// The same for a task that has no record, such as one that stands for a fetched branch.
pub fn run_again(context: &Context, task: &mut Task, reporter: Arc<dyn Reporter>) -> Result<()> {
    if task.state == State::Running {
        return Err(tasks::still_running(&task.name));
    }
    let nothing_to_run = || {
        Failure::usage("this project has no test command, and no generated tests")
            .hint("set \"test\" in .ftlconfig; `ftl init` proposes one")
            .hint("or set \"tester\" to a model, and \"language\" if FTL cannot tell it")
    };
    let advisers = Advisers::after(context, task)?;
    if context.config.settings.test().is_none() && !advisers.have_tests(&context.config, task) {
        return Err(nothing_to_run());
    }
    let backend = Some(task.sandbox).filter(|&backend| backend != Backend::Auto);
    let runner = Runner::probe(&context.config.settings.sandbox_options(backend))?;
    check(&Launcher::new(context, runner, reporter)?, &advisers, task)?;
    if task.tests.is_empty() {
        return Err(nothing_to_run());
    }
    Ok(())
}

/// Saves what `check` found. The user may have approved, applied or rejected the task while the
/// tests ran; then the results join the record as it now is, and `stored` becomes that record.
pub fn save_results(project: &Project, stored: &mut Stored) -> Result<()> {
    let tested = stored.task.clone();
    loop {
        match project.repo.save_task(stored) {
            Err(RepoError::Raced(_)) => {}
            other => return Ok(other?),
        }
        let current = project.repo.task(&tested.name)?;
        let Some(current) = current.filter(|current| current.task.id == tested.id) else {
            return Err(RepoError::Raced(tested.name.to_string()).into());
        };
        *stored = current;
        if !stored.task.take_results_of(&tested) {
            // A follow-up has replaced the patch that was tested.
            return Ok(());
        }
    }
}

/// So that the next run of the tests asks the tester for new ones.
pub fn forget_generated(task: &mut Task) -> Result<()> {
    match task.generated.take() {
        Some(tests) if tests.kept => Err(Failure::refused(
            "the generated tests are part of the patch now, so they are not replaced",
        )),
        _ => Ok(()),
    }
}

/// Fills in the task's `tests`, `generated` and `advice`. Fails only if interrupted, and then keeps
/// the results that it has.
pub fn check(launcher: &Launcher, advisers: &Advisers, task: &mut Task) -> Result<()> {
    let context = launcher.context;
    if let Err(failure) = tester::keep::rejoin(context, task) {
        launcher.reporter.report(Event::Warning(failure.message));
    }
    let has_generated = advisers.have_tests(&context.config, task);
    let stop = &CancellationToken::new();
    let watch = (has_generated || advisers.have_reviewer()).then(|| cancel_on_interrupt(stop));
    let _watch = watch.transpose()?;
    // Two sets of tests would trample each other in a forwarded database.
    let shared_service =
        (!context.config.settings.network.forward.is_empty()).then(|| Mutex::new(()));
    let take_turn = || shared_service.as_ref().map(Mutex::lock);

    let seen = &*task;
    let (own, generated, advice) = std::thread::scope(|scope| {
        let turn = take_turn();
        let advice = advisers.have_reviewer().then(|| {
            let repo = context.repo.clone();
            scope.spawn(move || reviewer::review(&repo, advisers, seen, stop))
        });
        let generated = has_generated.then(|| {
            let context = context.clone();
            let runner = launcher.runner.clone();
            let mut task = seen.clone();
            let reporter = Arc::new(Aside(launcher.reporter.clone()));
            let limit = launcher.limit;
            scope.spawn(move || {
                let _turn = take_turn();
                let run = Launcher::new(&context, runner, reporter).and_then(|mut launcher| {
                    launcher.limit = limit.min(GENERATED_LIMIT);
                    tester::examine(&launcher, advisers, &mut task, stop)
                });
                (
                    run.or_else(|failure| not_run(TestKind::Generated, failure).map(Some)),
                    task.generated.take(),
                )
            })
        });
        let command = context
            .config
            .settings
            .test()
            .filter(|_| advisers.runs_tests);
        let own = command.map(|command| project_tests(launcher, command, seen, stop));
        drop(turn);
        (own, generated.map(joined), advice.map(joined))
    });

    let (generated, record) = generated.unzip();
    if let Some(record) = record {
        task.generated = record;
    }
    let runs = own.into_iter().chain(generated.and_then(Result::transpose));
    let mut interruption = None;
    task.tests = runs
        .filter_map(|run| run.map_err(|failure| interruption = Some(failure)).ok())
        .map(|run| TestRun {
            commit: task.commit,
            ..run
        })
        .collect();
    if let Some(advice) = advice {
        task.advice = advice?;
    }
    interruption.map_or(Ok(()), Err)
}

/// Takes Ctrl-C for as long as the result lives, so that one press ends every thread's wait.
fn cancel_on_interrupt(stop: &CancellationToken) -> Result<Scope> {
    let scope = Scope::new().doing("start the async runtime")?;
    let mut interrupts = Interrupts::catch().doing("handle signals")?;
    let stop = stop.clone();
    scope.spawn(async move {
        interrupts.next().await;
        stop.cancel();
        // Holds on to `interrupts`, so that a second press does not end FTL.
        std::future::pending::<()>().await;
    });
    Ok(scope)
}

/// For the second of two sandboxes, whose stages and notices would only repeat the first's.
struct Aside(Arc<dyn Reporter>);

impl Reporter for Aside {
    fn report(&self, event: Event) {
        if let Event::Denied { .. } = event {
            self.0.report(event);
        }
    }

    fn ask(&self, place: &HostPattern) -> Option<Answer> {
        self.0.ask(place)
    }
}

/// The project's own tests. Fails only if interrupted.
fn project_tests(
    launcher: &Launcher,
    command: &str,
    task: &Task,
    stop: &CancellationToken,
) -> Result<TestRun> {
    let repo = &launcher.context.repo;
    let judge = || {
        let snapshot = repo.tree_of(task.snapshot)?;
        let patched = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
        let (result, ran) = attempt(
            launcher,
            command,
            patched,
            Purpose::Unreviewed { snapshot },
            stop,
        )?;
        let parts = [ran.output].into_iter().chain(ran.ending.summary);
        let output = Vec::from_iter(parts.filter(|_| result != TestResult::Passed)).join("\n");
        let mut run = TestRun::new(TestKind::Project, result, output);
        if result == TestResult::Failed {
            let before = match attempt(launcher, command, snapshot, Purpose::Baseline, stop) {
                Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
                before => before
                    .ok()
                    .filter(|(result, _)| *result != TestResult::NotRun),
            };
            run.failed_before = before
                .as_ref()
                .map(|(result, _)| *result == TestResult::Failed);
            // A failure that names no test says nothing of any one.
            let before = before.map(|(result, ran)| (result, results::read(&ran.transcript)));
            let before =
                before.filter(|(result, named)| *result == TestResult::Passed || !named.is_empty());
            run.failures = results::failures(&results::read(&ran.transcript), |name| {
                Some(before.as_ref()?.1.get(name) == Some(&false))
            });
        }
        Ok(run)
    };
    judge().or_else(|failure| not_run(TestKind::Project, failure))
}

fn attempt(
    launcher: &Launcher,
    command: &str,
    tree: ObjectId,
    purpose: Purpose,
    stop: &CancellationToken,
) -> Result<(TestResult, script::Ran)> {
    let vault = script::vault(launcher)?;
    let store = environment::prepare_workspace(launcher, &Token::random()?, tree, purpose, &vault)?;
    let ran = script::open(launcher, store, vault, |shell| match stop.is_cancelled() {
        true => Err(Failure::interrupted()),
        false => shell.run(command),
    })?;
    let result = match (ran.ending.outcome, ran.ending.exit_code) {
        (Outcome::Ok, _) => TestResult::Passed,
        (Outcome::Failed, Some(code)) if !NOT_STARTED.contains(&code) => TestResult::Failed,
        (Outcome::Timeout, _) => TestResult::Failed,
        _ => TestResult::NotRun,
    };
    Ok((result, ran))
}

fn not_run(kind: TestKind, failure: Failure) -> Result<TestRun> {
    if failure.exit == Exit::Interrupted {
        return Err(failure);
    }
    let why = [vec![failure.message], failure.details].concat().join("\n");
    Ok(TestRun::new(kind, TestResult::NotRun, why))
}
