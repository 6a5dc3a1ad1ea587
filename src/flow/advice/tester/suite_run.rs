//! Runs generated tests in a fresh sandbox, and interprets what the runner printed. An exit code of
//! 0 proves nothing: the tests have passed only if the runner names one of them as passing.

use std::collections::BTreeMap;

use gix::ObjectId;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::id::Token;
use ftl_core::domain::language::Language;
use ftl_core::domain::task::Outcome;

use super::layout::{marker_of, normalised};
use super::listing::{Listing, file_name};
use super::{Suite, commands};
use crate::flow::advice::results::{self, pattern};
use crate::flow::workspace::environment::script::{self, ScriptResult};
use crate::flow::workspace::environment::{self, WorkspacePurpose};
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

/// How a run of the generated tests ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SuiteOutcome {
    Passed,
    Failed,
    /// The tests do not compile, or an import fails. Holds the file that the error points at.
    Unloadable(Option<String>),
    /// The runner named none of the tests, or stopped halfway.
    Unknown,
}

/// The results of one run of the generated tests.
pub struct SuiteRun {
    pub outcome: SuiteOutcome,
    /// Whether each generated test passed.
    pub results: BTreeMap<String, bool>,
    /// Whether a test failed on a name that does not exist. In languages such as Python, that shows
    /// only when the test runs.
    pub used_undefined_name: bool,
    pub output: String,
    /// Whether the project's `test` command gave no result for these tests, so that the language's
    /// usual runner was used.
    pub used_fallback_runner: bool,
}

/// Runs `suite` on `tree`, which is the snapshot with or without the patch. Tries the project's
/// `test` command first, and then the language's usual runner.
pub fn run(
    launcher: &Launcher,
    snapshot: ObjectId,
    tree: ObjectId,
    suite: &Suite,
    stop: &CancellationToken,
) -> Result<SuiteRun> {
    let check_interrupt = || {
        if stop.is_cancelled() {
            Err(Failure::interrupted())
        } else {
            Ok(())
        }
    };
    check_interrupt()?;
    let repo = &launcher.context.repo;
    let tree = suite.added_to(repo, tree)?;
    let vault = script::vault(launcher)?;
    let store = environment::prepare_workspace(
        launcher,
        &Token::random()?,
        tree,
        WorkspacePurpose::Unreviewed { snapshot },
        &vault,
    )?;
    script::open(launcher, store, vault, |shell| {
        let mut first = None;
        if let Some(test) = launcher.context.config.settings.test() {
            check_interrupt()?;
            let ran = shell.run_tests(&commands::with_project_command(test, suite))?;
            let result = interpret(suite, &ran, false);
            let is_cut_off = matches!(ran.ending.outcome, Outcome::Timeout | Outcome::Crashed);
            if is_cut_off || matches!(result.outcome, SuiteOutcome::Passed | SuiteOutcome::Failed) {
                return Ok(result);
            }
            first = Some(result);
        }
        check_interrupt()?;
        let listing = Listing::of(repo, tree)?;
        let ran = shell.run_tests(&commands::with_usual_runner(&listing, suite))?;
        let mut second = interpret(suite, &ran, true);
        second.used_fallback_runner = first.is_some();
        let is_conclusive = matches!(second.outcome, SuiteOutcome::Passed | SuiteOutcome::Failed);
        // If neither run is conclusive, a load error from the project's command says the most.
        let first = first.filter(|first| matches!(first.outcome, SuiteOutcome::Unloadable(_)));
        Ok(first.filter(|_| !is_conclusive).unwrap_or(second))
    })
}

/// Reads the results of `suite` from a runner's output. `is_alone` says that the command ran no
/// other tests.
fn interpret(suite: &Suite, ran: &ScriptResult, is_alone: bool) -> SuiteRun {
    let output = results::plain_text(&ran.transcript);
    let file = file_name(&suite.path);
    let marker = marker_of(file).unwrap_or_default();
    let mut results = results::read(&output);
    results.retain(|name, _| is_alone || normalised(name).contains(&marker));
    let is_file = |name: &str| name.contains(suite.stem()) && Language::of_file(name).is_some();
    // Some runners report the whole file as if it were a test, which is all that they can say of a
    // file that does not load.
    let (whole_file, single_tests): (BTreeMap<_, _>, BTreeMap<_, _>) = results
        .into_iter()
        .partition(|(name, _)| is_file(name) || name.contains("._FailedTest"));
    let patterns = ErrorPatterns::of(suite.language);
    let exited_ok = ran.ending.outcome == Outcome::Ok;
    let does_not_load = single_tests.is_empty()
        && !exited_ok
        && pattern(patterns.load_error).is_match(&output)
        && (is_alone || output.contains(suite.stem()));
    let has_failure = |results: &BTreeMap<_, bool>| results.values().any(|passed| !passed);
    let has_only_file_failed = has_failure(&whole_file) && !has_failure(&single_tests);
    let results = if single_tests.is_empty() || (is_alone && has_only_file_failed) {
        whole_file
    } else {
        single_tests
    };
    // Python's runners always name the file, so a bad exit after a full report has another cause,
    // such as too little coverage.
    let is_fully_reported =
        suite.language == Language::Python && pattern(r"^(Ran \d+ test|PASSED )").is_match(&output);
    let outcome = if does_not_load {
        SuiteOutcome::Unloadable(patterns.failing_file(&output))
    } else if has_only_file_failed && !is_alone {
        // The project's command may have been handed a file that it cannot run.
        SuiteOutcome::Unknown
    } else if has_failure(&results) {
        SuiteOutcome::Failed
    } else if !results.is_empty() && (exited_ok || is_fully_reported) {
        SuiteOutcome::Passed
    } else {
        SuiteOutcome::Unknown
    };
    let is_junit_xml = |line: &&str| {
        ["<testcase ", "</testcase", "<failure", "<error", "<skipped"]
            .iter()
            .any(|tag| line.starts_with(tag))
    };
    let lines = ran
        .output
        .lines()
        .filter(|line| !is_junit_xml(line))
        .chain(ran.ending.summary.as_deref());
    let used_undefined_name = outcome == SuiteOutcome::Failed
        && patterns
            .undefined_name
            .is_some_and(|error| pattern(error).is_match(&output));
    SuiteRun {
        used_undefined_name,
        output: Vec::from_iter(lines).join("\n"),
        used_fallback_runner: false,
        outcome,
        results,
    }
}

/// Patterns for the error messages of one language's tools.
struct ErrorPatterns {
    load_error: &'static str,
    undefined_name: Option<&'static str>,
    /// Captures the file where loading failed.
    location: &'static str,
    /// Whether the innermost location comes last.
    is_traceback: bool,
}

impl ErrorPatterns {
    fn of(language: Language) -> Self {
        let compiled = |load_error, location| Self {
            load_error,
            undefined_name: None,
            location,
            is_traceback: false,
        };
        match language {
            Language::Python => Self {
                load_error: r"ERROR collecting|Failed to import test module|^(ImportError|ModuleNotFoundError|SyntaxError|AttributeError: module)",
                undefined_name: Some(
                    r"AttributeError: (module|type object|'[A-Z]\w*' object) (?:'\S+' )?has no attribute|ImportError|ModuleNotFoundError|unexpected keyword argument",
                ),
                location: r#"^(?:E? +File ")?([^\s":]+\.py)(?:", line |:)\d+"#,
                is_traceback: true,
            },
            Language::TypeScript | Language::JavaScript => Self {
                load_error: r"Cannot find (module|package)|ERR_MODULE_NOT_FOUND|SyntaxError|ReferenceError|error TS\d+|Failed to (load|resolve)|suite failed to run|is not a (function|constructor)",
                undefined_name: Some(r"is not a (function|constructor)|Cannot find module"),
                location: r"(?:imported from |Require stack:\n[# ]*- |' from ')([^\s']+)",
                is_traceback: false,
            },
            Language::Rust => compiled(r"^error: could not compile", r"^error.*\n +--> (\S+?):\d+"),
            Language::Go => compiled(r"\[(build|setup) failed\]", r"^(\S+\.go):\d+:\d+: "),
            Language::Java => compiled(
                r"\.java:\d+: error|COMPILATION ERROR",
                r"(\S+\.java):(?:\d+: error|\[\d+)",
            ),
            Language::Cpp => compiled(
                r":\d+: (fatal )?error|undefined reference",
                r"^(\S+?):\d+:\d+: (?:fatal )?error",
            ),
        }
    }

    fn failing_file(&self, output: &str) -> Option<String> {
        let location = pattern(self.location);
        let mut locations = location
            .captures_iter(output)
            .map(|found| found[1].to_owned());
        if self.is_traceback {
            locations.last()
        } else {
            locations.next()
        }
    }
}
