//! Reports the proxy's events to the user and the audit log, and asks the user about unknown hosts.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::json;
use tokio::task::block_in_place;

use ftl_core::domain::event::{Event, NetworkAnswer, Reporter};
use ftl_core::domain::host::{Host, HostPattern};
use ftl_core::domain::task::Task;
use ftl_core::trusted::proxy::{Denial, Observer};
use ftl_services::log::LogEntry;

use super::audit::AuditWriter;
use super::{granted, grants};
use crate::config::home::ProjectHome;
use crate::flow::Result;
use crate::flow::context::Context;

const MAX_DENIALS: usize = 16;

/// Receives the events of one sandbox's proxy.
pub struct ProxyObserver {
    reporter: Arc<dyn Reporter>,
    home: ProjectHome,
    project_audit: AuditWriter,
    /// Takes the place of `project_audit` once the task is known.
    task_audit: OnceLock<AuditWriter>,
    grants_file: OnceLock<PathBuf>,
    denials: Mutex<Vec<Denial>>,
}

impl ProxyObserver {
    pub fn new(context: &Context, reporter: Arc<dyn Reporter>) -> Self {
        Self {
            reporter,
            home: context.home.clone(),
            project_audit: AuditWriter::new(context),
            task_audit: OnceLock::new(),
            grants_file: OnceLock::new(),
            denials: Mutex::default(),
        }
    }

    pub fn attribute_to(&self, task: &Task) {
        self.task_audit
            .get_or_init(|| self.project_audit.for_task(task));
    }

    pub fn note_grants_in(&self, file: PathBuf) {
        self.grants_file.get_or_init(|| file);
    }

    pub fn denials(&self) -> Vec<Denial> {
        let denials = self.denials.lock();
        denials.map(|denials| denials.clone()).unwrap_or_default()
    }

    fn record(&self, event: &str, host: &str, port: u16, result: &str) {
        let entry = LogEntry::default()
            .with("host", host)
            .with("port", port)
            .with("result", result);
        let audit = self.task_audit.get().unwrap_or(&self.project_audit);
        self.warn_on_failure(audit.append(event, entry));
    }

    fn warn_on_failure(&self, result: Result<()>) {
        if let Err(failure) = result {
            self.reporter.report(Event::Warning(failure.message));
        }
    }
}

/// The proxy calls these methods on the threads that serve every sandbox. A slow disk or a stopped
/// terminal can block them, so `block_in_place` hands the thread's other work to another thread.
impl Observer for ProxyObserver {
    fn denied(&self, denial: &Denial) {
        block_in_place(|| self.record("denied", &denial.host, denial.port, denial.reason.code()));
        if denial.reason.stops_turn() {
            return;
        }
        if let Ok(mut denials) = self.denials.lock()
            && denials.len() < MAX_DENIALS
            && !denials.contains(denial)
        {
            denials.push(denial.clone());
        }
        block_in_place(|| {
            self.reporter.report(Event::Denied {
                host: denial.host.clone(),
                reason: denial.reason.to_string(),
            });
        });
    }

    fn reached(&self, host: &str, port: u16) {
        block_in_place(|| self.record("network", host, port, "allowed"));
    }

    fn ask(&self, host: &Host, port: u16) -> Option<NetworkAnswer> {
        let destination = HostPattern::exact(host.clone(), port);
        let answer = self.reporter.ask(&destination)?;
        let list = match answer {
            NetworkAnswer::Downloads | NetworkAnswer::Once | NetworkAnswer::No => None,
            NetworkAnswer::Always => Some("allow"),
            NetworkAnswer::Never => Some("never"),
        };
        if let Some(list) = list {
            let layer = json!({"network": {list: [destination]}});
            self.warn_on_failure(grants::save(&self.home, layer));
        }
        if matches!(answer, NetworkAnswer::Always)
            && let (Some(file), Ok(rule)) =
                (self.grants_file.get(), destination.to_string().parse())
        {
            self.warn_on_failure(granted::record_rule(file, &rule));
        }
        self.record("answer", &host.to_string(), port, answer.word());
        Some(answer)
    }

    fn failed(&self, host: &str, cause: &str) {
        let warning = Event::Warning(format!("cannot reach {host}: {cause}"));
        block_in_place(|| self.reporter.report(warning));
    }
}
