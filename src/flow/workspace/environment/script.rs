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
use crate::flow::exec::drive::{Ending, Setting, drive};
use crate::flow::exec::work::Work;
use crate::flow::workspace::launch::{Launcher, Programs};
use crate::flow::{Failure, Result};

const OUTPUT_BYTES: usize = 8 << 10;
const TRANSCRIPT_BYTES: usize = 4 << 20;

pub struct Ran {
    pub ending: Ending,
    /// The end of what it printed.
    pub output: String,
    /// Far more of that, to read results from.
    pub transcript: String,
    pub denials: Vec<Denial>,
}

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

/// The project's secrets, without an agent's key: these commands have no business with the model.
pub fn vault(launcher: &Launcher) -> Result<Arc<Vault>> {
    let context = launcher.context;
    Ok(Arc::new(context.vault(&context.repo.survey()?, None)?))
}

/// A sandbox that runs commands beside the settings that name them.
pub struct Shell<'a> {
    launcher: &'a Launcher<'a>,
    network: &'a NetworkAccess,
    session: &'a Session,
}

impl Shell<'_> {
    pub fn run(&self, script: &str) -> Result<Ran> {
        let Self {
            launcher,
            network,
            session,
        } = self;
        let folder = launcher
            .context
            .config
            .project_file
            .as_deref()
            .and_then(|file| launcher.context.repo.relative(file.parent()?));
        let setting = Setting {
            environment: launcher.environment(network, None),
            folder: &folder.unwrap_or_else(RepoPath::root),
            limit: launcher.limit,
            is_ftls_image: launcher.uses_ftls_image(),
        };
        let (job, _) = Work::script(script).job(&setting.environment, setting.folder);
        let tail = Tail::default();
        let ending = drive(session, &job, setting, &tail)?;
        if ending.outcome == Outcome::Interrupted {
            return Err(Failure::interrupted());
        }
        let tail = Vec::from(tail.0.into_inner().unwrap_or_default());
        // A value that the user passes in for real may be printed, and this text is stored and sent on.
        let transcript = network
            .vault()
            .known()
            .mask(String::from_utf8_lossy(&tail).trim_end());
        let start = transcript.ceil_char_boundary(transcript.len().saturating_sub(OUTPUT_BYTES));
        Ok(Ran {
            ending,
            output: transcript[start..].into(),
            transcript,
            denials: network.denials(),
        })
    }
}

/// Runs `script`, gives `then` the sandbox, and discards it.
pub fn run<T>(
    launcher: &Launcher,
    store: TaskStore,
    vault: Arc<Vault>,
    script: &str,
    then: impl FnOnce(&Session, Ran) -> Result<T>,
) -> Result<T> {
    open(launcher, store, vault, |shell| {
        then(shell.session, shell.run(script)?)
    })
}

/// Boots the sandbox for `work`, and discards it afterwards.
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
    result.and_then(|value| Ok(discarded.map(|()| value)?))
}
