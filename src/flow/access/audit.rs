//! Writes and reads the audit log. It holds names, counts and the task's text, but never a
//! program's output or a file's content.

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
use ftl_services::log::{Log, LogEntry, Tail};

use crate::config::home::Home;
use crate::flow::cloud::{self, Tracer};
use crate::flow::context::outbox::Outbox;
use crate::flow::context::{Context, Invocation, Project, redaction};
use crate::flow::{Failure, Result};

const MAX_TASK_CHARACTERS: usize = 200;
/// The size limit on each list of paths, so that a line fits DynamoDB's 400 KB whatever the agent
/// calls its files.
const MAX_LISTED_BYTES: usize = 32 << 10;

/// Something that happened to a task, which gets a line in the audit log.
#[derive(Clone, Copy)]
pub enum AuditEvent {
    Started,
    FollowedUp,
    Finished,
    Edited,
    Synced,
    Tested,
    Approved,
    Rejected,
    Applied,
    Undone,
}

/// Writes lines about one project or task to the log, and to the services that keep a copy.
#[derive(Clone)]
pub(super) struct AuditWriter {
    log: Log,
    /// The fields that every line of this writer has.
    common_fields: LogEntry,
    tracer: Option<Tracer>,
    table: Option<Outbox>,
    known: KnownSecrets,
}

impl AuditWriter {
    /// Falls back on the local log alone if the settings are broken, so that no line is lost.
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
        let common_fields = LogEntry::default().with("task", "").with("snapshot", "");
        Self {
            log: Log::in_folder(project.home.home().path()),
            common_fields: common_fields.with("project", project.repo.root().to_string_lossy()),
            known: project.latest_secrets(),
            tracer: None,
            table: None,
        }
    }

    /// Returns a writer whose lines name `task`. The task's text is not masked here, because its
    /// record holds no known secret.
    pub fn for_task(&self, task: &Task) -> Self {
        let text = task.follow_ups.last().unwrap_or(&task.prompt);
        let text = String::from_iter(text.chars().take(MAX_TASK_CHARACTERS));
        let common_fields = self
            .common_fields
            .clone()
            .with("task", text)
            .with("name", &task.name)
            .with("snapshot", task.snapshot)
            .with("trace_id", snapshot_id(&task.id));
        Self {
            common_fields,
            tracer: self.tracer.as_ref().map(|tracer| tracer.of_task(&task.id)),
            ..self.clone()
        }
    }

    pub fn append(&self, event: &str, fields: LogEntry) -> Result<()> {
        let fields = redaction::masked_json(&fields, &self.known)?;
        let entry = self
            .log
            .append(event, self.common_fields.clone().and(fields))
            .map_err(|error| {
                let path = self.log.path().display();
                Failure::not_ready(format!(
                    "`{event}` took place, but cannot be logged in {path}: {error}"
                ))
                .hint("check that disk's space, and the file's permissions")
            })?;
        if let Some(tracer) = &self.tracer {
            tracer.copy_log_entry(&entry);
        }
        if let Some(table) = &self.table {
            table.post("", json!(entry));
        }
        Ok(())
    }
}

/// Logs `step`. Call it after the change is saved. `task` is None for a patch that has no task,
/// such as a patch file.
pub fn record<'a>(
    project: &Project,
    step: AuditEvent,
    task: impl Into<Option<&'a Task>>,
) -> Result<()> {
    let task = task.into();
    let outcome = task.and_then(|task| Some(task.outcome?.to_string()));
    let (event, result) = match step {
        AuditEvent::Started => ("session_start", None),
        AuditEvent::FollowedUp => ("follow_up", None),
        AuditEvent::Finished => ("session_end", outcome.as_deref()),
        AuditEvent::Edited => ("edit", None),
        AuditEvent::Synced => ("sync", None),
        AuditEvent::Tested => ("tests", task.map(test_result)),
        AuditEvent::Approved => ("review", Some("approved")),
        AuditEvent::Rejected => ("review", Some("rejected")),
        AuditEvent::Applied => ("merge", Some("merged")),
        AuditEvent::Undone => ("undo", Some("undone")),
    };
    let audit = AuditWriter::of(project);
    let entry = LogEntry::default().with("result", result);
    let Some(task) = task else {
        return audit.append(event, entry);
    };
    let audit = audit.for_task(task);
    match (step, &audit.tracer) {
        (AuditEvent::FollowedUp, Some(tracer)) => tracer.follow_up_began(task),
        (AuditEvent::Finished, Some(tracer)) => tracer.turn_ended(task),
        _ => {}
    }
    if let (AuditEvent::Finished, Some(verdict)) = (step, gate_verdict(task)) {
        audit.append("gate", verdict)?;
    }
    audit.append(event, entry.and(details(step, task)))
}

/// Logs that a task's approval was refused, and for which findings.
pub fn refusal(project: &Project, task: &Task, findings: &[&Finding]) -> Result<()> {
    let entry = LogEntry::default()
        .with("result", "refused")
        .and(findings_entry(findings.iter().copied()));
    AuditWriter::of(project)
        .for_task(task)
        .append("review", entry)
}

/// Logs an event that belongs to no task.
pub fn note(project: &Project, event: &str, fields: LogEntry) -> Result<()> {
    AuditWriter::of(project).append(event, fields)
}

fn details(step: AuditEvent, task: &Task) -> LogEntry {
    let entry = LogEntry::default();
    let blocks = task
        .findings
        .iter()
        .filter(|finding| finding.level == Level::Block);
    let entry = match (step, &task.approval) {
        (AuditEvent::Started | AuditEvent::FollowedUp, _) => {
            return entry
                .with("agent", &task.agent)
                .with("sandbox", task.sandbox);
        }
        (AuditEvent::Tested, _) => {
            let runs = task.tests.iter().map(|run| json!({"kind": run.kind, "result": run.result, "failed_before": run.failed_before}));
            return entry
                .with("commit", task.commit)
                .with("tests", Vec::from_iter(runs));
        }
        (AuditEvent::Approved, Some(approval)) => entry
            .with("tip", approval.tip)
            .with("allowed", within_size_limit(&approval.allowed))
            .with("skipped", within_size_limit(&approval.skipped)),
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

/// Returns the log entry for the gate's verdict, or None if it withheld and found nothing.
fn gate_verdict(task: &Task) -> Option<LogEntry> {
    let result = match task.findings.iter().map(|finding| finding.level).min() {
        Some(Level::Block) => "blocked",
        Some(Level::Hold) => "held",
        _ if !task.withheld.is_empty() => "withheld",
        Some(Level::Warn) => "warned",
        None => return None,
    };
    let entry = LogEntry::default()
        .with("result", result)
        .and(findings_entry(&task.findings));
    Some(entry.with("withheld", within_size_limit(&task.withheld)))
}

/// Lists the most serious findings, without their messages.
fn findings_entry<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> LogEntry {
    let mut findings = Vec::from_iter(findings);
    findings.sort();
    let summarise = |item: &&Finding| json!({"level": item.level, "rule": item.rule, "path": item.path, "line": item.line});
    let summaries = Vec::from_iter(within_size_limit(&findings).iter().map(summarise));
    LogEntry::default().with("findings", summaries)
}

/// Returns as many of the first items as fit in [`MAX_LISTED_BYTES`].
fn within_size_limit<T: Serialize>(all: &[T]) -> &[T] {
    let mut bytes = 0;
    let fits = |item: &&T| {
        bytes += json!(item).to_string().len();
        bytes <= MAX_LISTED_BYTES
    };
    &all[..all.iter().take_while(fits).count()]
}

/// Returns the last `limit` entries of this project, or of all projects with `all_projects` or
/// outside a project. Unless `is_local`, they include what other machines put in the project's
/// DynamoDB table. The second result says whether that table could be read.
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
    let is_wanted = |entry: &LogEntry| {
        // A line with no format version names the folder of the `.ftlconfig`, which may lie below
        // the root.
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
        .map(|repo| Project::for_repo(repo, &home, invocation))
    else {
        return Ok((tail, Ok(())));
    };
    let remote = project
        .load_context()
        .map_err(Failure::from)
        .and_then(|context| cloud::table::logged(&context, limit, all_projects));
    let merged = remote.map(|remote| merge(&mut tail, remote, limit));
    let merged = merged.map_err(|failure| {
        failure.hint("the entries above are this machine's alone, as with `ftl logs --local`")
    });
    Ok((tail, merged))
}

/// Adds the `remote` entries that `tail` lacks, and keeps the latest `limit`.
fn merge(tail: &mut Tail, mut remote: Vec<LogEntry>, limit: usize) {
    let local: HashSet<_> = tail.entries.iter().collect();
    remote.retain(|entry| !local.contains(entry));
    if !remote.is_empty() {
        tail.entries.extend(remote);
        tail.entries
            .make_contiguous()
            .sort_by_cached_key(LogEntry::time);
        tail.entries
            .drain(..tail.entries.len().saturating_sub(limit));
    }
}
