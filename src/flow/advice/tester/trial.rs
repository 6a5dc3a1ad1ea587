//! Runs generated tests in a fresh sandbox, and judges what the runner printed. An exit code of 0
//! proves nothing: they have passed only if the runner names one of them as passing.

use std::collections::BTreeMap;

use gix::ObjectId;
use tokio_util::sync::CancellationToken;

use ftl_core::domain::id::Token;
use ftl_core::domain::language::Language;
use ftl_core::domain::task::Outcome;

use super::layout::{marker_of, squeezed};
use super::survey::{Listing, file_name};
use super::{Suite, commands};
use crate::flow::advice::results::{self, pattern};
use crate::flow::workspace::environment::script::{self, Ran};
use crate::flow::workspace::environment::{self, Purpose};
use crate::flow::workspace::launch::Launcher;
use crate::flow::{Failure, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Passed,
    Failed,
    /// They do not compile, or an import fails. Holds the file that the error points at.
    Unloadable(Option<String>),
    /// The runner named none of them, or stopped halfway.
    Unknown,
}

pub struct Trial {
    pub verdict: Verdict,
    /// Whether each generated test passed.
    pub results: BTreeMap<String, bool>,
    /// Whether a test failed on a name that does not exist, in a language that finds out late.
    pub has_missed_a_name: bool,
    pub output: String,
    /// Whether the project's command passed them over.
    pub needed_own_runner: bool,
}

/// `tree` is the snapshot, or what the agent made of it.
pub fn run(
    launcher: &Launcher,
    snapshot: ObjectId,
    tree: ObjectId,
    suite: &Suite,
    stop: &CancellationToken,
) -> Result<Trial> {
    let go_on = || {
        (!stop.is_cancelled())
            .then_some(())
            .ok_or_else(Failure::interrupted)
    };
    go_on()?;
    let repo = &launcher.context.repo;
    let tree = suite.added_to(repo, tree)?;
    let vault = script::vault(launcher)?;
    let store = environment::prepare_workspace(
        launcher,
        &Token::random()?,
        tree,
        Purpose::Unreviewed { snapshot },
        &vault,
    )?;
    script::open(launcher, store, vault, |shell| {
        let mut first = None;
        if let Some(test) = launcher.context.config.settings.test() {
            go_on()?;
            let ran = shell.run(&commands::through_project(test, suite))?;
            let trial = judge(suite, &ran, false);
            let is_cut_off = matches!(ran.ending.outcome, Outcome::Timeout | Outcome::Crashed);
            if is_cut_off || matches!(trial.verdict, Verdict::Passed | Verdict::Failed) {
                return Ok(trial);
            }
            first = Some(trial);
        }
        go_on()?;
        let ran = shell.run(&commands::alone(&Listing::of(repo, tree)?, suite))?;
        let mut second = judge(suite, &ran, true);
        second.needed_own_runner = first.is_some();
        let is_conclusive = matches!(second.verdict, Verdict::Passed | Verdict::Failed);
        let first = first.filter(|first| matches!(first.verdict, Verdict::Unloadable(_)));
        Ok(first.filter(|_| !is_conclusive).unwrap_or(second))
    })
}

/// `is_alone` says that no other test can have run.
fn judge(suite: &Suite, ran: &Ran, is_alone: bool) -> Trial {
    let output = results::plain(&ran.transcript);
    let file = file_name(&suite.path);
    let marker = marker_of(file).unwrap_or_default();
    let mut results = results::read(&output);
    results.retain(|name, _| is_alone || squeezed(name).contains(&marker));
    let is_file = |name: &str| name.contains(suite.stem()) && Language::of_file(name).is_some();
    // Some runners report the file as if it were a test: all they can say of one that does not load.
    let (whole_file, single): (BTreeMap<_, _>, BTreeMap<_, _>) = results
        .into_iter()
        .partition(|(name, _)| is_file(name) || name.contains("._FailedTest"));
    let signs = Signs::of(suite.language);
    let has_exited_well = ran.ending.outcome == Outcome::Ok;
    let does_not_load = single.is_empty()
        && !has_exited_well
        && pattern(signs.load_error).is_match(&output)
        && (is_alone || output.contains(suite.stem()));
    let has_failure = |results: &BTreeMap<_, bool>| results.values().any(|passed| !passed);
    let has_only_file_failed = has_failure(&whole_file) && !has_failure(&single);
    let results = match single.is_empty() || (is_alone && has_only_file_failed) {
        true => whole_file,
        false => single,
    };
    // Python's runners always name the file, so a bad exit after a full report has another cause,
    // such as too little coverage.
    let is_fully_reported =
        suite.language == Language::Python && pattern(r"^(Ran \d+ test|PASSED )").is_match(&output);
    let verdict = match () {
        () if does_not_load => Verdict::Unloadable(signs.culprit(&output)),
        // The project's command may have been handed a file that it cannot run.
        () if has_only_file_failed && !is_alone => Verdict::Unknown,
        () if has_failure(&results) => Verdict::Failed,
        () if !results.is_empty() && (has_exited_well || is_fully_reported) => Verdict::Passed,
        () => Verdict::Unknown,
    };
    let is_report = |line: &&str| {
        ["<testcase ", "</testcase", "<failure", "<error", "<skipped"]
            .iter()
            .any(|tag| line.starts_with(tag))
    };
    let lines = ran
        .output
        .lines()
        .filter(|line| !is_report(line))
        .chain(ran.ending.summary.as_deref());
    Trial {
        has_missed_a_name: verdict == Verdict::Failed
            && signs
                .missed_name
                .is_some_and(|sign| pattern(sign).is_match(&output)),
        output: Vec::from_iter(lines).join("\n"),
        needed_own_runner: false,
        verdict,
        results,
    }
}

/// How a language's tools complain.
struct Signs {
    load_error: &'static str,
    missed_name: Option<&'static str>,
    /// Its group is the file where loading failed.
    place: &'static str,
    /// Whether the innermost place comes last.
    is_traceback: bool,
}

impl Signs {
    fn of(language: Language) -> Self {
        let compiled = |load_error, place| Self {
            load_error,
            missed_name: None,
            place,
            is_traceback: false,
        };
        match language {
            Language::Python => Self {
                load_error: r"ERROR collecting|Failed to import test module|^(ImportError|ModuleNotFoundError|SyntaxError|AttributeError: module)",
                missed_name: Some(
                    r"AttributeError: (module|type object|'[A-Z]\w*' object) (?:'\S+' )?has no attribute|ImportError|ModuleNotFoundError|unexpected keyword argument",
                ),
                place: r#"^(?:E? +File ")?([^\s":]+\.py)(?:", line |:)\d+"#,
                is_traceback: true,
            },
            Language::TypeScript | Language::JavaScript => Self {
                load_error: r"Cannot find (module|package)|ERR_MODULE_NOT_FOUND|SyntaxError|ReferenceError|error TS\d+|Failed to (load|resolve)|suite failed to run|is not a (function|constructor)",
                missed_name: Some(r"is not a (function|constructor)|Cannot find module"),
                place: r"(?:imported from |Require stack:\n[# ]*- |' from ')([^\s']+)",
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

    fn culprit(&self, output: &str) -> Option<String> {
        let place = pattern(self.place);
        let mut places = place.captures_iter(output).map(|found| found[1].to_owned());
        if self.is_traceback {
            places.last()
        } else {
            places.next()
        }
    }
}
