//! Runs FTL on a pseudo-terminal, as a person would.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use rustix::process::{Pid, Signal};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};

use super::process::{Reads, children_of_main_thread, has_ended, worker_of};
use super::wait::{PATIENCE, wait_for, wait_until};
use super::{FTL, World};

pub struct Terminal {
    child: Child,
    keyboard: File,
    output: Receiver<Vec<u8>>,
    screen: Vec<u8>,
    /// How much of the screen earlier expectations have used.
    seen: usize,
}

impl Terminal {
    pub fn start(world: &World, arguments: &[&str]) -> Self {
        Self::of(world, FTL, arguments)
    }

    pub fn of(world: &World, program: &str, arguments: &[&str]) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        // macOS has no such flag. Without it, a child that another test starts may keep this open.
        #[cfg(target_os = "linux")]
        let flags = flags | OpenptFlags::CLOEXEC;
        let master = openpt(flags).unwrap();
        rustix::io::fcntl_setfd(&master, rustix::io::FdFlags::CLOEXEC).unwrap();
        grantpt(&master).and(unlockpt(&master)).unwrap();
        let name = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let flags =
            rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let side = || rustix::fs::open(&name, flags, rustix::fs::Mode::empty()).unwrap();
        let mut command = world.command(program);
        command.args(arguments).env("TERM", "xterm");
        command.stdin(side()).stdout(side()).stderr(side());
        let take_terminal = || {
            rustix::process::setsid()?;
            Ok(rustix::process::ioctl_tiocsctty(rustix::stdio::stdin())?)
        };
        // SAFETY: the closure makes two system calls and nothing else.
        let child = unsafe { command.pre_exec(take_terminal) }.spawn().unwrap();

        let keyboard = File::from(master);
        let mut screen = keyboard.try_clone().unwrap();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                let _ = sender.send(buffer[..length].to_vec());
            }
        });
        Self {
            child,
            keyboard,
            output,
            screen: Vec::new(),
            seen: 0,
        }
    }

    /// Waits for `text` to appear after whatever was expected before.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(start) = bstr::ByteSlice::find(&self.screen[self.seen..], text) {
                self.seen += start + text.len();
                return self;
            }
            assert!(
                self.read_more(deadline),
                "no {text:?} in:\n{}",
                self.screen()
            );
        }
    }

    /// Adds the next output to the screen. Returns false at the end of the output or at `deadline`,
    /// which a program that keeps redrawing cannot put off.
    fn read_more(&mut self, deadline: Instant) -> bool {
        let left = deadline.checked_duration_since(Instant::now());
        let more = left.and_then(|left| self.output.recv_timeout(left).ok());
        more.map(|more| self.screen.extend(more)).is_some()
    }

    /// A hidden prompt is shown a moment before echo goes off, which no person could type within.
    pub fn await_no_echo(&mut self) -> &mut Self {
        let modes = || {
            rustix::termios::tcgetattr(&self.keyboard)
                .unwrap()
                .local_modes
        };
        wait_until("echo is off", || {
            !modes().contains(rustix::termios::LocalModes::ECHO)
        });
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Presses keys that a question must ignore, and waits until it has done so.
    ///
    /// Nothing on the screen shows that, so this counts the reads of the thread that took the keys.
    /// Its next read returns empty, which ends the burst of keys. The read after that one shows that
    /// the question has judged the burst and is still open.
    #[track_caller]
    pub fn press_ignored(&mut self, keys: &str) -> &mut Self {
        let process = worker_of(self.child.id());
        let before = Reads::of_each_thread(process);
        self.press(keys);
        let (reader, with_keys) = wait_for("FTL reads the keys", || {
            let mut threads = Reads::of_each_thread(process).into_iter();
            threads.find(|(thread, now)| {
                before
                    .get(thread)
                    .is_some_and(|then| now.bytes == then.bytes + keys.len())
            })
        });
        wait_until("the question reads on after the keys", || {
            Reads::of(&reader).is_some_and(|now| now.calls >= with_keys.calls + 2)
        });
        self
    }

    pub fn resize(&mut self, rows: u16, columns: u16) {
        let mut size = rustix::termios::tcgetwinsize(&self.keyboard).unwrap();
        size.ws_row = rows;
        size.ws_col = columns;
        rustix::termios::tcsetwinsize(&self.keyboard, size).unwrap();
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Whether the terminal edits and shows lines, as a shell expects to find it.
    pub fn is_cooked(&self) -> bool {
        use rustix::termios::{LocalModes, tcgetattr};
        let modes = tcgetattr(&self.keyboard).unwrap().local_modes;
        modes.contains(LocalModes::ICANON | LocalModes::ECHO)
    }

    /// Kills FTL, and waits until it holds no lock any more. Its forked worker goes first, or the
    /// terminal's SIGHUP might interrupt it instead.
    pub fn kill(&mut self) {
        let read = |path: String| std::fs::read_to_string(path).unwrap_or_default();
        let mut workers = Vec::new();
        for child in children_of_main_thread(self.child.id()) {
            if read(format!("/proc/{child}/comm")) == "ftl\n" {
                let worker = Pid::from_raw(child.try_into().unwrap()).unwrap();
                let _ = rustix::process::kill_process(worker, Signal::KILL);
                workers.push(worker);
            }
        }
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
        wait_until("the worker has ended", || {
            workers.iter().copied().all(has_ended)
        });
    }

    /// Waits for the end, and returns all that was shown.
    #[track_caller]
    pub fn exits(&mut self, code: i32) -> String {
        let deadline = Instant::now() + PATIENCE;
        while self.read_more(deadline) {}
        assert!(
            Instant::now() < deadline,
            "the terminal is still open after:\n{}",
            self.screen()
        );
        assert_eq!(
            self.child.wait().unwrap().code(),
            Some(code),
            "{}",
            self.screen()
        );
        self.screen()
    }

    fn screen(&self) -> String {
        String::from_utf8_lossy(&self.screen).into()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
