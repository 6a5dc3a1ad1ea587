//! Turns a program's output into events.

use ftl_core::domain::event::{Event, Reporter};
use ftl_sandbox::session::Output;

use crate::agents::{Agent, AgentUpdate, Profile};

/// A longer line of an agent's output is cut short.
const MAX_LINE_BYTES: usize = 16 << 20;

/// Reports a program's output. An agent's stdout is split into lines, which its adapter interprets.
pub struct OutputParser<'a> {
    agent: Option<&'a Agent>,
    reporter: &'a dyn Reporter,
    line: Vec<u8>,
    /// Whether the agent said that it failed, and its summary.
    final_report: Option<(bool, String)>,
    asks_permission: bool,
}

impl<'a> OutputParser<'a> {
    pub fn new(agent: Option<&'a Agent>, reporter: &'a dyn Reporter) -> Self {
        Self {
            agent,
            reporter,
            line: Vec::new(),
            final_report: None,
            asks_permission: false,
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
                AgentUpdate::KeyRefused(status) => return key_refusal(agent.profile(), status),
                AgentUpdate::AsksPermission => self.asks_permission = true,
                AgentUpdate::ToolsDenied(tools) => self.note_denials(agent, &tools.join(", ")),
            }
        }
        None
    }

    /// Fails the turn if tools were denied because nobody could be asked. A rule that denies one
    /// thing is the user's own wish, and gets only a warning.
    fn note_denials(&mut self, agent: &Agent, tools: &str) {
        let title = &agent.profile().title;
        if self.asks_permission {
            let summary = format!(
                "{title} was denied {tools}: a policy, such as your organisation's `disableBypassPermissionsMode`, \
                 makes it ask first; answer its questions with `ftl code -i`, or have the policy allow those tools"
            );
            self.final_report = Some((true, summary));
        } else {
            let warning = format!("{title}'s own permission rules denied a use of {tools}");
            self.reporter.report(Event::Warning(warning));
        }
    }

    /// Returns whether the agent said that it failed, with its summary.
    pub fn finish(mut self) -> Option<(bool, String)> {
        if let Some(agent) = self.agent.filter(|_| !self.line.is_empty()) {
            self.end_line(agent);
        }
        self.final_report
    }
}

fn key_refusal(profile: &Profile, status: u64) -> Option<String> {
    let variable = profile.key_variables.first()?;
    let server = match &profile.gateway {
        Some(gateway) => format!("the gateway in {}", gateway.variable),
        None => profile.model_host.clone(),
    };
    Some(match status {
        403 => format!(
            "{server} refused the key or its use of the model (HTTP 403); check your AWS login and its \
             permissions, or save a valid key with `ftl auth {variable}`"
        ),
        _ => format!(
            "{server} refused the key (HTTP {status}); save a valid one with `ftl auth {variable}`"
        ),
    })
}
