//! The live view of a running task.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use ftl_core::domain::event::{Answer, Event, Reporter, Stage};
use ftl_core::domain::host::HostPattern;
use ftl_core::domain::task::{LeftOut, Omission};

use super::keyboard::{self, Keyboard};
use super::{To, duration, escape, prompt};

const TALK: To = To::Stderr;
const LABEL_WIDTH: usize = 64;
/// An agent can start tools and repeat a denied request without end.
const MAX_REMEMBERED: usize = 100;

/// A task may be unattended, and a request waits for as long as its question does.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_HELD_BYTES: usize = 8 << 20;

pub struct Progress {
    view: Mutex<View>,
    /// Locked for as long as a question has the terminal.
    keyboard: Mutex<()>,
}

/// A question on screen. Events wait behind it, so the agent can neither hide nor reword it.
#[derive(Default)]
struct Question {
    held: Vec<Event>,
    held_bytes: usize,
}

struct View {
    /// A command's raw output would tangle with a spinner; an agent's events do not.
    spins_for_agent: bool,
    /// Where the command's own stdout goes.
    output: To,
    spinner: Option<ProgressBar>,
    tools: Vec<(String, String, Instant)>,
    warned: HashSet<String>,
    /// For stdout and stderr, whose chunks may end inside a character.
    decoders: [encoding_rs::Decoder; 2],
    is_mid_line: bool,
    stage: Option<Stage>,
    may_ask: bool,
    question: Option<Question>,
}

impl Progress {
    pub fn new(is_agent: bool, output: To) -> Self {
        let view = View {
            spins_for_agent: is_agent,
            output,
            spinner: None,
            tools: Vec::new(),
            warned: HashSet::new(),
            decoders: [(); 2].map(|()| encoding_rs::UTF_8.new_decoder_without_bom_handling()),
            is_mid_line: false,
            stage: None,
            // Raw output could come back through `| tee`, and draw over the question.
            may_ask: prompt::has_terminal() && (output != To::Stdout || io::stdout().is_terminal()),
            question: None,
        };
        Self {
            view: Mutex::new(view),
            keyboard: Mutex::default(),
        }
    }

    /// Clears the spinner and the question of a stage that failed.
    pub fn close(&self) {
        self.end_stage();
        self.view().stop_spinner();
    }

    /// Returns once the terminal is as it was.
    fn end_stage(&self) {
        let mut view = self.view();
        view.stage = None;
        view.settle("too late");
        drop(view);
        drop(self.keyboard.lock());
    }

    fn view(&self) -> MutexGuard<'_, View> {
        self.view.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reporter for Progress {
    fn report(&self, event: Event) {
        if let Event::StageEnded(..) = event {
            self.end_stage();
        }
        self.view().show_or_hold(event);
    }

    fn ask(&self, place: &HostPattern) -> Option<Answer> {
        let _turn = self.keyboard.lock();
        let keyboard = self.view().pose(place)?;
        let asked = Instant::now();
        loop {
            let key = keyboard.burst();
            let mut view = self.view();
            view.question.as_ref()?;
            let (answer, word) = match key.as_deref() {
                Ok("o" | "once") => (Answer::Once, "once"),
                Ok("a" | "always") => (Answer::Always, "always"),
                Ok("n" | "never") => (Answer::Never, "never"),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {
                    view.give_up("interrupted");
                    drop(keyboard);
                    let _ = signal_hook::low_level::raise(signal_hook::consts::SIGINT);
                    return None;
                }
                Ok(_) if asked.elapsed() < PATIENCE => continue,
                _ => {
                    view.give_up("no answer, so this task asks no more");
                    return None;
                }
            };
            view.settle(word);
            return Some(answer);
        }
    }
}

impl View {
    fn pose(&mut self, place: &HostPattern) -> Option<Keyboard> {
        if !self.may_ask
            || keyboard::is_in_background()
            || matches!(self.stage, None | Some(Stage::Collect))
        {
            return None;
        }
        let keyboard = Keyboard::take().ok()?;
        self.stop_spinner();
        self.line(format!(
            "{} The sandbox asks for {}. If you allow that, it can send your source there.",
            TALK.paint("?").yellow().bold(),
            TALK.paint(place).bold()
        ));
        TALK.write("  Allow it? [o]nce, for this task; [a]lways; [n]ever: ");
        self.question = Some(Question::default());
        Some(keyboard)
    }

    /// Ends the question, if there is one, and shows what waited behind it.
    fn settle(&mut self, words: &str) {
        if let Some(question) = self.question.take() {
            TALK.write(format!("{words}\n"));
            if let Some(stage) = self.stage {
                self.start_spinner(stage);
            }
            question.held.into_iter().for_each(|event| self.show(event));
        }
    }

    /// A question that replaced another could get the key that was meant for the first.
    fn give_up(&mut self, words: &str) {
        self.may_ask = false;
        self.settle(words);
    }

    fn show_or_hold(&mut self, event: Event) {
        let Some(question) = &mut self.question else {
            return self.show(event);
        };
        question.held_bytes += size_of::<Event>()
            + match &event {
                Event::Stdout(data) | Event::Stderr(data) => data.len(),
                Event::Said(text) | Event::ToolEnded { id: text, .. } => text.len(),
                Event::ToolStarted { id, label } => id.len() + label.len(),
                _ => 0,
            };
        question.held.push(event);
        if question.held_bytes > MAX_HELD_BYTES {
            self.give_up("too much output is waiting, so this task asks no more");
        }
    }

    fn show(&mut self, event: Event) {
        match event {
            Event::StageStarted(stage) => {
                self.stage = Some(stage);
                self.start_spinner(stage);
            }
            Event::StageEnded(stage, elapsed) => {
                self.stop_spinner();
                self.line(
                    TALK.paint(format!("{:<8} {}", stage.name(), duration(elapsed)))
                        .dim(),
                );
            }
            Event::Notice(text) => self.line(format!("note: {}", escape::line(&text))),
            Event::LeftOut(file) => self.show(Event::Notice(left_out(&file))),
            Event::Warning(text) => self.warn_once("warning:", text),
            Event::Denied { host, reason } => {
                self.warn_once("denied:", format!("{host}: {reason}"))
            }
            Event::Stdout(data) if self.output == To::Stdout && !io::stdout().is_terminal() => {
                To::Stdout.write(data);
            }
            Event::Stdout(data) => self.pass_on(0, self.output, &data),
            Event::Stderr(data) => self.pass_on(1, TALK, &data),
            Event::Said(text) => {
                // The bar keeps the agent's words from passing for FTL's.
                for line in escape::lines(text.trim()).lines() {
                    self.line(format!("  {} {line}", TALK.paint("│").dim()));
                }
            }
            Event::ToolStarted { id, label } => self.start_tool(id, &label),
            Event::ToolEnded { id, failed } => self.end_tool(&id, failed),
        }
    }

    fn start_tool(&mut self, id: String, label: &str) {
        let label = tool_label(label);
        match &self.spinner {
            Some(spinner) => spinner.set_message(label.clone()),
            None => self.line(format!("  ▸ {label}")),
        }
        if self.tools.len() < MAX_REMEMBERED {
            self.tools.push((id, label, Instant::now()));
        }
    }

    fn end_tool(&mut self, id: &str, failed: bool) {
        let Some(position) = self.tools.iter().position(|(started, ..)| started == id) else {
            return;
        };
        let (_, label, started) = self.tools.remove(position);
        let mark = if failed {
            TALK.paint("✗").red()
        } else {
            TALK.paint("✓").green()
        };
        let elapsed = TALK.paint(duration(started.elapsed())).dim();
        if let Some(spinner) = &self.spinner {
            let current = self.tools.last().map(|(_, label, _)| label.clone());
            spinner.set_message(current.unwrap_or(Stage::Agent.name().into()));
        }
        self.line(format!("  {mark} {label}  {elapsed}"));
    }

    fn warn_once(&mut self, label: &str, text: String) {
        if self.warned.len() < MAX_REMEMBERED && self.warned.insert(text.clone()) {
            self.line(format!(
                "{} {}",
                TALK.paint(label).yellow().bold(),
                escape::line(&text)
            ));
        }
    }

    fn pass_on(&mut self, stream: usize, to: To, data: &[u8]) {
        let decoder = &mut self.decoders[stream];
        let room = decoder.max_utf8_buffer_length(data.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        let _ = decoder.decode_to_string(data, &mut text, false);
        // A carriage return would let a line overwrite itself.
        let text = escape::lines(&text.replace("\r\n", "\n").replace('\r', "\n"));
        if !text.is_empty() {
            self.is_mid_line = !text.ends_with('\n');
            self.write(to, &text);
        }
    }

    fn line(&mut self, text: impl std::fmt::Display) {
        let start = if std::mem::take(&mut self.is_mid_line) {
            "\n"
        } else {
            ""
        };
        self.write(TALK, &format!("{start}{text}\n"));
    }

    fn write(&self, to: To, text: &str) {
        match &self.spinner {
            Some(spinner) => spinner.suspend(|| to.write(text)),
            None => to.write(text),
        }
    }

    fn start_spinner(&mut self, stage: Stage) {
        if !io::stderr().is_terminal() || (stage == Stage::Agent && !self.spins_for_agent) {
            return;
        }
        let style = ProgressStyle::with_template("{spinner} {elapsed:>3.dim} {wide_msg}");
        let spinner = ProgressBar::new_spinner().with_message(stage.name());
        spinner.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        spinner.enable_steady_tick(Duration::from_millis(100));
        self.spinner = Some(spinner);
    }

    fn stop_spinner(&mut self) {
        if let Some(spinner) = self.spinner.take() {
            spinner.finish_and_clear();
        }
    }
}

/// Whatever an agent wrote, as one short line.
pub(super) fn tool_label(text: &str) -> String {
    let label = escape::line(&text.split_whitespace().collect::<Vec<_>>().join(" "));
    console::truncate_str(&label, LABEL_WIDTH, "…").into_owned()
}

pub(super) fn left_out(file: &LeftOut) -> String {
    let reason = match file.reason {
        Omission::TooLarge => "it is untracked and over 10 MB",
        Omission::KeyFile => "it is an untracked key file",
        Omission::HoldsSecret => "it holds a secret that cannot be masked, or a filter decrypts it",
        Omission::NestedRepository => "it is a repository of its own",
        Omission::FtlHome => "it is FTL's own folder",
        Omission::Unreadable => "you have no permission to read it",
    };
    format!("{} stays out of the sandbox: {reason}", file.path)
}
