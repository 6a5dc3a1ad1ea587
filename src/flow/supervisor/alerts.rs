//! Tells the user that a task has ended or waits for them: with a bell, and the `notify` command.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ftl_core::domain::task::{Task, TaskJson};

use crate::flow::context::Context;

/// How long FTL waits for the `notify` command. One that takes longer is left to finish by itself.
const NOTIFY_PATIENCE: Duration = Duration::from_secs(3);

/// The ways to get the user's attention.
pub struct Alerts {
    /// The terminal that FTL was started on, with its identity at that time.
    terminal: Option<(PathBuf, Identity)>,
    notify: Vec<String>,
    project_root: PathBuf,
    /// Where `notify` runs. In the project, a program such as Python would load a stranger's files.
    folder: PathBuf,
}

/// Tells a terminal from a later one that has the same name.
#[derive(PartialEq, Eq)]
struct Identity(u32, i64, i64);

impl From<Metadata> for Identity {
    fn from(metadata: Metadata) -> Self {
        Self(metadata.uid(), metadata.ctime(), metadata.ctime_nsec())
    }
}

impl Alerts {
    pub fn new(context: &Context) -> Self {
        let terminal = || {
            let name = rustix::termios::ttyname(io::stderr(), Vec::new()).ok()?;
            let path = PathBuf::from(OsStr::from_bytes(name.as_bytes()));
            let identity = fs::metadata(&path).ok()?.into();
            Some((path, identity))
        };
        Self {
            terminal: terminal(),
            notify: context.config.settings.notify.clone(),
            project_root: context.repo.root().into(),
            folder: context.home.home().path().into(),
        }
    }

    pub fn can_reach_user(&self) -> bool {
        self.terminal.is_some() || !self.notify.is_empty()
    }

    /// Rings the bell of the terminal that FTL was started on, if that is still open. It is opened
    /// anew, because keeping it open would keep it from closing.
    pub fn ring(&self) {
        if let Some((path, identity)) = &self.terminal
            && fs::metadata(path).is_ok_and(|now| Identity::from(now) == *identity)
        {
            let mut options = File::options();
            let options = options
                .write(true)
                .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK);
            let _ = options
                .open(path)
                .and_then(|mut terminal| terminal.write_all(b"\x07"));
        }
    }

    /// Runs the `notify` command, if there is one. Returns a warning if it fails.
    pub fn notify(&self, task: &Task) -> Option<String> {
        let (program, arguments) = self.notify.split_first()?;
        let start = || {
            // A file lets the command read at its own pace, even after FTL has exited.
            let mut input = tempfile::tempfile()?;
            serde_json::to_writer(io::BufWriter::new(&mut input), &TaskJson::of(task))?;
            input.write_all(b"\n")?;
            io::Seek::rewind(&mut input)?;
            Command::new(program)
                .args(arguments)
                .current_dir(&self.folder)
                .env("FTL_PROJECT", &self.project_root)
                .process_group(0)
                .stdin(input)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        };
        let ended = start().and_then(|mut child| {
            let (sender, ended) = mpsc::channel();
            std::thread::spawn(move || sender.send(child.wait()));
            ended.recv_timeout(NOTIFY_PATIENCE).ok().transpose()
        });
        let problem = match ended {
            Ok(status) => status.filter(|status| !status.success())?.to_string(),
            Err(error) => error.to_string(),
        };
        Some(format!(
            "the `notify` command `{program}` failed ({problem}); correct it with `ftl config set notify VALUE --global`"
        ))
    }
}
