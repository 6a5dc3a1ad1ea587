//! Runs one of the project's own commands, such as `setup` or `test`, in a sandbox of its own.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::Outcome;
use ftl_core::trusted::proxy::Denial;
use ftl_core::trusted::secrets::Vault;
use ftl_sandbox::session::Session;
use ftl_sandbox::store::TaskStore;
use ftl_sandbox::{Keep, discard};

use crate::flow::access::network::NetworkAccess;
use crate::flow::exec::drive::{RunResult, drive};
use crate::flow::exec::work::Work;
use crate::flow::workspace::launch::{Launcher, Programs};
use crate::flow::{Failure, Result};

const OUTPUT_BYTES: usize = 8 << 10;
const TRANSCRIPT_BYTES: usize = 4 << 20;

/// How a script ended, and what it printed.
pub struct ScriptResult {
    pub ending: RunResult,
    /// The last few kilobytes of its output, for showing to the user.
    pub output: String,
    /// The last few megabytes of its output, for parsing test results.
    pub transcript: String,
    /// The requests from its sandbox that the proxy has denied.
    pub denials: Vec<Denial>,
}

/// Collects the end of a script's output.
#[derive(Default)]
struct Tail(Mutex<VecDeque<u8>>);

impl Reporter for Tail {
    fn report(&self, event: Event) {
        if let (Event::Stdout(data) | Event::Stderr(data), Ok(mut tail)) = (event, self.0.lock()) {
            tail.extend(data);
            let excess = tail.len().saturating_sub(TRANSCRIPT_BYTES);
            tail.drain(..excess);
        }
    }
}

/// Returns the project's secrets without an agent's key, since these commands never need a model.
pub fn vault(launcher: &Launcher) -> Result<Arc<Vault>> {
    let context = launcher.context;
    Ok(Arc::new(context.vault(&context.repo.survey()?, None)?))
}

/// A running sandbox for the project's commands.
pub struct Shell<'a> {
    launcher: &'a Launcher<'a>,
    network: &'a NetworkAccess,
    session: &'a Session,
}

impl Shell<'_> {
    /// Runs `script` with `sh`, in the folder that has the project's settings file.
    pub fn run(&self, script: &str) -> Result<ScriptResult> {
        let Self {
            launcher,
            network,
            session,
        } = self;
        let project_file = launcher.context.config.project_file.as_deref();
        let folder = project_file.and_then(|file| launcher.context.repo.relative(file.parent()?));
        let folder = folder.unwrap_or_else(RepoPath::root);
        let setting = launcher.run_settings(launcher.environment(network, None), &folder);
        let (job, _) = Work::script(script).job(&setting.environment, setting.folder);
        let tail = Tail::default();
        let ending = drive(session, &job, setting, &tail)?;
        if ending.outcome == Outcome::Interrupted {
            return Err(Failure::interrupted());
        }
        let tail = Vec::from(tail.0.into_inner().unwrap_or_default());
        // The output may show a real value that the user passed in, and it is stored and sent on.
        let transcript = network
            .vault()
            .known()
            .mask(String::from_utf8_lossy(&tail).trim_end());
        let start = transcript.ceil_char_boundary(transcript.len().saturating_sub(OUTPUT_BYTES));
        Ok(ScriptResult {
            ending,
            output: transcript[start..].into(),
            transcript,
            denials: network.denials(),
        })
    }
}

/// Boots a sandbox on `store`, runs `script` and then `then` in it, and discards `store`.
pub fn run<T>(
    launcher: &Launcher,
    store: TaskStore,
    vault: Arc<Vault>,
    script: &str,
    then: impl FnOnce(&Session, ScriptResult) -> Result<T>,
) -> Result<T> {
    open(launcher, store, vault, |shell| {
        then(shell.session, shell.run(script)?)
    })
}

/// Boots a sandbox on `store` for `work`, and discards `store` afterwards.
pub fn open<T>(
    launcher: &Launcher,
    store: TaskStore,
    vault: Arc<Vault>,
    work: impl FnOnce(&Shell) -> Result<T>,
) -> Result<T> {
    let attempt = || {
        let reporter = launcher.reporter.clone();
        let network = &NetworkAccess::open(launcher.context, vault, None, reporter)?;
        let session = launcher.boot(&store, Programs::default(), network)?;
        let result = work(&Shell {
            launcher,
            network,
            session: &session,
        });
        session.close();
        result
    };
    let result = attempt();
    let discarded = discard(store, Keep::Nothing);
    let value = result?;
    discarded?;
    Ok(value)
}
