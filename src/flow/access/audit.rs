//! What goes into the audit log: names, counts and the task's text, never output or a file's content.

use std::collections::HashSet;
use std::path::Path;

use serde::Serialize;
use serde_json::json;

use ftl_core::domain::task::Task;
use ftl_core::domain::test_run::TestResult;
use ftl_core::domain::verdict::{Finding, Level};
use ftl_core::trusted::known::KnownSecrets;
use ftl_repo::tasks::snapshot_id;
use ftl_repo::{Repo, RepoError};
use ftl_services::log::{Entry, Log, Tail};

use crate::config::home::Home;
use crate::flow::cloud::{self, Tracer};
use crate::flow::context::outbox::Outbox;
use crate::flow::context::{Context, Invocation, Project, redaction};
use crate::flow::{Failure, Result};

const MAX_TASK_CHARACTERS: usize = 200;
/// Of each list of paths, so that a line fits DynamoDB's 400 KB whatever the agent calls its files.
const MAX_LISTED_BYTES: usize = 32 << 10;

#[derive(Clone, Copy)]
pub enum Step {
    Started,
    FollowedUp,
    Finished,
    Tested,
    Approved,
    Rejected,
    Applied,
    Undone,
}

/// Writes lines about one project or task to the log, and to the services that keep a copy.
#[derive(Clone)]
pub(super) struct Audit {
    log: Log,
    /// The fields that each line has.
    subject: Entry,
    tracer: Option<Tracer>,
    table: Option<Outbox>,
    known: KnownSecrets,
}

impl Audit {
    /// Broken settings must not keep a line from the local log.
    fn of(project: &Project) -> Self {
        match project.load_context() {
            Ok(context) => Self::new(&context),
            Err(_) => Self::local(project),
        }
    }

    pub fn new(context: &Context) -> Self {
        Self {
            tracer: Some(Tracer::new(context, None)),
            table: cloud::table::outbox(context),
            ..Self::local(context)
        }
    }

    /// Writes to this machine's log alone.
    fn local(project: &Project) -> Self {
        let subject = Entry::default().with("task", "").with("snapshot", "");
        Self {
            log: Log::in_folder(project.home.home().path()),
            subject: subject.with("project", project.repo.root().to_string_lossy()),
            known: project.latest_secrets(),
            tracer: None,
            table: None,
        }
    }

    /// A task's record already has no text that holds a known secret.
    pub fn about(&self, task: &Task) -> Self {
        let text = task.follow_ups.last().unwrap_or(&task.prompt);
        let subject = self
            .subject
            .clone()
            .with(
                "task",
                String::from_iter(text.chars().take(MAX_TASK_CHARACTERS)),
            )
            .with("name", &task.name)
            .with("snapshot", task.snapshot)
            .with("trace_id", snapshot_id(&task.id));
        Self {
            subject,
            tracer: self.tracer.as_ref().map(|tracer| tracer.of_task(&task.id)),
            ..self.clone()
        }
    }

    pub fn append(&self, event: &str, fields: Entry) -> Result<()> {
        let fields = redaction::masked_json(&fields, &self.known)?;
        let entry = self
            .log
            .append(event, self.subject.clone().and(fields))
            .map_err(|error| {
                let path = self.log.path().display();
                Failure::not_ready(format!(
                    "`{event}` took place, but cannot be logged in {path}: {error}"
                ))
                .hint("check that disk's space, and the file's permissions")
            })?;
        self.tracer.iter().for_each(|tracer| tracer.logged(&entry));
        self.table
            .iter()
            .for_each(|table| table.post("", json!(entry)));
        Ok(())
    }
}

/// Call it once the step is saved. A patch file has no task.
pub fn record<'a>(project: &Project, step: Step, task: impl Into<Option<&'a Task>>) -> Result<()> {
    let task = task.into();
    let outcome = task.and_then(|task| Some(task.outcome?.to_string()));
    let (event, result) = match step {
        Step::Started => ("session_start", None),
        Step::FollowedUp => ("follow_up", None),
        Step::Finished => ("session_end", outcome.as_deref()),
        Step::Tested => ("tests", task.map(test_result)),
        Step::Approved => ("review", Some("approved")),
        Step::Rejected => ("review", Some("rejected")),
        Step::Applied => ("merge", Some("merged")),
        Step::Undone => ("undo", Some("undone")),
    };
    let audit = Audit::of(project);
    let entry = Entry::default().with("result", result);
    let Some(task) = task else {
        return audit.append(event, entry);
    };
    let audit = audit.about(task);
    match (step, &audit.tracer) {
        (Step::FollowedUp, Some(tracer)) => tracer.follow_up_began(task),
        (Step::Finished, Some(tracer)) => tracer.turn_ended(task),
        _ => {}
    }
    if let (Step::Finished, Some(verdict)) = (step, gate_verdict(task)) {
        audit.append("gate", verdict)?;
    }
    audit.append(event, entry.and(details(step, task)))
}

/// Logs that a task's approval was refused, and for which findings.
pub fn refusal(project: &Project, task: &Task, findings: &[&Finding]) -> Result<()> {
    let entry = Entry::default()
        .with("result", "refused")
        .and(listed(findings.iter().copied()));
    Audit::of(project).about(task).append("review", entry)
}

/// Logs an event that belongs to no task.
pub fn note(project: &Project, event: &str, fields: Entry) -> Result<()> {
    Audit::of(project).append(event, fields)
}

fn details(step: Step, task: &Task) -> Entry {
    let entry = Entry::default();
    let blocks = task
        .findings
        .iter()
        .filter(|finding| finding.level == Level::Block);
    let entry = match (step, &task.approval) {
        (Step::Started | Step::FollowedUp, _) => {
            return entry
                .with("agent", &task.agent)
                .with("sandbox", task.sandbox);
        }
        (Step::Tested, _) => {
            let runs = task.tests.iter().map(|run| json!({"kind": run.kind, "result": run.result, "failed_before": run.failed_before}));
            return entry
                .with("commit", task.commit)
                .with("tests", Vec::from_iter(runs));
        }
        (Step::Approved, Some(approval)) => entry
            .with("tip", approval.tip)
            .with("allowed", first(&approval.allowed))
            .with("skipped", first(&approval.skipped)),
        _ => entry,
    };
    entry
        .with("commit", task.commit)
        .with("branch", &task.branch)
        .with("files_changed", task.changes.len())
        .with("files_withheld", task.withheld.len())
        .with("lint_violations", blocks.count())
        .with("denied", &task.denied)
}

fn test_result(task: &Task) -> &'static str {
    let has = |result| task.tests.iter().any(|run| run.result == result);
    if has(TestResult::Failed) {
        "failed"
    } else if has(TestResult::NotRun) || task.tests.is_empty() {
        "not_run"
    } else {
        "passed"
    }
}

/// None where the gate had nothing to say.
fn gate_verdict(task: &Task) -> Option<Entry> {
    let result = match task.findings.iter().map(|finding| finding.level).min() {
        Some(Level::Block) => "blocked",
        Some(Level::Hold) => "held",
        _ if !task.withheld.is_empty() => "withheld",
        Some(Level::Warn) => "warned",
        None => return None,
    };
    let entry = Entry::default()
        .with("result", result)
        .and(listed(&task.findings));
    Some(entry.with("withheld", first(&task.withheld)))
}

/// The gravest findings, without their messages.
fn listed<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> Entry {
    let mut findings = Vec::from_iter(findings);
    findings.sort();
    let brief = |one: &&Finding| json!({"level": one.level, "rule": one.rule, "path": one.path, "line": one.line});
    Entry::default().with(
        "findings",
        Vec::from_iter(first(&findings).iter().map(brief)),
    )
}

fn first<T: Serialize>(all: &[T]) -> &[T] {
    let mut bytes = 0;
    let fits = |one: &&T| {
        bytes += json!(one).to_string().len();
        bytes <= MAX_LISTED_BYTES
    };
    &all[..all.iter().take_while(fits).count()]
}

/// This project's last entries, or everyone's outside a project, with those that other machines
/// put in its table. Also returns whether the table could be read.
pub fn read(
    invocation: &Invocation,
    limit: usize,
    all_projects: bool,
    is_local: bool,
) -> Result<(Tail, Result<()>)> {
    let repo = match Repo::discover(None) {
        Err(error) if all_projects || matches!(error, RepoError::NotARepository(_)) => None,
        repo => Some(repo?),
    };
    let is_wanted = |entry: &Entry| {
        // Lines with no version name the folder of the `.ftlconfig`, which may lie below the root.
        let project = Path::new(entry.text("project"));
        all_projects
            || repo
                .as_ref()
                .is_none_or(|repo| project.starts_with(repo.root()))
    };
    let home = Home::locate()?;
    let log = Log::in_folder(home.path());
    let mut tail = log.tail(limit, is_wanted).map_err(|error| {
        Failure::not_ready(format!("cannot read {}: {error}", log.path().display()))
            .hint("check its owner and permissions")
    })?;
    let Some(project) = repo
        .filter(|_| !is_local)
        .map(|repo| Project::around(repo, &home, invocation))
    else {
        return Ok((tail, Ok(())));
    };
    let remote = project
        .load_context()
        .map_err(Failure::from)
        .and_then(|context| cloud::table::logged(&context, limit, all_projects));
    let merged = remote.map(|remote| merge(&mut tail, remote, limit));
    Ok((
        tail,
        merged.map_err(|failure| {
            failure.hint("the entries above are this machine's alone, as with `ftl logs --local`")
        }),
    ))
}

fn merge(tail: &mut Tail, mut remote: Vec<Entry>, limit: usize) {
    let own: HashSet<_> = tail.entries.iter().collect();
    remote.retain(|entry| !own.contains(entry));
    if !remote.is_empty() {
        tail.entries.extend(remote);
        tail.entries
            .make_contiguous()
            .sort_by_cached_key(Entry::time);
        tail.entries
            .drain(..tail.entries.len().saturating_sub(limit));
    }
}
