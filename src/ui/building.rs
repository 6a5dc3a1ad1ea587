//! The live view of an image being built.

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::{duration, escape, say};

/// How many lines of the builder's output are shown if it fails.
const MAX_RECENT_LINES: usize = 20;
const STEP_WIDTH: usize = 90;

/// Shows the progress of an image build, and keeps the end of its output in case it fails.
pub struct BuildView {
    started: Instant,
    /// The spinner. Without a terminal there is none, and each step gets a line instead.
    bar: Option<ProgressBar>,
    partial_line: String,
    recent_lines: VecDeque<String>,
}

impl BuildView {
    pub fn start(image: &str) -> Self {
        say(format!(
            "Building {image}; the first time takes some minutes."
        ));
        let bar = io::stderr().is_terminal().then(|| {
            let template = "{spinner} {elapsed:>3.dim} step {pos} {wide_msg:.dim}";
            let style = ProgressStyle::with_template(template);
            let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
            let bar = ProgressBar::new_spinner().with_style(style);
            bar.enable_steady_tick(Duration::from_millis(100));
            bar
        });
        Self {
            started: Instant::now(),
            bar,
            partial_line: String::new(),
            recent_lines: VecDeque::new(),
        }
    }

    /// Takes more of the builder's output, which may end in the middle of a line.
    pub fn show(&mut self, output: &str) {
        self.partial_line.push_str(output);
        while let Some(end) = self.partial_line.find(['\n', '\r']) {
            let line: String = self.partial_line.drain(..=end).collect();
            let line = console::strip_ansi_codes(&line).trim().to_owned();
            if !line.is_empty() {
                self.show_line(line);
            }
        }
    }

    fn show_line(&mut self, line: String) {
        let is_step = line.starts_with("Step ") || line.starts_with("STEP ");
        match &self.bar {
            Some(bar) => {
                bar.inc(is_step.into());
                bar.set_message(escape::line(&line).to_string());
            }
            None if is_step => super::detail(console::truncate_str(&line, STEP_WIDTH, "…")),
            None => {}
        }
        self.recent_lines.push_back(line);
        if self.recent_lines.len() > MAX_RECENT_LINES {
            self.recent_lines.pop_front();
        }
    }

    pub fn finish(self, image: &str) {
        let elapsed = duration(self.started.elapsed());
        self.abandon();
        say(format!("Built {image} in {elapsed}."));
    }

    /// Clears the spinner, and returns the last lines of the builder's output.
    pub fn abandon(self) -> VecDeque<String> {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
        self.recent_lines
    }
}
