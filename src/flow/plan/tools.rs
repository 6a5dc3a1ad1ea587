//! Prepares and sends a plan's pull requests, Slack messages and mail. These calls run on the host.

use ftl_core::domain::plan::Action;
use ftl_core::trusted::secrets::Credential;
use ftl_services::http::Http;
use ftl_services::log::LogEntry;
use ftl_services::outreach::api::Access;
use ftl_services::outreach::contacts::Recipient;
use ftl_services::outreach::github::GitHub;
use ftl_services::outreach::mail::Mailer;
use ftl_services::outreach::slack::Slack;
use ftl_services::outreach::{self, OutreachError};

use super::gh;
use super::journal::{Journal, PlanLock, StepProgress};
use super::pull_request::{PreparedPullRequest, Wording};
use crate::flow::access::audit;
use crate::flow::context::Context;
use crate::flow::{Failure, Result};

const GITHUB_TOKENS: [&str; 2] = ["GITHUB_TOKEN", "GH_TOKEN"];
pub(super) const SLACK_TOKENS: [&str; 2] = ["SLACK_BOT_TOKEN", "SLACK_TOKEN"];

/// Prepares and sends the calls to GitHub, Slack and the mail server.
pub struct Tools<'a> {
    pub context: &'a Context,
    /// Called with a message for the user before each wait for a rate limit.
    pub notify: fn(String),
}

/// A call that is ready to send, with the exact content and recipient for the user to confirm.
pub enum ToolCall {
    PullRequest(Box<PreparedPullRequest>),
    Slack {
        slack: Box<Slack>,
        to: Recipient,
        text: String,
    },
    Mail {
        mailer: Mailer,
        to: Recipient,
        subject: String,
        text: String,
    },
}

/// Returns the first of the credentials `names` that is set, or fails if none is.
pub(super) fn require_credential(
    names: &[&str],
    find: impl Fn(&str) -> Result<Option<Credential>>,
) -> Result<Credential> {
    let found = names.iter().find_map(|name| find(name).transpose());
    found.unwrap_or_else(|| {
        let name = names[0];
        Err(Failure::not_ready(format!("{name} is not set"))
            .hint(format!("export it, or save it with `ftl auth {name}`")))
    })
}

impl Tools<'_> {
    /// Fails if a step lacks a credential, so that the user finds out before any agent runs. Does
    /// not use the network.
    pub fn check(&self, journal: &Journal) -> Result<()> {
        for entry in &journal.entries {
            match (&entry.step.action, &journal.target) {
                (Action::PullRequest { .. }, Some(_)) => drop(self.github()?),
                (Action::Slack { .. }, _) => drop(self.slack()?),
                (Action::Mail { .. }, _) => drop(self.mailer()?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Builds the call for the step at `index`. A message has the plan's own text, followed by the
    /// links of the pull requests that it depends on.
    pub fn prepare(&self, journal: &Journal, index: usize) -> Result<ToolCall> {
        let entry = &journal.entries[index];
        let id = &entry.step.id;
        let incomplete =
            || Failure::refused(format!("the journal's record of step `{id}` is incomplete"));
        let to = || entry.recipient.clone().ok_or_else(incomplete);
        let with_links = |text: &str| {
            let before = journal.dependencies_of(index).into_iter();
            let links = before.filter_map(|earlier| journal.entries[earlier].url());
            Vec::from_iter([text].into_iter().chain(links)).join("\n")
        };
        Ok(match &entry.step.action {
            Action::Code { .. } => return Err(incomplete()),
            Action::PullRequest { of, title } => {
                let coding = journal.entries.iter().find(|other| other.step.id == *of);
                let name = coding.and_then(|coding| coding.task());
                let (name, target) = name.zip(journal.target.as_ref()).ok_or_else(incomplete)?;
                let wording = Wording::planned(self.context, title)?;
                ToolCall::PullRequest(
                    PreparedPullRequest::new(self, target, name, &wording)?.into(),
                )
            }
            Action::Slack { text, .. } => ToolCall::Slack {
                slack: self.slack()?.into(),
                to: to()?,
                text: with_links(text),
            },
            Action::Mail { subject, text, .. } => ToolCall::Mail {
                mailer: self.mailer()?,
                to: to()?,
                subject: subject.clone(),
                text: with_links(text),
            },
        })
    }

    /// Sends a step's call and records the result. `Sending` is saved before the first byte leaves,
    /// and only a definite answer replaces it, so nothing is sent twice without the user knowing.
    pub fn send_step(
        &self,
        call: &ToolCall,
        claim: &PlanLock,
        journal: &mut Journal,
        index: usize,
    ) -> Result<()> {
        // If an earlier try may have delivered the message, a refusal of this try does not prove
        // otherwise.
        let may_have_arrived = journal.entries[index].progress == StepProgress::Sending
            && !matches!(call, ToolCall::PullRequest(_));
        claim.record(journal, index, StepProgress::Sending)?;
        let result = self.deliver(call);
        let progress = match &result {
            Ok(url) => StepProgress::Sent { url: url.clone() },
            Err(OutreachError::Unknown(_)) => StepProgress::Sending,
            Err(_) if may_have_arrived => StepProgress::Sending,
            Err(error) => StepProgress::Failed {
                problem: error.to_string(),
            },
        };
        claim.record(journal, index, progress)?;
        self.log(call, result).map(drop)
    }

    /// Sends a call that is not part of a plan. Returns the URL if the call is a pull request.
    pub fn send(&self, call: &ToolCall) -> Result<Option<String>> {
        self.log(call, self.deliver(call))
    }

    fn deliver(&self, call: &ToolCall) -> outreach::Result<Option<String>> {
        match call {
            ToolCall::PullRequest(offer) => offer.publish(self.context).map(Some),
            ToolCall::Slack { slack, to, text } => slack.post(&to.address, text).map(|()| None),
            ToolCall::Mail {
                mailer,
                to,
                subject,
                text,
            } => mailer.send(&to.address, subject, text).map(|()| None),
        }
    }

    /// Writes the call's result to the audit log, and passes that result on.
    fn log(
        &self,
        call: &ToolCall,
        result: outreach::Result<Option<String>>,
    ) -> Result<Option<String>> {
        let entry = LogEntry::default();
        let (event, to, entry) = match call {
            ToolCall::PullRequest(offer) => {
                let entry = entry.with("name", &offer.name).with("commit", offer.tip);
                ("pull_request", &offer.proposal.head.to, entry)
            }
            ToolCall::Slack { to, .. } => ("slack", &to.address, entry),
            ToolCall::Mail { to, .. } => ("mail", &to.address, entry),
        };
        // `ftl logs` has a column for `task`, and none for `to`.
        let entry = entry.with("to", to).with("task", format!("to {to}"));
        let outcome = match &result {
            Ok(_) => "sent",
            Err(OutreachError::Unknown(_)) => "unknown",
            Err(_) => "failed",
        };
        audit::note(self.context, event, entry.with("result", outcome))?;
        Ok(result?)
    }

    fn credential(&self, names: &[&str]) -> Result<Credential> {
        require_credential(names, |name| self.context.credential(name))
    }

    fn access(&self, endpoint: &str, token: Credential) -> Access {
        Access {
            http: Http::new(
                &self.context.config.settings.network,
                &self.context.config.extra_ca,
            ),
            endpoint: self.context.environment.get(endpoint).cloned(),
            token,
            notify: self.notify,
        }
    }

    /// Connects with the user's token, or if they have set none, with their login in `gh`.
    pub(super) fn github(&self) -> Result<GitHub> {
        let find = |name: &str| match self.context.credential(name)? {
            None if Some(&name) == GITHUB_TOKENS.last() => Ok(gh::token(self.context)),
            found => Ok(found),
        };
        let token = require_credential(&GITHUB_TOKENS, find)
            .map_err(|failure| failure.hint("or log in with `gh auth login`"))?;
        Ok(GitHub::new(self.access("GITHUB_API_URL", token))?)
    }

    fn slack(&self) -> Result<Slack> {
        let token = self.credential(&SLACK_TOKENS)?;
        Ok(Slack::new(self.access("SLACK_API_URL", token))?)
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "the login goes to the mail server"
    )]
    fn mailer(&self) -> Result<Mailer> {
        let url = self.credential(&["SMTP_URL"])?;
        let from = self.credential(&["SMTP_FROM"])?;
        let password = self.context.credential("SMTP_PASSWORD")?;
        let password = password.as_ref().map(Credential::expose);
        Ok(Mailer::new(url.expose(), password, from.expose())?)
    }
}
