//! Sets up the tester and the reviewer for one task, or for all its attempts.

use gix::ObjectId;

use ftl_core::domain::event::{Event, Reporter};
use ftl_core::domain::id::Token;
use ftl_core::domain::task::Task;
use ftl_core::trusted::known::KnownSecrets;

use super::choice::{ModelSetting, may_choose_models};
use super::tester::{PendingSuite, TestRequest};
use super::{Model, Models, Role};
use crate::agents::Agent;
use crate::config::Config;
use crate::flow::Result;
use crate::flow::context::Context;

/// What is known of a task before its agent starts.
pub struct AdviserInputs<'a> {
    /// The user's request. It is empty if the user will type it in the agent's own UI.
    pub prompt: &'a str,
    pub snapshot: ObjectId,
    /// The agent, or None for a plain command. A command gets only the models that settings name.
    pub agent: Option<&'a Agent>,
    pub agent_model: Option<&'a str>,
    pub runs_tests: bool,
    /// Whether an earlier turn left generated tests.
    pub has_tests: bool,
    pub known: &'a KnownSecrets,
    /// The task's id, under which calls to models are traced.
    pub task: Option<&'a Token>,
}

/// A role's model, or the reason why the one that was asked for cannot be used. It is None if the
/// role has no model.
pub(super) type RoleModel = Option<std::result::Result<Model, String>>;

/// The models that test and review a task's patch.
#[derive(Clone)]
pub struct Advisers {
    pub runs_tests: bool,
    pub(super) tester: RoleModel,
    pub(super) reviewer: RoleModel,
    /// The tests that are being written while the agent works.
    pub(super) pending: Option<PendingSuite>,
}

impl Advisers {
    /// Chooses the models, and starts the tester writing tests in the background.
    pub fn start(context: &Context, brief: AdviserInputs, reporter: &dyn Reporter) -> Self {
        let may_choose = brief.agent.is_some() && may_choose_models(context);
        let is_wanted = |role: Role| match role.model_setting(&context.config) {
            ModelSetting::Off => false,
            ModelSetting::Named(_) => true,
            ModelSetting::Any => may_choose,
        };
        let wanted = [(Role::Tester, brief.runs_tests), (Role::Reviewer, true)];
        let wanted = wanted.map(|(role, is_needed)| (is_needed && is_wanted(role)).then_some(role));
        let agent = brief.agent.map(|agent| agent.profile().clone());
        let models = std::cell::LazyCell::new(|| {
            Models::new(context, brief.known.clone(), brief.task, agent)
        });
        let mut keyless = Vec::new();
        let [tester, reviewer] = wanted.map(|role| {
            let role = role?;
            let chosen = role_model(&models, role);
            if chosen.is_none() {
                keyless.push(role.name());
            }
            if let Some(warning) = warning_about(role, &chosen, brief.agent_model) {
                reporter.report(Event::Warning(warning));
            }
            chosen
        });
        if !keyless.is_empty() {
            let roles = keyless.join(" or ");
            reporter.report(Event::Notice(format!(
                "no {roles}, since no model has an API key; `ftl auth ANTHROPIC_API_KEY` saves one"
            )));
        }
        let needs_tests = !brief.has_tests && !brief.prompt.trim().is_empty();
        let pending = tester.iter().flatten().find(|_| needs_tests).map(|model| {
            let request =
                TestRequest::new(&context.repo, &context.config, brief.prompt, brief.snapshot);
            PendingSuite::start(context.repo.clone(), model.clone(), request)
        });
        Self {
            runs_tests: brief.runs_tests,
            pending,
            tester,
            reviewer,
        }
    }

    /// Chooses the models for testing a finished task again. The reviewer is included only if its
    /// earlier review failed.
    pub fn after(context: &Context, task: &Task) -> Result<Self> {
        let may_choose = task.agent.is_some() && may_choose_models(context);
        let review_failed = task
            .advice
            .as_ref()
            .is_some_and(|advice| advice.error.is_some());
        let wanted = [Some(Role::Tester), review_failed.then_some(Role::Reviewer)];
        let wanted = wanted.map(|role| {
            role.filter(|role| {
                may_choose || matches!(role.model_setting(&context.config), ModelSetting::Named(_))
            })
        });
        let known = (wanted != [None; 2])
            .then(|| context.known_secrets())
            .transpose()?;
        let models = known.map(|known| Models::for_task(context, known, Some(task)));
        let [tester, reviewer] = wanted.map(|role| role_model(models.as_ref()?, role?));
        Ok(Self {
            runs_tests: true,
            tester,
            reviewer,
            pending: None,
        })
    }

    /// For running the tests that a task already has, with no call to a model.
    pub fn without_models() -> Self {
        Self {
            runs_tests: true,
            tester: None,
            reviewer: None,
            pending: None,
        }
    }

    /// Whether there are any tests to run or keep, or a reviewer to ask.
    pub fn have_work(&self, config: &Config, task: &Task) -> bool {
        (self.runs_tests && config.settings.test().is_some())
            || self.have_generated_tests(config, task)
            || self.have_reviewer()
            || task.generated.as_ref().is_some_and(|tests| tests.kept)
    }

    /// Whether there are generated tests to run, or a tester to write them.
    pub fn have_generated_tests(&self, config: &Config, task: &Task) -> bool {
        let has_stored =
            task.generated.is_some() && Role::Tester.model_setting(config) != ModelSetting::Off;
        self.runs_tests && (self.tester.is_some() || has_stored)
    }

    pub fn have_reviewer(&self) -> bool {
        self.reviewer.is_some()
    }
}

/// Returns a warning if the role's model cannot be used, or is the same as the agent's.
fn warning_about(role: Role, chosen: &RoleModel, agent_model: Option<&str>) -> Option<String> {
    let name = role.name();
    let model = match chosen.as_ref()? {
        Ok(model) => model,
        Err(why) => return Some(format!("the {name} cannot work: {why}")),
    };
    let is_agents_own = model.connection.name().is_same_as(agent_model?);
    is_agents_own.then(|| {
        format!(
            "the {name} is the agent's own model, so it may share its blind spots; set `{name}` to another"
        )
    })
}

fn role_model(models: &Models, role: Role) -> RoleModel {
    models
        .choose(role)
        .map_err(|failure| failure.message)
        .transpose()
}
