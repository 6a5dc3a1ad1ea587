//! Turns a program's output into events.

use ftl_core::domain::event::{Event, Reporter};
use ftl_sandbox::session::Output;

use crate::agents::{Agent, AgentUpdate};

/// A longer line of an agent's output is cut short.
const MAX_LINE_BYTES: usize = 16 << 20;

/// Reports a program's output. An agent's stdout is split into lines, which its adapter interprets.
pub struct OutputParser<'a> {
    agent: Option<&'a Agent>,
    reporter: &'a dyn Reporter,
    line: Vec<u8>,
    /// Whether the agent said that it failed, and its summary.
    final_report: Option<(bool, String)>,
}

impl<'a> OutputParser<'a> {
    pub fn new(agent: Option<&'a Agent>, reporter: &'a dyn Reporter) -> Self {
        Self {
            agent,
            reporter,
            line: Vec::new(),
            final_report: None,
        }
    }

    /// Handles one piece of output. Returns a message for the user if the provider refused the key.
    pub fn feed(&mut self, output: Output) -> Option<String> {
        match (output, self.agent) {
            (Output::Stdout(data), Some(agent)) => {
                let mut refusal = None;
                for piece in data.split_inclusive(|&byte| byte == b'\n') {
                    if self.line.len() <= MAX_LINE_BYTES {
                        self.line.extend(piece);
                    }
                    if piece.ends_with(b"\n") {
                        refusal = self.end_line(agent).or(refusal);
                    }
                }
                return refusal;
            }
            (Output::Stdout(data), None) => self.reporter.report(Event::Stdout(data.into())),
            (Output::Stderr(data), _) => self.reporter.report(Event::Stderr(data.into())),
        }
        None
    }

    fn end_line(&mut self, agent: &Agent) -> Option<String> {
        let line = std::mem::take(&mut self.line);
        for signal in agent.interpret(String::from_utf8_lossy(&line).trim_end()) {
            match signal {
                AgentUpdate::Progress(event) => self.reporter.report(event),
                AgentUpdate::Finished { failed, summary } => {
                    self.final_report = Some((failed, summary))
                }
                AgentUpdate::KeyRefused => {
                    let host = &agent.profile().model_host;
                    let variable = agent.profile().key_variables.first()?;
                    return Some(format!(
                        "{host} refused the key (HTTP 401); save a valid one with `ftl auth {variable}`"
                    ));
                }
            }
        }
        None
    }

    /// Returns whether the agent said that it failed, with its summary.
    pub fn finish(mut self) -> Option<(bool, String)> {
        if let Some(agent) = self.agent.filter(|_| !self.line.is_empty()) {
            self.end_line(agent);
        }
        self.final_report
    }
}
