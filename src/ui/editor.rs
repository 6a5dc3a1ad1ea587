//! The shell's line editor.

use std::io;
use std::path::Path;

use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, CompletionType, Config, Context};
use signal_hook::consts::SIGTERM;
use signal_hook::low_level;

const HISTORY_LINES: usize = 1000;
const TERMINATED: i32 = 130;

pub struct Editor(rustyline::Editor<Completions, FileHistory>);

/// Lists the whole lines that may be meant by the start of one.
struct Completions(Box<Complete>);

type Complete = dyn Fn(&str) -> Vec<String>;

impl Editor {
    pub fn new(completions: impl Fn(&str) -> Vec<String> + 'static) -> io::Result<Self> {
        let config = Config::builder()
            .behavior(Behavior::PreferTerm)
            .completion_type(CompletionType::List)
            .completion_show_all_if_ambiguous(true)
            .max_history_size(HISTORY_LINES);
        let editor = config.and_then(|config| rustyline::Editor::with_config(config.build()));
        let mut editor = editor.map_err(io::Error::other)?;
        editor.set_helper(Some(Completions(Box::new(completions))));
        Ok(Self(editor))
    }

    pub fn recall(&mut self, history: &Path) -> io::Result<()> {
        match self.0.load_history(history) {
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map_err(io::Error::other),
        }
    }

    /// Only its owner can read the file.
    pub fn remember(&mut self, line: &str, history: &Path) -> io::Result<()> {
        let added = self.0.add_history_entry(line);
        added
            .and_then(|_| self.0.append_history(history))
            .map_err(io::Error::other)
    }

    /// A trimmed line, which Ctrl-C leaves empty, or none after Ctrl-D. The caller keeps SIGTERM
    /// from ending FTL before the terminal is put back.
    pub fn read(&mut self, prompt: &str) -> io::Result<Option<String>> {
        let modes = tcgetattr(stdin())?;
        let leave = move || {
            let _ = tcsetattr(stdin(), OptionalActions::Flush, &modes);
            let _ = rustix::io::write(rustix::stdio::stderr(), b"\x1b[?2004l\n");
            low_level::exit(TERMINATED);
        };
        // SAFETY: the action makes three system calls, each of which a signal handler may make.
        let action = unsafe { low_level::register(SIGTERM, leave) }?;
        let line = self.0.readline(prompt);
        low_level::unregister(action);
        match line {
            Ok(line) => Ok(Some(line.trim().into())),
            Err(ReadlineError::Interrupted) => Ok(Some(String::new())),
            Err(ReadlineError::Eof) => Ok(None),
            Err(error) => Err(io::Error::other(error)),
        }
    }
}

impl Completer for Completions {
    type Candidate = String;

    fn complete(
        &self,
        line: &str,
        at: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let mut lines = self.0(&line[..at]);
        lines.retain(|whole| whole.starts_with(&line[..at]));
        Ok((0, lines))
    }
}

impl rustyline::hint::Hinter for Completions {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completions {}
impl rustyline::validate::Validator for Completions {}
impl rustyline::Helper for Completions {}
