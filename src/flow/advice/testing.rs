//! Tests and reviews what would be merged: the snapshot plus the checked patch.
//!
//! The project's tests, the generated tests and the reviewer run in parallel. Each set of tests
//! gets a fresh sandbox, which holds nothing else that the agent left behind.

use std::sync::Arc;
use std::time::Duration;

use gix::ObjectId;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::choice::Backend;
use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::id::Token;
use ftl_core::domain::io_error::IoContext;
use ftl_core::domain::task::{Outcome, State, Task};
use ftl_core::domain::test_run::{TestKind, TestResult, TestRun};
use ftl_core::domain::thread::join_scoped;
use ftl_core::runtime::Scope;
use ftl_repo::RepoError;
use ftl_repo::tasks::Stored;
use ftl_sandbox::Runner;

use super::{Advisers, results, reviewer, tester};
use crate::flow::access::audit::{self, AuditEvent};
use crate::flow::context::{Context, Project};
use crate::flow::failure::Exit;
use crate::flow::interrupt::InterruptListener;
use crate::flow::records::tasks;
use crate::flow::workspace::environment::{self, WorkspacePurpose, script};
use crate::flow::workspace::launch::Launcher;
use crate::flow::workspace::ports;
use crate::flow::{Failure, Result};

/// The exit codes of a shell that cannot find or start a command.
const NOT_STARTED: [i32; 2] = [126, 127];
/// The time limit on each run of the generated tests, which may well hang.
const GENERATED_TIMEOUT: Duration = Duration::from_secs(600);

/// Runs the tests again, and saves the results.
pub fn retest(context: &Context, stored: &mut Stored, reporter: Arc<dyn Reporter>) -> Result<()> {
    run_again(context, &mut stored.task, reporter)?;
    save_results(context, stored)?;
    audit::record(context, AuditEvent::Tested, &stored.task)
}

/// Runs the tests again without saving the results. This suits a task that has no stored record,
/// such as one that stands for a fetched branch.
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
    if context.config.settings.test().is_none()
        && !advisers.have_generated_tests(&context.config, task)
    {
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

/// Saves the test results and advice in `stored`. If the user approved, applied or rejected the
/// task while the tests ran, the results are added to that newer record, which replaces `stored`.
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

/// Drops the task's generated tests, so that the next test run asks the tester for new ones.
pub fn forget_generated(task: &mut Task) -> Result<()> {
    match task.generated.take() {
        Some(tests) if tests.kept => Err(Failure::refused(
            "the generated tests are part of the patch now, so they are not replaced",
        )),
        _ => Ok(()),
    }
}

/// Runs the tests and the reviewer, and fills in the task's `tests`, `generated` and `advice`.
/// Fails only if interrupted, and even then keeps the results that it has.
pub fn check(launcher: &Launcher, advisers: &Advisers, task: &mut Task) -> Result<()> {
    let context = launcher.context;
    if let Err(failure) = tester::keep::keep_again(context, task) {
        launcher.reporter.report(Event::Warning(failure.message));
    }
    let has_generated = advisers.have_generated_tests(&context.config, task);
    let stop = &CancellationToken::new();
    let calls_models = has_generated || advisers.have_reviewer();
    let _interrupt_guard = calls_models
        .then(|| cancel_on_interrupt(context, stop))
        .transpose()?;

    let tested = &*task;
    let (project_run, generated, advice) = std::thread::scope(|scope| {
        let advice = advisers.have_reviewer().then(|| {
            let repo = context.repo.clone();
            scope.spawn(move || reviewer::review(&repo, advisers, tested, stop))
        });
        let generated = has_generated.then(|| {
            let context = context.clone();
            let runner = launcher.runner.clone();
            let mut task = tested.clone();
            let reporter = Arc::new(NetworkOnlyReporter(launcher.reporter.clone()));
            let limit = launcher.limit;
            scope.spawn(move || {
                let run = Launcher::new(&context, runner, reporter).and_then(|mut launcher| {
                    launcher.limit = limit.min(GENERATED_TIMEOUT);
                    tester::run_generated_tests(&launcher, advisers, &mut task, stop)
                });
                let run = run.or_else(|failure| not_run(TestKind::Generated, failure).map(Some));
                (run, task.generated.take())
            })
        });
        let command = context.config.settings.test();
        let command = command.filter(|_| advisers.runs_tests);
        let project_run = command.map(|command| {
            project_tests(launcher, command, tested, stop)
                .or_else(|failure| not_run(TestKind::Project, failure))
        });
        (
            project_run,
            generated.map(join_scoped),
            advice.map(join_scoped),
        )
    });

    let (generated, record) = generated.unzip();
    if let Some(record) = record {
        task.generated = record;
    }
    let runs = project_run
        .into_iter()
        .chain(generated.and_then(Result::transpose));
    let mut interruption = None;
    let commit = task.commit;
    task.tests.clear();
    for run in runs {
        match run {
            Ok(run) => task.tests.push(TestRun { commit, ..run }),
            Err(failure) => interruption = Some(failure),
        }
    }
    if let Some(advice) = advice {
        task.advice = advice?;
    }
    interruption.map_or(Ok(()), Err)
}

/// Cancels `stop` on Ctrl-C for as long as the result lives, so that one press ends every thread's
/// wait.
fn cancel_on_interrupt(project: &Project, stop: &CancellationToken) -> Result<Scope> {
    let scope = Scope::new().doing("start the async runtime")?;
    let mut interrupts = InterruptListener::catch(&project.stop).doing("handle signals")?;
    let stop = stop.clone();
    scope.spawn(async move {
        interrupts.next().await;
        stop.cancel();
        // Holds on to `interrupts`, so that a second press does not end FTL.
        std::future::pending::<()>().await;
    });
    Ok(scope)
}

/// Passes on only network denials and questions, and waits for a port. It serves the second of two
/// sandboxes, whose progress and other notices would repeat the first's.
struct NetworkOnlyReporter(Arc<dyn Reporter>);

impl Reporter for NetworkOnlyReporter {
    fn report(&self, event: Event) {
        match &event {
            Event::Denied { .. } => self.0.report(event),
            Event::Notice(text) if text.starts_with(ports::WAITING_NOTICE) => self.0.report(event),
            _ => {}
        }
    }

    fn ask(&self, place: &HostPattern) -> Option<NetworkAnswer> {
        self.0.ask(place)
    }
}

/// Runs the project's own tests on the patched files. If they fail, runs them on the snapshot too,
/// to tell new failures from old ones.
fn project_tests(
    launcher: &Launcher,
    command: &str,
    task: &Task,
    stop: &CancellationToken,
) -> Result<TestRun> {
    let repo = &launcher.context.repo;
    let snapshot = repo.tree_of(task.snapshot)?;
    let patched = repo.tree_of(task.commit.unwrap_or(task.snapshot))?;
    let purpose = WorkspacePurpose::Unreviewed {
        snapshot: repo.tree_of(task.users_snapshot())?,
    };
    let (result, ran) = run_test_command(launcher, command, patched, purpose, stop)?;
    let parts = [ran.output].into_iter().chain(ran.ending.summary);
    let output = Vec::from_iter(parts.filter(|_| result != TestResult::Passed)).join("\n");
    let mut run = TestRun::new(TestKind::Project, result, output);
    if result != TestResult::Failed {
        return Ok(run);
    }

    let baseline = match run_test_command(
        launcher,
        command,
        snapshot,
        WorkspacePurpose::Baseline.for_snapshot_of(repo, task)?,
        stop,
    ) {
        Err(failure) if failure.exit == Exit::Interrupted => return Err(failure),
        Err(_) | Ok((TestResult::NotRun, _)) => None,
        Ok(baseline) => Some(baseline),
    };
    run.failed_before = baseline
        .as_ref()
        .map(|(result, _)| *result == TestResult::Failed);
    let results_before = baseline.and_then(|(result, ran)| {
        let by_name = results::read(&ran.transcript);
        // A failed run that names no test does not show which tests failed.
        (result == TestResult::Passed || !by_name.is_empty()).then_some(by_name)
    });
    run.failures = results::failures(&results::read(&ran.transcript), |name| {
        Some(results_before.as_ref()?.get(name) == Some(&false))
    });
    Ok(run)
}

/// Runs `command` in a fresh sandbox that holds `tree`.
fn run_test_command(
    launcher: &Launcher,
    command: &str,
    tree: ObjectId,
    purpose: WorkspacePurpose,
    stop: &CancellationToken,
) -> Result<(TestResult, script::ScriptResult)> {
    let vault = script::vault(launcher)?;
    let store = environment::prepare_workspace(launcher, &Token::random()?, tree, purpose, &vault)?;
    let ran = script::open(launcher, store, vault, |shell| {
        if stop.is_cancelled() {
            return Err(Failure::interrupted());
        }
        shell.run_tests(command)
    })?;
    let result = match (ran.ending.outcome, ran.ending.exit_code) {
        (Outcome::Ok, _) => TestResult::Passed,
        (Outcome::Failed, Some(code)) if !NOT_STARTED.contains(&code) => TestResult::Failed,
        (Outcome::Timeout, _) => TestResult::Failed,
        _ => TestResult::NotRun,
    };
    Ok((result, ran))
}

/// Turns a failure to run tests into a "not run" result. An interruption stays a failure.
fn not_run(kind: TestKind, failure: Failure) -> Result<TestRun> {
    if failure.exit == Exit::Interrupted {
        return Err(failure);
    }
    let why = [vec![failure.message], failure.details, failure.hints].concat();
    Ok(TestRun::new(kind, TestResult::NotRun, why.join("\n")))
}
