//! Counts what a task spends on models, and holds it to its budget.
//!
//! The counts come from the providers' replies, so the agent cannot understate them. `route` says
//! which requests are calls to a model, `request` reads what a call asks for, and `reply` reads
//! its usage as the bytes stream past.
//!
//! A call starts only if the budget would still not be reached when every open call cost the most
//! that it can. Otherwise it waits for those calls. So a task passes its budget by at most one
//! call, however many the agent makes at once.

mod body;
mod call;
mod candidate;
mod counts;
mod fields;
mod reply;
mod request;
mod route;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tokio::sync::Notify;

use self::call::{Call, OpenCall};
use self::request::ModelRequest;
use super::{DenialReason, lock};
use crate::domain::budget::{Budget, Price, Prices};
use crate::domain::task::Usage;

pub(super) use self::candidate::Candidate;
pub(super) use self::route::{HostKind, is_provider};

/// The most models of unknown price that are remembered. The sandbox can make up names without end.
const MAX_UNPRICED: usize = 8;

/// Why the meter refused a call that the task cannot go on without.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The task has reached these limits.
    Reached(Budget),
    /// The budget is in dollars, and this model's price is unknown. None if the call names no
    /// model. The sandbox chose the name.
    UnknownPrice(Option<String>),
}

/// What a meter is built from.
pub struct MeterConfig {
    pub budget: Budget,
    pub prices: Prices,
    /// What the task has spent in earlier sandboxes.
    pub spent: Option<Usage>,
    /// The model that the user named, for an API whose requests do not say.
    pub model: Option<String>,
    /// Is given the task's total after each call. Calls that end together may arrive out of order.
    pub on_spent: Box<dyn Fn(Usage) + Send + Sync>,
}

/// Keeps one task's total, for as long as its sandbox is up.
pub struct Meter {
    prices: Prices,
    model: Option<String>,
    on_spent: Box<dyn Fn(Usage) + Send + Sync>,
    ledger: Mutex<Ledger>,
    /// Wakes whatever waits for the ledger to change.
    changed: Notify,
}

#[derive(Default)]
struct Ledger {
    budget: Budget,
    /// The total of the calls that have ended.
    settled: Option<Usage>,
    open: Vec<Arc<OpenCall>>,
    /// The tokens of the largest call so far.
    largest_call: u64,
    refusal: Option<Refusal>,
    unpriced: BTreeSet<String>,
}

impl Meter {
    pub fn new(config: MeterConfig) -> Self {
        Self {
            prices: config.prices,
            model: config.model,
            on_spent: config.on_spent,
            ledger: Mutex::new(Ledger {
                budget: config.budget,
                settled: config.spent,
                ..Ledger::default()
            }),
            changed: Notify::new(),
        }
    }

    /// Sets the budget, for a turn that may not be the sandbox's first.
    pub fn set_budget(&self, budget: Budget) {
        let mut ledger = lock(&self.ledger);
        if ledger.budget != budget {
            ledger.budget = budget;
            ledger.refusal = None;
        }
        drop(ledger);
        self.changed.notify_waiters();
    }

    /// Returns what the task has spent, with each open call counted as if it were cut off now.
    /// Returns None if it has called no model.
    pub fn total(&self) -> Option<Usage> {
        let ledger = lock(&self.ledger);
        let open = ledger.open.iter().filter_map(|call| call.usage());
        open.chain(ledger.settled).reduce(|sum, more| sum + more)
    }

    /// Whether the next call would be refused, or an earlier one was.
    pub fn is_exhausted(&self) -> bool {
        let total = self.total().unwrap_or_default();
        let ledger = lock(&self.ledger);
        ledger.refusal.is_some() || ledger.budget.reached_by(total).is_some()
    }

    /// Returns the first refusal under the present budget.
    pub fn refusal(&self) -> Option<Refusal> {
        lock(&self.ledger).refusal.clone()
    }

    /// Waits for a refusal.
    pub async fn refused(&self) -> Refusal {
        loop {
            let changed = self.changed.notified();
            if let Some(refusal) = self.refusal() {
                return refusal;
            }
            changed.await;
        }
    }

    /// Returns the models whose calls were counted without a cost, since this was last called. The
    /// sandbox chose the names.
    pub fn take_unpriced(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.ledger).unpriced)
    }

    pub(super) fn is_limited(&self) -> bool {
        !lock(&self.ledger).budget.is_unlimited()
    }

    /// Waits until the budget has room for a call, or refuses it.
    async fn admit(self: &Arc<Self>, mut request: ModelRequest) -> Result<Call, DenialReason> {
        if request.may_omit_model && request.models.is_empty() {
            request.models.extend(self.model.clone());
        }
        loop {
            let changed = self.changed.notified();
            match self.try_to_open(&request) {
                Ok(Some(open)) => return Ok(Call::new(self.clone(), open)),
                Ok(None) => changed.await,
                Err(refusal) => return Err(self.refuse(refusal)),
            }
        }
    }

    /// Returns None if the open calls may use up the budget.
    fn try_to_open(&self, request: &ModelRequest) -> Result<Option<Arc<OpenCall>>, Refusal> {
        let prices = self.prices_of(&request.models);
        let mut ledger = lock(&self.ledger);
        let budget = ledger.budget;
        let settled = ledger.settled.unwrap_or_default();
        if let Some(limits) = budget.reached_by(settled) {
            return Err(Refusal::Reached(limits));
        }
        if budget.dollars.is_some()
            && let Err(model) = &prices
        {
            return Err(Refusal::UnknownPrice(model.clone()));
        }
        let open = ledger.open.iter();
        let at_worst = open.fold(settled, |sum, call| sum + call.worst_case());
        if budget.reached_by(at_worst).is_some() {
            return Ok(None);
        }
        let is_limited = !budget.is_unlimited();
        let call = OpenCall::new(request.clone(), prices, is_limited, ledger.largest_call);
        let call = Arc::new(call);
        ledger.open.push(call.clone());
        Ok(Some(call))
    }

    /// Returns the price of each model. The error has the first with no price, if any is named.
    fn prices_of(&self, models: &[String]) -> Result<Vec<Price>, Option<String>> {
        if models.is_empty() {
            return Err(None);
        }
        let find = |model: &String| self.prices.find(model).ok_or_else(|| Some(model.clone()));
        models.iter().map(find).collect()
    }

    fn refuse(&self, refusal: Refusal) -> DenialReason {
        let reason = match refusal {
            Refusal::Reached(_) => DenialReason::OverBudget,
            Refusal::UnknownPrice(_) => DenialReason::UnknownPrice,
        };
        lock(&self.ledger).refusal.get_or_insert(refusal);
        self.changed.notify_waiters();
        reason
    }

    /// Adds a call that has ended to the total.
    fn settle(&self, call: &Arc<OpenCall>) {
        let mut ledger = lock(&self.ledger);
        ledger.open.retain(|open| !Arc::ptr_eq(open, call));
        let total = call.usage().map(|usage| {
            let size = usage.input_tokens.saturating_add(usage.output_tokens);
            ledger.largest_call = ledger.largest_call.max(size);
            if usage.dollars.is_none() && ledger.unpriced.len() < MAX_UNPRICED {
                ledger
                    .unpriced
                    .extend(call.unpriced_model().map(String::from));
            }
            ledger.settled.unwrap_or_default() + usage
        });
        ledger.settled = total.or(ledger.settled);
        drop(ledger);
        self.changed.notify_waiters();
        if let Some(total) = total {
            (self.on_spent)(total);
        }
    }
}
