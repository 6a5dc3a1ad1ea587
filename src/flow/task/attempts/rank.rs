//! Orders attempts by what can be measured. The order is only advice, and approves nothing.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use ftl_core::domain::change::Change;
use ftl_core::domain::id::TaskName;
use ftl_core::domain::task::{ChangedPath, Outcome, State, Task};
use ftl_core::domain::test_run::{TestResult, TestRun};
use ftl_core::domain::verdict::Level;

use crate::flow::Result;
use crate::flow::context::Project;
use crate::flow::records::tasks;

/// An attempt, with its rank among the others.
pub struct Ranked {
    pub task: Task,
    pub rank: usize,
    pub lines_changed: usize,
    /// Why it ranks above or below its neighbour.
    pub reason: String,
}

/// A score on which less is better, with the words for being ahead and behind.
struct Measure {
    of: fn(&Ranked) -> i64,
    ahead: &'static str,
    behind: &'static str,
}

/// The measures in order of importance. The first on which two attempts differ decides.
const MEASURES: [Measure; 11] = [
    Measure {
        of: |attempt| (attempt.task.state == State::Rejected).into(),
        ahead: "not rejected",
        behind: "rejected",
    },
    Measure {
        of: |attempt| attempt.task.commit.is_none().into(),
        ahead: "has a patch",
        behind: "no patch",
    },
    Measure {
        of: |attempt| (attempt.task.outcome != Some(Outcome::Ok)).into(),
        ahead: "ran to its end",
        behind: "did not finish",
    },
    Measure {
        of: |attempt| -passing_suites(attempt),
        ahead: "passes more tests",
        behind: "passes fewer tests",
    },
    Measure {
        of: failing_tests,
        ahead: "fails fewer tests",
        behind: "fails more tests, or does not run them",
    },
    Measure {
        of: |attempt| findings(attempt, Level::Block),
        ahead: "fewer blocks",
        behind: "more blocks",
    },
    Measure {
        of: |attempt| findings(attempt, Level::Hold),
        ahead: "fewer holds",
        behind: "more holds",
    },
    Measure {
        of: |attempt| findings(attempt, Level::Warn),
        ahead: "fewer warnings",
        behind: "more warnings",
    },
    Measure {
        of: |attempt| attempt.lines_changed as i64,
        ahead: "smaller change",
        behind: "larger change",
    },
    Measure {
        of: |attempt| attempt.task.changes.len() as i64,
        ahead: "fewer files",
        behind: "more files",
    },
    Measure {
        of: cost,
        ahead: "cheaper",
        behind: "costs more, or reports no cost",
    },
];

fn passing_suites(attempt: &Ranked) -> i64 {
    let suites = attempt.task.tests.iter();
    suites
        .filter(|run| run.result == TestResult::Passed)
        .count() as i64
}

/// Counts the failed tests. A suite that fails without naming a test, as when it cannot load,
/// counts as failing all of them.
fn failing_tests(attempt: &Ranked) -> i64 {
    let count = |run: &TestRun| match (run.result, run.failures.len()) {
        (TestResult::Passed, _) => 0,
        (TestResult::Failed, named @ 1..) => named as i64,
        _ => i32::MAX.into(),
    };
    attempt.task.tests.iter().map(count).sum()
}

fn findings(attempt: &Ranked, level: Level) -> i64 {
    attempt
        .task
        .findings
        .iter()
        .filter(|finding| finding.level == level)
        .count() as i64
}

/// Returns the cost in millionths of a dollar.
fn cost(attempt: &Ranked) -> i64 {
    let dollars = attempt.task.usage.and_then(|usage| usage.dollars);
    dollars.map_or(i64::MAX, |dollars| (dollars * 1e6).round() as i64)
}

/// Ranks the tasks, best first. A name stands for its attempts or forks if it is the only name
/// given, or if no task has that name.
pub fn rank(project: &Project, names: &[TaskName]) -> Result<Vec<Ranked>> {
    let mut ranked = Vec::new();
    let mut seen = BTreeSet::new();
    for name in names {
        let mut family = Vec::new();
        if names.len() == 1 || project.repo.task(name)?.is_none() {
            family = attempts_at(project, name)?;
        }
        if family.is_empty() {
            family.push(name.clone());
        }
        for name in family.into_iter().filter(|name| seen.insert(name.clone())) {
            let task = tasks::find(project, &name)?.task;
            if task.state == State::Running {
                return Err(tasks::still_running(&name));
            }
            let lines_changed = lines_changed(&tasks::patch_text(project, &task)?);
            ranked.push(Ranked {
                task,
                rank: 0,
                lines_changed,
                reason: String::new(),
            });
        }
    }
    ranked.sort_by_cached_key(|attempt| MEASURES.map(|measure| (measure.of)(attempt)));
    for index in 0..ranked.len() {
        ranked[index].rank = index + 1;
        ranked[index].reason = reason(&ranked, index);
    }
    Ok(ranked)
}

fn attempts_at(project: &Project, stem: &TaskName) -> Result<Vec<TaskName>> {
    let all = project.repo.tasks()?.into_iter().flatten();
    let mut family: Vec<_> = all
        .filter_map(|stored| Some((stored.task.attempt?, stored.task.name)))
        .filter(|(number, name)| stem.numbered(*number).is_ok_and(|full| full == *name))
        .collect();
    family.sort();
    Ok(family.into_iter().map(|(_, name)| name).collect())
}

/// Explains a rank. The first attempt is compared with the second, and every other with the one
/// above it.
fn reason(ranked: &[Ranked], index: usize) -> String {
    let attempt = &ranked[index];
    let neighbour = index.checked_sub(1).unwrap_or(1);
    let Some(other) = ranked.get(neighbour) else {
        return "the only one".into();
    };
    let decisive = MEASURES
        .iter()
        .find(|measure| (measure.of)(attempt) != (measure.of)(other));
    match (decisive, index) {
        (None, _) => format!("tied with #{}", neighbour + 1),
        (Some(measure), 0) => format!("above #2: {}", measure.ahead),
        (Some(measure), _) => format!("below #{index}: {}", measure.behind),
    }
}

fn lines_changed(patch: &[u8]) -> usize {
    let mut is_in_hunk = false;
    let is_change = |line: &&[u8]| {
        is_in_hunk = line.starts_with(b"@@") || is_in_hunk && !line.starts_with(b"diff ");
        is_in_hunk && matches!(line.first(), Some(b'+' | b'-'))
    };
    patch.lines().filter(is_change).count()
}

fn results(project: &Project, pair: [&Task; 2]) -> Result<[gix::ObjectId; 2]> {
    let [from, to] = pair.map(|task| project.repo.tree_of(task.commit.unwrap_or(task.snapshot)));
    Ok([from?, to?])
}

/// Returns the changes that turn the first task's result into the second's.
pub fn difference(project: &Project, pair: [&Task; 2]) -> Result<(Vec<Change>, Vec<ChangedPath>)> {
    let [from, to] = results(project, pair)?;
    let repo = &project.repo;
    Ok((repo.changes(from, to)?, repo.summarise(from, to)?))
}

/// Returns the same changes as `difference`, in the form that `git apply` takes.
pub fn difference_text(project: &Project, pair: [&Task; 2]) -> Result<Vec<u8>> {
    let [from, to] = results(project, pair)?;
    Ok(project.repo.patch_text(from, to)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_that_looks_like_a_header_counts_and_a_header_does_not() {
        let file =
            "diff --git a/x b/x\n--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n same\n--- old\n+++ new\n";
        assert_eq!(super::lines_changed(file.repeat(2).as_bytes()), 4);
    }
}
