//! A task's budget: which one applies, and what the user is told when it stops the task.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::block_in_place;

use ftl_core::domain::budget::{Budget, Prices};
use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::task::{Task, Usage};
use ftl_core::trusted::proxy::{Meter, MeterConfig, Refusal};

use crate::config::settings::Settings;
use crate::flow::task::turn::Turn;
use crate::flow::{Failure, Result};

/// How long an agent gets to end by itself after a refused call. It may not have saved its latest
/// steps yet, and a follow-up needs those.
const TIME_TO_SAVE: Duration = Duration::from_secs(2);

/// The meter of a task's sandbox, with the settings that it was made from.
pub struct Spending {
    pub meter: Arc<Meter>,
    setting: Budget,
}

impl Spending {
    /// Fails if the turn's agent could not make a single call under its budget.
    pub fn new(settings: &Settings, turn: &Turn) -> Result<Self> {
        let task = turn.task_so_far();
        let budget = budget_of(turn, task, settings.budget);
        let prices = Prices::new(&settings.prices);
        let spent = task.and_then(|task| task.usage);
        let work = &turn.request.work;

        // A plain command, such as a formatter, need not call a model.
        if let Some((task, spent)) = task.zip(spent).filter(|_| work.agent().is_some())
            && let Some(limits) = budget.reached_by(spent)
        {
            let name = &task.name;
            return Err(
                Failure::refused(reached(&format!("`{name}`"), limits, spent)).hint(format!(
                    "raise it: `{}`",
                    way_to_go_on(task, true, limits, spent)
                )),
            );
        }
        if let Some(model) = work.model().filter(|_| budget.dollars.is_some())
            && prices.find(model).is_none()
            && !Prices::is_alias(model)
        {
            return Err(Failure::usage(unknown_price(model))
                .hint(how_to_add_price(model))
                .hint("or set the limit in tokens instead, with --max-tokens"));
        }
        let meter = Meter::new(MeterConfig {
            budget,
            prices,
            spent,
            model: work.model().map(String::from),
            on_spent: report_to(turn.crash_notes.clone()),
        });
        Ok(Self {
            meter: Arc::new(meter),
            setting: settings.budget,
        })
    }

    /// Applies the turn's budget. Returns a future that resolves, with the reason, when the turn
    /// must be stopped because a call was refused.
    pub fn start_turn(&self, turn: &Turn, task: &Task) -> BoxFuture<'static, String> {
        let meter = self.meter.clone();
        meter.set_budget(budget_of(turn, Some(task), self.setting));
        let is_agent = turn.request.work.agent().is_some();
        let task = task.clone();
        let stop = async move {
            let refusal = meter.refused().await;
            if is_agent {
                tokio::time::sleep(TIME_TO_SAVE).await;
            }
            explain(&refusal, &meter, &task, is_agent)
        };
        stop.boxed()
    }

    /// Returns why a call of this turn was refused, if one was.
    pub fn refusal(&self, turn: &Turn, task: &Task) -> Option<String> {
        let is_agent = turn.request.work.agent().is_some();
        Some(explain(&self.meter.refusal()?, &self.meter, task, is_agent))
    }

    /// Returns a notice for each model whose calls were counted without a cost.
    pub fn unpriced_notices(&self) -> impl Iterator<Item = String> {
        self.meter.take_unpriced().into_iter().map(|model| {
            format!("the cost leaves out `{model}`, which has no price; `prices` can give it one")
        })
    }
}

/// Each limit comes from this turn's flags, or else an earlier turn's, or else the setting.
fn budget_of(turn: &Turn, task: Option<&Task>, setting: Budget) -> Budget {
    let earlier = task.map(|task| task.budget).unwrap_or_default();
    turn.request.budget.or(earlier).or(setting)
}

/// Returns a function that reports each total, unless a higher one has overtaken it.
fn report_to(reporter: Arc<dyn Reporter>) -> Box<dyn Fn(Usage) + Send + Sync> {
    let highest = Mutex::new(0);
    Box::new(move |total| {
        // This runs on a thread that serves every sandbox, and a disk or a terminal can block it.
        block_in_place(|| {
            let tokens = total.input_tokens.saturating_add(total.output_tokens);
            if let Ok(mut highest) = highest.lock()
                && tokens >= *highest
            {
                *highest = tokens;
                reporter.report(Event::Spent(total));
            }
        });
    })
}

fn explain(refusal: &Refusal, meter: &Meter, task: &Task, is_agent: bool) -> String {
    match refusal {
        Refusal::Reached(limits) => {
            let spent = meter.total().unwrap_or_default();
            format!(
                "{}; go on with `{}`",
                reached("the task", *limits, spent),
                way_to_go_on(task, is_agent, *limits, spent)
            )
        }
        Refusal::UnknownPrice(Some(model)) => {
            format!("{}; {}", unknown_price(model), how_to_add_price(model))
        }
        Refusal::UnknownPrice(None) => "a call named no model, so FTL cannot keep a budget in \
            dollars; name one from `prices` with --model, or start a task with --max-tokens instead"
            .into(),
    }
}

fn reached(subject: &str, limits: Budget, spent: Usage) -> String {
    let dollars = limits.dollars.map(|limit| format!("${limit}"));
    let tokens = limits.tokens.map(|limit| format!("{limit} tokens"));
    let limits = Vec::from_iter(dollars.into_iter().chain(tokens)).join(" and ");
    format!("{subject} has reached its budget of {limits} ({spent})")
}

/// Returns a follow-up command that allows about as much again as the task has spent.
fn way_to_go_on(task: &Task, is_agent: bool, limits: Budget, spent: Usage) -> String {
    let mut flags = format!("--continue {}", task.name);
    if limits.dollars.is_some() {
        let cents = (spent.dollars.unwrap_or(0.0) * 200.0).ceil().max(1.0);
        flags += &format!(" --budget {}", cents / 100.0);
    }
    if limits.tokens.is_some() {
        let tokens = spent.input_tokens.saturating_add(spent.output_tokens);
        flags += &format!(" --max-tokens {}", tokens.saturating_mul(2));
    }
    if is_agent {
        format!("ftl code {flags} 'go on'")
    } else {
        format!("ftl run {flags} -- COMMAND")
    }
}

fn unknown_price(model: &str) -> String {
    format!("FTL has no price for `{model}`, so it cannot keep a budget in dollars")
}

fn how_to_add_price(model: &str) -> String {
    let name = serde_json::Value::from(model);
    format!(
        r#"add its dollars per million tokens to your settings: "prices": {{{name}: {{"input": 3, "output": 15}}}}"#
    )
}
