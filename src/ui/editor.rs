//! The shell's line editor.

use std::io;
use std::path::Path;

use rustix::stdio::stdin;
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use rustyline::completion::Completer;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{Behavior, CompletionType, Config, Context};
use signal_hook::low_level;

use crate::signals;

const HISTORY_LINES: usize = 1000;
const EXIT_INTERRUPTED: i32 = 130;

/// Reads lines from the terminal, with editing keys, history and completion.
pub struct Editor(rustyline::Editor<Completions, FileHistory>);

/// Tab completion. Given the start of a line, the function lists the whole lines that could be
/// meant.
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

    /// Loads the history file, if there is one.
    pub fn load_history(&mut self, history: &Path) -> io::Result<()> {
        match self.0.load_history(history) {
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other.map_err(io::Error::other),
        }
    }

    /// Appends `line` to the history file, which only its owner can read.
    pub fn append_to_history(&mut self, line: &str, history: &Path) -> io::Result<()> {
        let added = self.0.add_history_entry(line);
        added
            .and_then(|_| self.0.append_history(history))
            .map_err(io::Error::other)
    }

    /// Reads one line and trims it. Ctrl-C gives an empty line, and Ctrl-D gives `None`. The caller
    /// must keep SIGTERM and SIGHUP from ending FTL before the terminal is restored.
    pub fn read(&mut self, prompt: &str) -> io::Result<Option<String>> {
        let modes = tcgetattr(stdin())?;
        let mut actions = Vec::new();
        for number in signals::terminating() {
            let modes = modes.clone();
            let restore_and_exit = move || {
                let _ = tcsetattr(stdin(), OptionalActions::Flush, &modes);
                let _ = rustix::io::write(rustix::stdio::stderr(), b"\x1b[?2004l\n");
                low_level::exit(EXIT_INTERRUPTED);
            };
            // SAFETY: the action makes three system calls, each of which a signal handler may make.
            actions.push(unsafe { low_level::register(number, restore_and_exit) }?);
        }
        let line = self.0.readline(prompt);
        for action in actions {
            low_level::unregister(action);
        }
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
        cursor: usize,
        _: &Context,
    ) -> rustyline::Result<(usize, Vec<String>)> {
        let mut lines = self.0(&line[..cursor]);
        lines.retain(|whole| whole.starts_with(&line[..cursor]));
        Ok((0, lines))
    }
}

impl rustyline::hint::Hinter for Completions {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completions {}
impl rustyline::validate::Validator for Completions {}
impl rustyline::Helper for Completions {}
