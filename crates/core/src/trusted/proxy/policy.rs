//! Decides whether a host may be reached at all. This happens before any name is resolved, since a
//! DNS query carries data out too.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use http::Method;

use super::address::{Scope, scope};
use super::model::ModelGuard;
use super::tally::Tally;
use super::{DenialReason, NetworkAnswer, NetworkRule, NetworkSettings, Observer, Target, lock};
use crate::domain::host::HostPattern;
use crate::trusted::secrets::Vault;

/// The most hosts that the user is asked about, so that an agent cannot wear the user down.
const MAX_QUESTIONS: usize = 32;

/// Which requests to a host are allowed.
pub(super) enum Access<'a> {
    Whole,
    /// Each request must match one of these rules.
    Limited(Vec<&'a NetworkRule>),
    /// GET and HEAD, with no body.
    Downloads,
}

impl Access<'_> {
    /// `uploads` says that the request has a body or opens a WebSocket.
    pub fn admits(&self, method: &Method, path: &str, uploads: bool) -> bool {
        match self {
            Self::Whole => true,
            Self::Limited(rules) => rules.iter().any(|rule| rule.admits(method, path, uploads)),
            Self::Downloads => matches!(*method, Method::GET | Method::HEAD) && !uploads,
        }
    }
}

/// The network rules, and the user's answers about hosts that no rule covers.
pub(super) struct Policy {
    rules: Vec<NetworkRule>,
    never: Vec<HostPattern>,
    vault: Arc<Vault>,
    observer: Arc<dyn Observer>,
    answers: Arc<Mutex<HashMap<Target, NetworkAnswer>>>,
    /// Held while a question is open, so that the user gets one at a time.
    question_lock: Arc<tokio::sync::Mutex<()>>,
    pub allowed: Tally,
}

impl Policy {
    pub fn new(
        network: &NetworkSettings,
        vault: Arc<Vault>,
        model: Option<&ModelGuard>,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let mut rules = network.allow.clone();
        rules.extend(vault.hosts().iter().cloned().map(NetworkRule::from));
        rules.extend(model.map(|model| HostPattern::exact(model.host.clone(), 443).into()));
        Self {
            rules,
            never: network.never.clone(),
            vault,
            observer,
            answers: Arc::default(),
            question_lock: Arc::default(),
            allowed: Tally::new("allow"),
        }
    }

    pub fn rules(&self) -> &[NetworkRule] {
        &self.rules
    }

    pub async fn access(&self, target: &Target) -> Result<Access<'_>, DenialReason> {
        let rules: Vec<_> = self
            .rules
            .iter()
            .filter(|rule| rule.covers(target))
            .collect();
        if rules.iter().any(|rule| rule.is_whole_host()) {
            self.allowed.add("whole-host");
            return Ok(Access::Whole);
        }
        if !rules.is_empty() {
            self.allowed.add("some-requests");
            return Ok(Access::Limited(rules));
        }
        let host = &target.host;
        if host.is_loopback() || host.address().is_some_and(|ip| scope(ip) != Scope::Public) {
            return Err(DenialReason::PrivateAddress);
        }
        if self
            .never
            .iter()
            .any(|never| never.matches(host, target.port))
        {
            return Err(DenialReason::Declined);
        }
        // The question would show the secret, and the answer would be logged and saved with it.
        if self.vault.is_spelled_in(host) {
            return Err(DenialReason::NotAllowed);
        }
        match self.answer(target).await {
            Some(NetworkAnswer::Once | NetworkAnswer::Always) => {
                self.allowed.add("answer");
                Ok(Access::Whole)
            }
            Some(NetworkAnswer::Downloads) => {
                self.allowed.add("answer");
                Ok(Access::Downloads)
            }
            Some(NetworkAnswer::No | NetworkAnswer::Never) => Err(DenialReason::Declined),
            None => Err(DenialReason::NotAllowed),
        }
    }

    async fn answer(&self, target: &Target) -> Option<NetworkAnswer> {
        if let Some(answer) = lock(&self.answers).get(target) {
            return Some(*answer);
        }
        let question_lock = self.question_lock.clone().lock_owned().await;
        let observer = self.observer.clone();
        let answers = self.answers.clone();
        let target = target.clone();
        // The client may give up while the user thinks. The blocking task still holds the lock
        // until the user answers, and records the answer.
        let question = tokio::task::spawn_blocking(move || {
            let _held = question_lock;
            let earlier = lock(&answers);
            if earlier.contains_key(&target) || earlier.len() >= MAX_QUESTIONS {
                return earlier.get(&target).copied();
            }
            drop(earlier);
            let answer = observer.ask(&target.host, target.port)?;
            lock(&answers).insert(target, answer);
            Some(answer)
        });
        question.await.ok()?
    }
}
