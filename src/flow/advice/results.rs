//! Reads the result of each test from the output of the common test runners.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use ftl_core::domain::test_run::FailedTest;

use super::reply::shortened;

const MAX_FAILURES: usize = 100;
const MAX_NAME_BYTES: usize = 200;

/// Patterns for the line that reports one test. Each captures the test's `name`, and either `good`
/// or `bad`. A skipped test matches none.
const FORMATS: [&str; 13] = [
    // pytest's summary
    r"^(?:(?<good>PASSED)|(?<bad>FAILED|ERROR)) (?<name>\S+\.py(?:::.*?)?)(?: - .*)?$",
    // unittest, which puts a docstring on a line of its own
    r"^(?<name>\w+ \([\w.]+\))(?:\n[^(\n].*)?? \.\.\. (?<good>ok)$",
    r"^(?<bad>FAIL|ERROR): (?<name>\w+ \([\w.]+\))",
    // TAP, as from `node --test`
    r"^ *(?:(?<good>ok)|(?<bad>not ok)) (?:\d+ (?:- )?|- )(?<name>[^#\n]+)$",
    // Jest, Vitest, Mocha and newer Node
    r"^ *(?:(?<good>[✓✔])|(?<bad>[✕✖×])) (?<name>.*?[^:\n])(?: \(?[\d.]+ ?m?s\)?)?$",
    r"^ *(?:(?<good>PASS)|(?<bad>FAIL)) +(?<name>\S+\.[cm]?[jt]sx?)(?: \(.*\)| \[.*\])?$",
    r"^ {2,}(?<bad>\d+\)) (?<name>.*[^:\n])$",
    // Cargo, also when quiet
    r"^test (?<name>\S+)(?: - should panic)? \.\.\. (?:(?<good>ok)|(?<bad>FAILED))",
    r"^(?<bad>----) (?<name>\S+) stdout ----$",
    // Go
    r"^ *--- (?:(?<good>PASS)|(?<bad>FAIL)): (?<name>\S+)",
    // JUnit's XML
    r#"^<testcase name="(?<name>[^"]+)" classname="(?<class>[^"]+)"[^>]*?(?:(?<good>/>|>\n</testcase)|(?<bad>>\n<(?:failure|error)))"#,
    // Gradle
    r"^(?<name>\w+ > .+) (?<bad>FAILED)$",
    // GoogleTest
    r"^\[ +(?:(?<good>OK)|(?<bad>FAILED)) +\] (?<name>[\w/]+\.[\w/]+)",
];

/// Returns the name of each test in `output`, with whether it passed.
pub fn read(output: &str) -> BTreeMap<String, bool> {
    static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| FORMATS.map(pattern).into());
    let output = plain_text(output);
    let mut results = BTreeMap::new();
    let matches = PATTERNS
        .iter()
        .flat_map(|regex| regex.captures_iter(&output));
    for found in matches {
        let class = found
            .name("class")
            .map(|class| format!("{}.", class.as_str()));
        let name = class.unwrap_or_default() + found["name"].trim();
        *results.entry(name).or_insert(true) &= found.name("good").is_some();
    }
    results
}

/// Returns the failed tests among `results`, up to a limit. `failed_before` says whether a test
/// also failed without the patch, if that is known.
pub fn failures(
    results: &BTreeMap<String, bool>,
    failed_before: impl Fn(&str) -> Option<bool>,
) -> Vec<FailedTest> {
    let failed = results.iter().filter(|(_, passed)| !**passed);
    let mut failures: Vec<_> = failed
        .map(|(name, _)| FailedTest {
            name: shortened(name, MAX_NAME_BYTES),
            failed_before: failed_before(name),
        })
        .collect();
    // Tests that already failed before the patch go last, so that the limit drops them first.
    failures.sort_by_key(|failure| failure.failed_before);
    failures.truncate(MAX_FAILURES);
    failures
}

/// Removes colours and carriage returns.
pub(super) fn plain_text(output: &str) -> String {
    console::strip_ansi_codes(output).replace('\r', "")
}

/// Compiles a pattern that is a constant of this crate. `^` and `$` match at each line.
#[expect(
    clippy::expect_used,
    reason = "the patterns are constants, and tests use each"
)]
pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?m){text}")).expect("a valid pattern")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_runners_passes_and_failures_are_read_and_its_skips_are_not() {
        for (output, good, bad) in [
            (
                "PASSED t.py::a\nSKIPPED [1] t.py:3: no\n\x1b[31mFAILED\x1b[0m t.py::b[1] - boom",
                "t.py::a",
                "t.py::b[1]",
            ),
            (
                "a (t.T.a)\nSays a. ... ok\nb (t.T.b) ... FAIL\nc (t.T.c) ... skipped 'x'\nFAIL: b (t.T.b)",
                "a (t.T.a)",
                "b (t.T.b)",
            ),
            ("ok 1 - a\r\n    not ok 2 - b\nok 3 - c # SKIP", "a", "b"),
            ("  ✓ a (3 ms)\n✖ b (1.5ms)\n✖ failing tests:", "a", "b"),
            (
                "test a ... ok\ntest b ... FAILED\ntest c ... ignored\n---- b stdout ----",
                "a",
                "b",
            ),
            (
                "--- PASS: A (0.00s)\n    --- FAIL: B/x (0.00s)\n--- SKIP: C (0.00s)\nok  \tpkg\t0.1s",
                "A",
                "B/x",
            ),
            (
                "[       OK ] S.A (0 ms)\n[  FAILED  ] S.B (0 ms)\n[  FAILED  ] 1 test, listed below:",
                "S.A",
                "S.B",
            ),
        ] {
            assert_eq!(
                read(output),
                [(good.into(), true), (bad.into(), false)].into(),
                "{output}"
            );
        }
    }
}
