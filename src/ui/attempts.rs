//! The live view of tasks that run side by side: a line each in a terminal, and a log elsewhere.

use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::task::{Outcome, Task};
use ftl_core::domain::test_run::TestResult;

use super::progress::{left_out, tool_label};
use super::{To, duration, escape};

const TALK: To = To::Stderr;
/// An agent can repeat a denied request without end.
const MAX_REMEMBERED: usize = 500;
/// A longer line of output is broken.
const MAX_LINE_BYTES: usize = 8 << 10;

#[derive(Clone)]
pub struct Board(Arc<Mutex<View>>);

struct View {
    /// None without a terminal.
    bars: Option<MultiProgress>,
    rows: Vec<Row>,
    /// Where the commands' own stdout goes.
    output: To,
    told: HashSet<String>,
}

#[derive(Default)]
struct Row {
    name: String,
    bar: Option<ProgressBar>,
    started: Option<Instant>,
    /// What stdout and stderr have written since their last line break.
    unfinished: [Vec<u8>; 2],
}

impl Board {
    pub fn new(count: usize, output: To) -> Self {
        let target = ProgressDrawTarget::stderr();
        let is_live = io::stderr().is_terminal() && !target.is_hidden();
        Self(Arc::new(Mutex::new(View {
            bars: is_live.then(|| MultiProgress::with_draw_target(target)),
            rows: (0..count).map(|_| Row::default()).collect(),
            output,
            told: HashSet::new(),
        })))
    }

    pub fn reporter_of(&self, place: usize) -> Arc<dyn Reporter> {
        Arc::new(RowReporter(self.clone(), place))
    }

    pub fn name(&self, place: usize, name: &str) {
        let mut view = self.view();
        let bar = view.bars.as_ref().map(|bars| {
            let style = ProgressStyle::with_template(
                "{spinner} {prefix:.bold} {elapsed:>3.dim} {wide_msg}",
            );
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::hidden());
            let bar = bars.add(bar.with_style(style).with_prefix(name.to_owned()));
            bar.set_message("waiting");
            bar
        });
        let row = &mut view.rows[place];
        row.name = name.into();
        row.bar = bar;
    }

    /// Replaces a task's live line with how it ended.
    pub fn end(&self, place: usize, result: Result<&Task, &str>) {
        let mut view = self.view();
        view.flush(place);
        if let Some(bar) = view.rows[place].bar.take() {
            bar.finish_and_clear();
        }
        let passes = |task: &Task| {
            task.tests
                .iter()
                .all(|run| run.result == TestResult::Passed)
        };
        let mark = match result.map(|task| (task.outcome, passes(task))) {
            Ok((Some(Outcome::Ok), true)) => TALK.paint("✓").green(),
            Ok((Some(Outcome::Ok), false)) => TALK.paint("!").yellow(),
            _ => TALK.paint("✗").red(),
        };
        let row = &view.rows[place];
        let elapsed = row
            .started
            .map(|started| format!("  {}", duration(started.elapsed())));
        let line = format!(
            "{mark} {} {}{}\n",
            TALK.paint(&row.name).bold(),
            escape::line(&result.map_or_else(String::from, ending)),
            TALK.paint(elapsed.unwrap_or_default()).dim()
        );
        view.write(TALK, &line);
    }

    fn view(&self) -> MutexGuard<'_, View> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn ending(task: &Task) -> String {
    let mut parts = vec![match task.changes.len() {
        0 => "changed nothing".into(),
        1 => "changed 1 file".into(),
        count => format!("changed {count} files"),
    }];
    if let Some(outcome) = task.outcome.filter(|&outcome| outcome != Outcome::Ok) {
        let code = task.exit_code.map(|code| format!("exit code {code}"));
        let cause = task.summary.as_deref().map(tool_label).or(code);
        parts.push(cause.map_or(outcome.to_string(), |cause| format!("{outcome} ({cause})")));
    }
    let failures = task
        .tests
        .iter()
        .filter(|run| run.result != TestResult::Passed);
    parts.extend(failures.map(ToString::to_string));
    parts.join("; ")
}

/// It asks nothing: a question could not say which task a key was meant for.
struct RowReporter(Board, usize);

impl Reporter for RowReporter {
    fn report(&self, event: Event) {
        self.0.view().show(self.1, event);
    }
}

impl View {
    fn show(&mut self, place: usize, event: Event) {
        let row = &mut self.rows[place];
        match event {
            // Before it has a name, it shares the snapshot with the rest.
            Event::StageStarted(stage) if !row.name.is_empty() => {
                if row.started.is_none() {
                    row.started = Some(Instant::now());
                    row.bar.iter().for_each(|bar| {
                        bar.reset_elapsed();
                        bar.enable_steady_tick(Duration::from_millis(100));
                    });
                }
                row.bar.iter().for_each(|bar| bar.set_message(stage.name()));
            }
            Event::StageEnded(..) => self.flush(place),
            Event::StageStarted(_) | Event::ToolEnded { .. } => {}
            Event::LeftOut(file) => self.tell(place, "note:", &left_out(&file)),
            Event::Notice(text) => self.tell(place, "note:", &text),
            Event::Warning(text) => self.tell(place, "warning:", &text),
            Event::Denied { host, reason } => {
                self.tell(place, "denied:", &format!("{host}: {reason}"))
            }
            Event::Stdout(data) => self.pass_on(place, 0, &data),
            Event::Stderr(data) => self.pass_on(place, 1, &data),
            Event::Said(text) => {
                let lines = text.lines().filter(|line| !line.trim().is_empty());
                lines.for_each(|line| self.doing(place, format!("│ {}", escape::line(line))));
            }
            Event::ToolStarted { label, .. } => {
                self.doing(place, format!("▸ {}", tool_label(&label)))
            }
        }
    }

    fn doing(&self, place: usize, text: String) {
        match &self.rows[place] {
            Row { bar: Some(bar), .. } => bar.set_message(text),
            Row { name, .. } => self.write(TALK, &format!("{name} {text}\n")),
        }
    }

    /// What comes before the names is the same for all, and is told once.
    fn tell(&mut self, place: usize, label: &str, text: &str) {
        let line = format!("{} {label} {}", self.rows[place].name, escape::line(text));
        if self.told.len() < MAX_REMEMBERED && self.told.insert(line.clone()) {
            self.write(TALK, &format!("{}\n", line.trim_start()));
        }
    }

    fn pass_on(&mut self, place: usize, stream: usize, data: &[u8]) {
        let row = &mut self.rows[place];
        let mut text = String::new();
        for piece in data.split_inclusive(|byte| b"\r\n".contains(byte)) {
            let line = &mut row.unfinished[stream];
            line.extend(piece);
            if matches!(piece.last(), Some(b'\r' | b'\n')) || line.len() > MAX_LINE_BYTES {
                let words = String::from_utf8_lossy(line.trim_ascii_end());
                if !words.is_empty() {
                    text += &format!("{} │ {}\n", row.name, escape::lines(&words));
                }
                line.clear();
            }
        }
        if !text.is_empty() {
            self.write([self.output, TALK][stream], &text);
        }
    }

    fn flush(&mut self, place: usize) {
        (0..2).for_each(|stream| self.pass_on(place, stream, b"\n"));
    }

    fn write(&self, to: To, text: &str) {
        match &self.bars {
            Some(bars) => bars.suspend(|| to.write(text)),
            None => to.write(text),
        }
    }
}
