//! Takes what the proxy sees to the user and the audit log, and the user's answers back.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::json;
use tokio::task::block_in_place;

use ftl_core::domain::event::{Answer, Event, Reporter};
use ftl_core::domain::host::{Host, HostPattern};
use ftl_core::domain::task::Task;
use ftl_core::trusted::proxy::{Denial, Observer};
use ftl_services::log::Entry;

use super::audit::Audit;
use super::{granted, grants};
use crate::config::home::ProjectHome;
use crate::flow::Result;
use crate::flow::context::Context;

const DENIALS_KEPT: usize = 16;

pub struct Watcher {
    reporter: Arc<dyn Reporter>,
    home: ProjectHome,
    project: Audit,
    task: OnceLock<Audit>,
    grants_file: OnceLock<PathBuf>,
    denials: Mutex<Vec<Denial>>,
}

impl Watcher {
    pub fn new(context: &Context, reporter: Arc<dyn Reporter>) -> Self {
        Self {
            reporter,
            home: context.home.clone(),
            project: Audit::new(context),
            task: OnceLock::new(),
            grants_file: OnceLock::new(),
            denials: Mutex::default(),
        }
    }

    pub fn attribute_to(&self, task: &Task) {
        self.task.get_or_init(|| self.project.about(task));
    }

    pub fn note_grants_in(&self, file: PathBuf) {
        self.grants_file.get_or_init(|| file);
    }

    pub fn denials(&self) -> Vec<Denial> {
        let denials = self.denials.lock();
        denials.map(|denials| denials.clone()).unwrap_or_default()
    }

    fn record(&self, event: &str, host: &str, port: u16, result: &str) {
        let entry = Entry::default()
            .with("host", host)
            .with("port", port)
            .with("result", result);
        self.warn_of(
            self.task
                .get()
                .unwrap_or(&self.project)
                .append(event, entry),
        );
    }

    fn warn_of(&self, result: Result<()>) {
        if let Err(failure) = result {
            self.reporter.report(Event::Warning(failure.message));
        }
    }
}

/// The proxy calls these on the threads that serve every sandbox. A slow disk or a stopped terminal
/// blocks them, so each hands the thread's other work on with `block_in_place`.
impl Observer for Watcher {
    fn denied(&self, denial: &Denial) {
        if let Ok(mut denials) = self.denials.lock()
            && denials.len() < DENIALS_KEPT
            && !denials.contains(denial)
        {
            denials.push(denial.clone());
        }
        block_in_place(|| {
            self.record("denied", &denial.host, denial.port, denial.reason.code());
            self.reporter.report(Event::Denied {
                host: denial.host.clone(),
                reason: denial.reason.to_string(),
            });
        });
    }

    fn reached(&self, host: &str, port: u16) {
        block_in_place(|| self.record("network", host, port, "allowed"));
    }

    fn ask(&self, host: &Host, port: u16) -> Option<Answer> {
        let place = HostPattern::exact(host.clone(), port);
        let answer = self.reporter.ask(&place)?;
        let (word, list) = match answer {
            Answer::Once => ("once", None),
            Answer::Always => ("always", Some("allow")),
            Answer::Never => ("never", Some("never")),
        };
        if let Some(list) = list {
            self.warn_of(grants::save(
                &self.home,
                json!({"network": {list: [place]}}),
            ));
        }
        if matches!(answer, Answer::Always)
            && let (Some(file), Ok(rule)) = (self.grants_file.get(), place.to_string().parse())
        {
            self.warn_of(granted::note_rule(file, &rule));
        }
        self.record("answer", &host.to_string(), port, word);
        Some(answer)
    }

    fn failed(&self, host: &str, cause: &str) {
        let warning = Event::Warning(format!("cannot reach {host}: {cause}"));
        block_in_place(|| self.reporter.report(warning));
    }
}
