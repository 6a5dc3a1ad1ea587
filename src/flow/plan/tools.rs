//! The calls that a plan makes on the host: what each would send, and sending it once.

use ftl_core::domain::plan::Action;
use ftl_core::trusted::secrets::Credential;
use ftl_services::http::Http;
use ftl_services::log::Entry;
use ftl_services::outreach::api::Access;
use ftl_services::outreach::contacts::Recipient;
use ftl_services::outreach::github::GitHub;
use ftl_services::outreach::mail::Mailer;
use ftl_services::outreach::slack::Slack;
use ftl_services::outreach::{self, OutreachError};

use super::journal::{Claim, Journal, Progress};
use super::pull_request::{Offer, Target};
use crate::flow::access::audit;
use crate::flow::context::Context;
use crate::flow::{Failure, Result};

const GITHUB_TOKENS: [&str; 2] = ["GITHUB_TOKEN", "GH_TOKEN"];
pub(super) const SLACK_TOKENS: [&str; 2] = ["SLACK_BOT_TOKEN", "SLACK_TOKEN"];

pub struct Tools<'a> {
    pub context: &'a Context,
    /// Told of each wait for a rate limit.
    pub notify: fn(String),
}

/// Exactly what would be sent, and to whom.
pub enum Call {
    PullRequest(Box<Offer>),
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

/// The first of `names` that is set.
pub(super) fn required(
    names: &[&str],
    find: impl Fn(&str) -> Result<Option<Credential>>,
) -> Result<Credential> {
    let found = names.iter().find_map(|name| find(name).transpose());
    found.unwrap_or_else(|| {
        Err(
            Failure::not_ready(format!("{} is not set", names[0])).hint(format!(
                "export it, or save it with `ftl auth {}`",
                names[0]
            )),
        )
    })
}

impl Tools<'_> {
    /// Finds a missing credential before any agent has worked for nothing. Asks no server.
    pub fn check(&self, journal: &Journal) -> Result<()> {
        for entry in &journal.entries {
            match (&entry.step.action, &journal.target) {
                (Action::PullRequest { .. }, Some(target)) => drop(self.github(target)?),
                (Action::Slack { .. }, _) => drop(self.slack()?),
                (Action::Mail { .. }, _) => drop(self.mailer()?),
                _ => {}
            }
        }
        Ok(())
    }

    /// A message is the plan's own text, and the links of the pull requests before it.
    pub fn prepare(&self, journal: &Journal, index: usize) -> Result<Call> {
        let entry = &journal.entries[index];
        let incomplete =
            || Failure::refused(format!("the journal lacks a part of `{}`", entry.step.id));
        let to = || entry.recipient.clone().ok_or_else(incomplete);
        let with_links = |text: &str| {
            let before = journal.before(index).into_iter();
            let links = before.filter_map(|earlier| journal.entries[earlier].url());
            Vec::from_iter([text].into_iter().chain(links)).join("\n")
        };
        Ok(match &entry.step.action {
            Action::Code { .. } => return Err(incomplete()),
            Action::PullRequest { of, title } => {
                let coding = journal.entries.iter().find(|other| other.step.id == *of);
                let name = coding.and_then(|coding| coding.task());
                let (name, target) = name.zip(journal.target.as_ref()).ok_or_else(incomplete)?;
                Call::PullRequest(Offer::new(self, target, name, Some(title))?.into())
            }
            Action::Slack { text, .. } => Call::Slack {
                slack: self.slack()?.into(),
                to: to()?,
                text: with_links(text),
            },
            Action::Mail { subject, text, .. } => Call::Mail {
                mailer: self.mailer()?,
                to: to()?,
                subject: subject.clone(),
                text: with_links(text),
            },
        })
    }

    /// The intent is on disk before the first byte leaves, and only a sure answer replaces it.
    pub fn send_step(
        &self,
        call: &Call,
        claim: &Claim,
        journal: &mut Journal,
        index: usize,
    ) -> Result<()> {
        // A message that may have arrived still may have, if a second try is refused.
        let is_in_doubt = journal.entries[index].progress == Progress::Sending
            && !matches!(call, Call::PullRequest(_));
        claim.record(journal, index, Progress::Sending)?;
        let result = self.deliver(call);
        let progress = match &result {
            Ok(url) => Progress::Sent { url: url.clone() },
            Err(OutreachError::Unknown(_)) => Progress::Sending,
            Err(_) if is_in_doubt => Progress::Sending,
            Err(error) => Progress::Failed {
                problem: error.to_string(),
            },
        };
        claim.record(journal, index, progress)?;
        self.log(call, result).map(drop)
    }

    /// For a call outside a plan. Returns a pull request's address.
    pub fn send(&self, call: &Call) -> Result<Option<String>> {
        self.log(call, self.deliver(call))
    }

    fn deliver(&self, call: &Call) -> outreach::Result<Option<String>> {
        match call {
            Call::PullRequest(offer) => offer.accept(self.context).map(Some),
            Call::Slack { slack, to, text } => slack.post(&to.address, text).map(|()| None),
            Call::Mail {
                mailer,
                to,
                subject,
                text,
            } => mailer.send(&to.address, subject, text).map(|()| None),
        }
    }

    fn log(&self, call: &Call, result: outreach::Result<Option<String>>) -> Result<Option<String>> {
        let entry = Entry::default();
        let (event, to, entry) = match call {
            Call::PullRequest(offer) => {
                let entry = entry.with("name", &offer.name).with("commit", offer.tip);
                ("pull_request", &offer.target.repository, entry)
            }
            Call::Slack { to, .. } => ("slack", &to.address, entry),
            Call::Mail { to, .. } => ("mail", &to.address, entry),
        };
        // `ftl logs` has a column for `task`, and none for `to`.
        let entry = entry.with("to", to).with("task", format!("to {to}"));
        let word = match &result {
            Ok(_) => "sent",
            Err(OutreachError::Unknown(_)) => "unknown",
            Err(_) => "failed",
        };
        audit::note(self.context, event, entry.with("result", word))?;
        Ok(result?)
    }

    fn credential(&self, names: &[&str]) -> Result<Credential> {
        required(names, |name| self.context.credential(name))
    }

    fn access(&self, endpoint: &str, tokens: &[&str]) -> Result<Access> {
        Ok(Access {
            http: Http::new(
                &self.context.config.settings.network,
                &self.context.config.extra_ca,
            ),
            endpoint: self.context.environment.get(endpoint).cloned(),
            token: self.credential(tokens)?,
            notify: self.notify,
        })
    }

    pub(super) fn github(&self, target: &Target) -> Result<GitHub> {
        let access = self.access("GITHUB_API_URL", &GITHUB_TOKENS)?;
        Ok(GitHub::new(access, &target.repository)?)
    }

    fn slack(&self) -> Result<Slack> {
        Ok(Slack::new(self.access("SLACK_API_URL", &SLACK_TOKENS)?)?)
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
