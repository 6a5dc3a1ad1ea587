//! A sealed world for each test: its own repository, home and environment.

mod backend;
pub mod background;
pub mod docker;
#[allow(dead_code)]
pub mod kubernetes;
pub mod process;
pub mod server;
pub mod terminal;
#[allow(dead_code)]
pub mod vm;
pub mod wait;
mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub use self::backend::{BUBBLEWRAP, TestedBackend};

pub const FTL: &str = env!("CARGO_BIN_EXE_ftl");
const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Something that `scripts/test` installed.
pub fn tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("target/test-tools")
        .join(name);
    assert!(
        path.exists(),
        "{} is missing; run scripts/test",
        path.display()
    );
    path
}

pub struct World {
    folder: TempDir,
    /// Where commands are typed.
    pub cwd: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// A user and a group to run as.
    user: Option<(u32, u32)>,
    backend: TestedBackend,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl World {
    /// A repository with one commit.
    pub fn new() -> Self {
        Self::with(&[("app.py", &numbered(20)), ("README.md", "# App\n")])
    }

    pub fn with(files: &[(&str, &str)]) -> Self {
        let world = Self::unborn(&[]);
        world.commit(files);
        world
    }

    /// A repository with no commit, made with these options of `git init`.
    pub fn unborn(options: &[&str]) -> Self {
        let world = Self::without_repository();
        world.git(&[&["init", "--quiet", "--initial-branch=main"], options].concat());
        world
    }

    pub fn without_repository() -> Self {
        // Under `nohup`, FTL would inherit an ignored SIGHUP, and some tests close its terminal.
        // SAFETY: takes no pointers, and installs no handler.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_DFL) };
        let folder = TempDir::with_prefix("ftl-test-").unwrap();
        watchdog::add(folder.path());
        let place = |name| folder.path().join(name).display().to_string();
        for name in ["project", "home", "bin"] {
            fs::create_dir(place(name)).unwrap();
        }
        let identity = "[user]\nname = Dev\nemail = dev@example.test\n";
        fs::write(place("home/.gitconfig"), identity).unwrap();
        let programs = Path::new(FTL).parent().unwrap().display();
        // The scripts in `scripts/backends` choose another bubblewrap or git with this.
        let system = std::env::var("FTL_TEST_PROGRAMS")
            .map_or(SYSTEM_PATH.into(), |first| format!("{first}:{SYSTEM_PATH}"));
        let environment = [
            ("PATH", format!("{}:{programs}:{system}", place("bin"))),
            ("HOME", place("home")),
            ("GIT_CONFIG_NOSYSTEM", "1".into()),
            // The watchdog also knows this world's processes by this value.
            (
                "GIT_CEILING_DIRECTORIES",
                folder.path().display().to_string(),
            ),
            ("AWS_EC2_METADATA_DISABLED", "true".into()),
            // No tester or reviewer unless the test names one.
            ("FTL_MODELS", "off".into()),
            // No world reaches an engine unless it asks to.
            ("DOCKER_HOST", format!("unix://{}", place("no-engine.sock"))),
        ];
        let mut world = Self {
            cwd: place("project").into(),
            environment: environment.map(|(name, value)| (name.into(), value)).into(),
            user: None,
            backend: BUBBLEWRAP,
            folder,
        };
        world.use_backend(crate::BACKEND);
        world
    }

    /// Runs this world's tasks on `backend`. What they leave there goes with the world.
    fn use_backend(&mut self, backend: TestedBackend) {
        self.backend = backend;
        (backend.connect)(self);
    }

    pub fn use_docker(&mut self) {
        self.use_backend(docker::DOCKER);
    }

    /// The names of what the back end keeps for this world, outside the world's folder.
    pub fn stored_outside(&self) -> Vec<String> {
        (self.backend.stored)(self.folder.path())
    }

    /// Hands the world to an ordinary user, if the tests are not run by one already.
    pub fn drop_root(&mut self) {
        if rustix::process::geteuid().is_root() {
            // By another process: a file that this one has open for writing cannot be run.
            self.shell(&format!("cp '{FTL}' ../bin/ftl && chown -R 1234:1234 .."));
            let group = (self.backend.group)();
            self.user = Some((1234, group.unwrap_or(1234)));
        }
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.environment.insert(name.into(), value.into());
    }

    /// A place beside the project.
    pub fn outside(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.cwd.join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn commit(&self, files: &[(&str, &str)]) {
        for (name, content) in files {
            self.write(name, content);
        }
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message=work"]);
    }

    /// Writes the project's settings, and trusts them.
    pub fn configure(&self, settings: Value) {
        self.write(".ftlconfig", settings.to_string());
        self.ftl(&["trust", "--yes"]).success();
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        watchdog::note_command();
        let mut command = Command::new(program);
        command.env_clear().envs(&self.environment);
        command.current_dir(&self.cwd).stdin(Stdio::null());
        if let Some((user, group)) = self.user {
            command.uid(user).gid(group);
        }
        command
    }

    pub fn ftl(&self, arguments: &[&str]) -> Ran {
        self.ftl_with_input(arguments, "")
    }

    pub fn ftl_with_input(&self, arguments: &[&str], input: &str) -> Ran {
        let program = if self.user.is_some() { "ftl" } else { FTL };
        Ran::of(self.command(program).args(arguments), input)
    }

    pub fn git(&self, arguments: &[&str]) -> String {
        Ran::of(self.command("git").args(arguments), "")
            .success()
            .stdout
    }

    /// Runs a script on the host.
    pub fn shell(&self, script: &str) -> String {
        Ran::of(self.command("sh").args(["-ec", script]), "")
            .success()
            .stdout
    }

    /// Runs a script on the host, where it may mount things that no other process sees.
    pub fn with_mounts(&self, script: &str) -> Ran {
        let mut command = self.command("unshare");
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        Ran::of(command.args(["--mount", "sh", "-ec", script]), "")
    }

    /// Runs a script as the agent of a task, and returns the task.
    #[track_caller]
    pub fn task(&self, name: &str, script: &str) -> Value {
        let arguments = ["run", "--json", "--name", name, "--", "sh", "-ec", script];
        self.ftl(&arguments).success().json()
    }

    /// Runs a script in a sandbox, and returns what it printed.
    #[track_caller]
    pub fn inside(&self, script: &str) -> String {
        self.ftl(&["run", "--", "sh", "-ec", script])
            .success()
            .stdout
    }

    pub fn show(&self, name: &str) -> Value {
        self.ftl(&["show", name, "--json"]).success().json()
    }

    /// The audit log, as an array.
    pub fn log(&self, options: &[&str]) -> Value {
        let printed = self.ftl(&[&["logs", "--json"], options].concat()).success();
        let parse = |line| serde_json::from_str::<Value>(line).unwrap();
        printed.stdout.lines().map(parse).collect()
    }

    #[track_caller]
    pub fn approve_and_apply(&self, name: &str) {
        self.ftl(&["approve", name]).success();
        self.ftl(&["apply", name]).success();
    }

    pub fn paths_changed(&self, range: &str) -> Vec<String> {
        let names = self.git(&["diff", "--name-only", "--no-renames", range]);
        names.lines().map(String::from).collect()
    }

    /// Every file of the project with its mode and content, `.git` included, but for the given
    /// folders.
    pub fn fingerprint(&self, except: &[&str]) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        let mut files = BTreeMap::new();
        let mut waiting = vec![self.cwd.clone()];
        while let Some(path) = waiting.pop() {
            let metadata = fs::symlink_metadata(&path).unwrap();
            let name = path.strip_prefix(&self.cwd).unwrap().to_owned();
            if except.iter().any(|folder| name.starts_with(folder)) {
            } else if metadata.is_dir() {
                waiting.extend(fs::read_dir(path).unwrap().map(|e| e.unwrap().path()));
            } else {
                let content = match fs::read_link(&path) {
                    Ok(target) => target.into_os_string().into_encoded_bytes(),
                    Err(_) => fs::read(path).unwrap(),
                };
                files.insert(name, (metadata.permissions().mode(), content));
            }
        }
        files
    }

    /// All that a task must leave alone: files, index, HEAD, branches, config and hooks.
    pub fn users_things(&self) -> BTreeMap<PathBuf, (u32, Vec<u8>)> {
        self.fingerprint(&[".git/objects", ".git/refs/ftl", ".git/ftl-id"])
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.end_supervisors();
        (self.backend.clean_up)(self.folder.path());
        // An overlay's work folder has no permissions.
        let mut chmod = Command::new("chmod");
        let _ = chmod.args(["-R", "u+rwX"]).arg(self.folder.path()).output();
        watchdog::remove(self.folder.path());
    }
}

impl Ran {
    pub fn of(command: &mut Command, input: &str) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        child.wait_with_output().unwrap().into()
    }

    #[track_caller]
    pub fn success(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(
            self.code, code,
            "stdout:\n{}\nstderr:\n{}",
            self.stdout, self.stderr
        );
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "no {text:?} in:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }
}

/// The given fields of each object in a list, joined by spaces.
pub fn rows(list: &Value, fields: &[&str]) -> Vec<String> {
    let row = |item: &Value| {
        let present = fields.iter().filter_map(|field| item.get(field));
        let words = present.map(|value| value.as_str().map_or(value.to_string(), String::from));
        words.collect::<Vec<_>>().join(" ")
    };
    list.as_array().unwrap().iter().map(row).collect()
}

pub fn changes(task: &Value) -> Vec<String> {
    rows(&task["changes"], &["status", "from", "path"])
}

pub fn withheld(task: &Value) -> Vec<String> {
    rows(&task["withheld"], &["path", "rule"])
}

pub fn numbered(count: usize) -> String {
    (1..=count)
        .map(|number| format!("line {number}\n"))
        .collect()
}

/// A secret that is plainly made up, and long enough for FTL to look for.
pub fn made_up(name: &str) -> String {
    format!("made-up-{name}-{}", "4f9Qz7".repeat(4))
}
