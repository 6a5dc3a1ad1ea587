//! The tester and the reviewer of one task, or of all its attempts.

use gix::ObjectId;

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::id::Token;
use ftl_core::domain::task::Task;
use ftl_core::trusted::known::KnownSecrets;

use super::choice::{Wish, chooses_unasked};
use super::tester::{Order, Pending};
use super::{Model, Models, Role};
use crate::agents::Agent;
use crate::config::Config;
use crate::flow::Result;
use crate::flow::context::Context;

/// What is known of a task before its agent starts.
pub struct Brief<'a> {
    /// Empty if the user will say it in the agent's own UI.
    pub prompt: &'a str,
    pub snapshot: ObjectId,
    /// None for a plain command, which gets only the models that settings name.
    pub agent: Option<&'a Agent>,
    pub agent_model: Option<&'a str>,
    pub runs_tests: bool,
    /// Whether an earlier turn left generated tests.
    pub has_tests: bool,
    pub known: &'a KnownSecrets,
    /// The id that calls are traced under.
    pub task: Option<&'a Token>,
}

/// A role's model, or why the one that was asked for cannot be used.
pub(super) type RoleModel = Option<std::result::Result<Model, String>>;

#[derive(Clone)]
pub struct Advisers {
    pub runs_tests: bool,
    pub(super) tester: RoleModel,
    pub(super) reviewer: RoleModel,
    /// The tests that are being written while the agent works.
    pub(super) pending: Option<Pending>,
}

impl Advisers {
    /// Sets the tester to work, and returns at once.
    pub fn start(context: &Context, brief: Brief, reporter: &dyn Reporter) -> Self {
        let may_choose = brief.agent.is_some() && chooses_unasked(context);
        let is_wanted = |role: Role| match role.wish(&context.config) {
            Wish::Off => false,
            Wish::Named(_) => true,
            Wish::Any => may_choose,
        };
        let wanted = [(Role::Tester, brief.runs_tests), (Role::Reviewer, true)];
        let wanted = wanted.map(|(role, is_needed)| (is_needed && is_wanted(role)).then_some(role));
        let host = brief.agent.map(|agent| agent.profile().model_host.as_str());
        let models = std::cell::LazyCell::new(|| {
            Models::new(context, brief.known.clone(), brief.task, host)
        });
        let mut keyless = Vec::new();
        let [tester, reviewer] = wanted.map(|role| {
            let (role, role_model) = (role?, role_model(&models, role?));
            let name = role.name();
            let warning = match &role_model {
                None => {
                    keyless.push(name);
                    None
                }
                Some(Err(why)) => Some(format!("the {name} cannot work: {why}")),
                Some(Ok(model)) => brief.agent_model
                    .filter(|own| model.connection.name().is_same_as(own))
                    .map(|_| format!("the {name} is the agent's own model, so it may share its blind spots; set `{name}` to another")),
            };
            warning.into_iter().for_each(|text| reporter.report(Event::Warning(text)));
            role_model
        });
        if !keyless.is_empty() {
            let roles = keyless.join(" or ");
            reporter.report(Event::Notice(format!(
                "no {roles}, since no model has an API key; `ftl auth ANTHROPIC_API_KEY` saves one"
            )));
        }
        let is_due = !brief.has_tests && !brief.prompt.trim().is_empty();
        let pending = tester.iter().flatten().find(|_| is_due).map(|model| {
            let order = Order::new(&context.repo, &context.config, brief.prompt, brief.snapshot);
            Pending::start(context.repo.clone(), model.clone(), order)
        });
        Self {
            runs_tests: brief.runs_tests,
            pending,
            tester,
            reviewer,
        }
    }

    /// For testing a task again. The reviewer is asked only if it has yet to give an opinion.
    pub fn after(context: &Context, task: &Task) -> Result<Self> {
        let may_choose = task.agent.is_some() && chooses_unasked(context);
        let has_failed = task
            .advice
            .as_ref()
            .is_some_and(|advice| advice.error.is_some());
        let wanted = [Some(Role::Tester), has_failed.then_some(Role::Reviewer)];
        let wanted = wanted.map(|role| {
            role.filter(|role| may_choose || matches!(role.wish(&context.config), Wish::Named(_)))
        });
        let known = (wanted != [None; 2])
            .then(|| context.known_secrets())
            .transpose()?;
        let models = known.map(|known| Models::new(context, known, Some(&task.id), None));
        let [tester, reviewer] = wanted.map(|role| role_model(models.as_ref()?, role?));
        Ok(Self {
            runs_tests: true,
            tester,
            reviewer,
            pending: None,
        })
    }

    /// Whether `testing::check` has anything to do.
    pub fn have_work(&self, config: &Config, task: &Task) -> bool {
        (self.runs_tests && config.settings.test().is_some())
            || self.have_tests(config, task)
            || self.have_reviewer()
            || task.generated.as_ref().is_some_and(|tests| tests.kept)
    }

    /// Whether there are generated tests to run, or will be.
    pub fn have_tests(&self, config: &Config, task: &Task) -> bool {
        let has_stored = task.generated.is_some() && Role::Tester.wish(config) != Wish::Off;
        self.runs_tests && (self.tester.is_some() || has_stored)
    }

    pub fn have_reviewer(&self) -> bool {
        self.reviewer.is_some()
    }
}

fn role_model(models: &Models, role: Role) -> RoleModel {
    models
        .choose(role)
        .map_err(|failure| failure.message)
        .transpose()
}
