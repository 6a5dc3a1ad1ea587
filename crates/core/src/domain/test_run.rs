//! The result of running tests on a task's patch.

use serde::{Deserialize, Serialize};

use super::id::CommitId;

/// One run of the project's tests or of the generated tests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TestRun {
    pub kind: TestKind,
    pub result: TestResult,
    /// The task's `commit` when the tests ran. Approval can make another, with more files or fewer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<CommitId>,
    /// If the tests failed: whether they also fail on the snapshot, without the patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_before: Option<bool>,
    /// The tests that the runner named as failing, as far as FTL can read its output.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<FailedTest>,
    /// The end of the output, or why the tests could not run. The agent chose this text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// One test that failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedTest {
    /// The test's name, which the agent may have chosen.
    pub name: String,
    /// Whether it also fails on the snapshot. None if the tests could not run there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_before: Option<bool>,
}

/// Which tests ran: the project's own, or those that the tester wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestKind {
    Project,
    Generated,
}

/// How a test run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TestResult {
    Passed,
    Failed,
    NotRun,
}

impl TestRun {
    pub fn new(kind: TestKind, result: TestResult, output: String) -> Self {
        Self {
            kind,
            result,
            commit: None,
            failed_before: None,
            failures: Vec::new(),
            output,
        }
    }
}

impl std::fmt::Display for FailedTest {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let when = match self.failed_before {
            Some(true) => " (also before the change)",
            Some(false) => " (new)",
            None => "",
        };
        write!(out, "{}{when}", self.name)
    }
}

impl std::fmt::Display for TestRun {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let whose = match self.kind {
            TestKind::Project => "the project's tests",
            TestKind::Generated => "the generated tests",
        };
        let has_new = self
            .failures
            .iter()
            .any(|test| test.failed_before == Some(false));
        let result = match (self.result, self.failed_before) {
            (TestResult::Passed, _) => "passed",
            (TestResult::NotRun, _) => "could not run",
            (TestResult::Failed, Some(true)) if has_new => {
                "failed, some of them only since the change"
            }
            (TestResult::Failed, Some(true)) => "failed, as they did before the change",
            (TestResult::Failed, Some(false)) => "failed; they passed before the change",
            (TestResult::Failed, None) => "failed",
        };
        write!(out, "{whose} {result}")
    }
}
