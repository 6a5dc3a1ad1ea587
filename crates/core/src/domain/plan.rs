//! A plan: the typed steps that a model makes of a goal, and the checks that they must pass.
//!
//! The doc comments on fields and variants become descriptions in the schema that the model reads.
//! Those on the types are kept out of it.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::id::TaskName;

const MAX_STEPS: usize = 20;
const MAX_CODING_TASKS: usize = 8;
const MAX_ID_CHARACTERS: usize = 40;
const MAX_LINE_CHARACTERS: usize = 200;
const MAX_MESSAGE_CHARACTERS: usize = 3000;
const MAX_TASK_CHARACTERS: usize = 8000;

/// The steps towards a goal.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "")]
pub struct Plan {
    #[schemars(length(min = 1, max = MAX_STEPS))]
    pub steps: Vec<Step>,
}

/// One action of a plan, with the steps that it depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "")]
pub struct Step {
    /// A short, telling name in lower-case letters, digits and `-`. A coding task's branch is named after it.
    #[schemars(length(min = 1, max = MAX_ID_CHARACTERS))]
    pub id: String,
    /// The ids of the steps that must succeed first.
    #[serde(default)]
    pub after: Vec<String>,
    pub action: Action,
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[schemars(description = "")]
pub enum Action {
    /// A coding agent changes the repository, and the user reviews the change.
    Code {
        /// All that the agent is told.
        #[schemars(length(min = 1, max = MAX_TASK_CHARACTERS))]
        task: String,
    },
    /// Pushes a coding task's approved branch to GitHub, and opens a pull request.
    PullRequest {
        /// The id of a `code` step.
        of: String,
        #[schemars(length(min = 1, max = MAX_LINE_CHARACTERS))]
        title: String,
    },
    /// Sends a Slack message.
    Slack {
        /// One person or channel, in the goal's own words.
        to: String,
        #[schemars(length(min = 1, max = MAX_MESSAGE_CHARACTERS))]
        text: String,
    },
    /// Sends a mail.
    Mail {
        /// One person or address, in the goal's own words.
        to: String,
        #[schemars(length(min = 1, max = MAX_LINE_CHARACTERS))]
        subject: String,
        #[schemars(length(min = 1, max = MAX_MESSAGE_CHARACTERS))]
        text: String,
    },
}

/// How a message is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    Slack,
    Mail,
}

impl Action {
    pub fn is_code(&self) -> bool {
        matches!(self, Self::Code { .. })
    }

    /// Returns how a message is sent and to whom, as the user named them. Returns None for any
    /// other action.
    pub fn addressee(&self) -> Option<(Medium, &str)> {
        match self {
            Self::Slack { to, .. } => Some((Medium::Slack, to)),
            Self::Mail { to, .. } => Some((Medium::Mail, to)),
            Self::Code { .. } | Self::PullRequest { .. } => None,
        }
    }
}

impl Plan {
    /// Returns the JSON schema that the model must follow.
    pub fn schema() -> String {
        schemars::schema_for!(Self).as_value().to_string()
    }

    /// Parses and checks a model's plan, and sorts it so that each step comes after those that it
    /// depends on. The error has a line for each thing that is wrong.
    pub fn read(json: Value, goal: &str) -> Result<Self, Vec<String>> {
        let mut plan: Self =
            serde_path_to_error::deserialize(json).map_err(|error| vec![error.to_string()])?;
        for Step { after, action, .. } in &mut plan.steps {
            if let Action::PullRequest { of, .. } = action
                && !after.contains(of)
            {
                after.push(of.clone());
            }
        }
        let problems = plan.problems(goal);
        if !problems.is_empty() {
            return Err(problems);
        }
        plan.sorted_by_dependencies()
    }

    fn problems(&self, goal: &str) -> Vec<String> {
        let count = self.steps.len();
        if !(1..=MAX_STEPS).contains(&count) {
            return vec![format!("a plan has 1 to {MAX_STEPS} steps, not {count}")];
        }
        let mut problems = Vec::new();
        let tasks = self.steps.iter().filter(|step| step.action.is_code());
        if tasks.count() > MAX_CODING_TASKS {
            problems.push(format!(
                "a plan has at most {MAX_CODING_TASKS} coding tasks"
            ));
        }
        for (index, step) in self.steps.iter().enumerate() {
            let own = self.problems_of(step, &self.steps[..index], goal);
            let id: String = step.id.chars().take(MAX_ID_CHARACTERS).collect();
            problems.extend(own.iter().map(|problem| format!("step `{id}`: {problem}")));
        }
        problems
    }

    fn problems_of(&self, step: &Step, earlier: &[Step], goal: &str) -> Vec<String> {
        let mut problems = Vec::new();
        if step.id.len() > MAX_ID_CHARACTERS || TaskName::try_from(step.id.clone()).is_err() {
            problems.push(format!(
                "an id is up to {MAX_ID_CHARACTERS} letters, digits and `-`"
            ));
        }
        if earlier
            .iter()
            .any(|other| other.id.eq_ignore_ascii_case(&step.id))
        {
            problems.push("another step has this id".into());
        }
        let find = |id: &str| self.steps.iter().find(|other| other.id == id);
        let unknown = step.after.iter().find(|id| find(id).is_none());
        problems.extend(unknown.map(|id| format!("there is no step `{id}`")));

        let repeats = |other: &Step| match (&other.action, &step.action) {
            (Action::PullRequest { of: one, .. }, Action::PullRequest { of, .. }) => one == of,
            (one, action) => one == action && !action.is_code(),
        };
        if let Some(other) = earlier.iter().find(|other| repeats(other)) {
            problems.push(format!("it repeats step `{}`", other.id));
        }
        match &step.action {
            Action::Code { task } => {
                problems.extend(text_problem("task", task, MAX_TASK_CHARACTERS))
            }
            Action::PullRequest { of, title } => {
                if find(of).is_some_and(|other| !other.action.is_code()) {
                    problems.push(format!("`{of}` is not a coding task"));
                }
                problems.extend(line_problem("title", title));
            }
            Action::Slack { text, .. } => {
                problems.extend(text_problem("text", text, MAX_MESSAGE_CHARACTERS));
            }
            Action::Mail { subject, text, .. } => {
                problems.extend(line_problem("subject", subject));
                problems.extend(text_problem("text", text, MAX_MESSAGE_CHARACTERS));
            }
        }
        if let Some((_, to)) = step.action.addressee() {
            if let Some(problem) = line_problem("to", to) {
                problems.push(problem);
            } else if !is_named_in(to, goal) {
                problems.push(format!(
                    "the goal does not name `{to}`; use the goal's own words"
                ));
            }
        }
        problems
    }

    fn sorted_by_dependencies(self) -> Result<Self, Vec<String>> {
        let mut waiting = self.steps;
        let mut steps = Vec::new();
        let mut placed = BTreeSet::new();
        while !waiting.is_empty() {
            let is_ready = |step: &Step| step.after.iter().all(|id| placed.contains(id));
            let Some(next) = waiting.iter().position(is_ready) else {
                let ids: Vec<_> = waiting.iter().map(|step| step.id.as_str()).collect();
                let ids = ids.join(", ");
                return Err(vec![format!("a cycle keeps these from starting: {ids}")]);
            };
            placed.insert(waiting[next].id.clone());
            steps.push(waiting.remove(next));
        }
        Ok(Self { steps })
    }
}

fn text_problem(field: &str, text: &str, limit: usize) -> Option<String> {
    (text.trim().is_empty() || text.chars().count() > limit)
        .then(|| format!("`{field}` must have 1 to {limit} characters"))
}

fn line_problem(field: &str, text: &str) -> Option<String> {
    if text.contains(char::is_control) {
        return Some(format!("`{field}` must be one line"));
    }
    text_problem(field, text, MAX_LINE_CHARACTERS)
}

/// Whether the goal contains `name` as a whole name. For example, `ian@a.test` is not in
/// `br.ian@a.test`, nor in `ian@a.test.uk`.
fn is_named_in(name: &str, goal: &str) -> bool {
    fn continues_name(mut letters: impl Iterator<Item = char>) -> bool {
        let next = match letters.next() {
            Some('.' | '_' | '+' | '-' | '@') => letters.next(),
            next => next,
        };
        next.is_some_and(|letter| letter.is_ascii_alphanumeric())
    }
    let name = name.trim().to_lowercase();
    let goal = goal.to_lowercase();
    goal.match_indices(&name).any(|(start, _)| {
        !continues_name(goal[..start].chars().rev())
            && !continues_name(goal[start + name.len()..].chars())
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn code(id: &str, after: &[&str]) -> Value {
        json!({"id": id, "after": after, "action": {"type": "code", "task": "work"}})
    }

    fn step(action: Value) -> Value {
        json!({"id": "s", "action": action})
    }

    fn read(steps: Value) -> Result<Plan, Vec<String>> {
        Plan::read(json!({"steps": steps}), "work, and tell Brian")
    }

    #[test]
    fn steps_are_put_in_order_and_a_pull_request_depends_on_its_task() {
        let pull = step(json!({"type": "pull_request", "of": "b", "title": "B"}));
        let plan = read(json!([pull, code("b", &["a"]), code("a", &[])])).unwrap();
        let ids: Vec<_> = plan.steps.iter().map(|step| &step.id).collect();
        assert_eq!(ids, ["a", "b", "s"]);
        assert_eq!(plan.steps[2].after, ["b"]);
    }

    #[test]
    fn each_kind_of_bad_plan_is_named() {
        let many = |count: usize| Value::from_iter((0..count).map(|n| code(&format!("t{n}"), &[])));
        let slack = |to: &str| json!({"type": "slack", "to": to, "text": "hi"});
        let mail = json!({"type": "mail", "to": "Brian", "subject": "a\nBcc: b", "text": "hi"});
        let pull = |of: &str| step(json!({"type": "pull_request", "of": of, "title": "T"}));
        let again = json!({"id": "t", "action": slack("Brian")});
        for (steps, problem) in [
            (json!([]), "1 to 20 steps, not 0"),
            (many(21), "not 21"),
            (many(9), "at most 8 coding tasks"),
            (json!([code("a", &["b"]), code("b", &["a"])]), "a cycle"),
            (json!([code("a", &["a"])]), "a cycle"),
            (json!([code("a", &["z"])]), "no step `z`"),
            (json!([code("a", &[]), code("A", &[])]), "has this id"),
            (json!([code("../a", &[])]), "an id is"),
            (json!([pull("z")]), "no step `z`"),
            (json!([pull("s")]), "not a coding task"),
            (json!([step(json!({"type": "shell"}))]), "unknown variant"),
            (json!([step(json!({"type": "code"}))]), "missing field"),
            (json!([step(json!({"type": "code", "task": " "}))]), "1 to"),
            (
                json!([step(json!({"type": "code", "task": "a", "cc": "b"}))]),
                "steps[0].action: unknown field `cc`",
            ),
            (json!([step(mail)]), "`subject` must be one line"),
            (json!([step(slack("Brian Smith"))]), "does not name"),
            (json!([step(slack(" "))]), "`to` must have"),
            (json!([step(slack("Brian")), again]), "repeats step `s`"),
        ] {
            let problems = read(steps).unwrap_err().join("\n");
            assert!(problems.contains(problem), "{problem}: {problems}");
        }
    }

    #[test]
    fn a_recipient_is_typed_whole_or_not_at_all() {
        let goal = "Mail br.ian@shop.test. Slack @Ann, #dev-ops and Brian's boss; 告诉小明";
        for name in ["BR.IAN@shop.test", "ann", "#dev-ops", "Brian", "小明"] {
            assert!(is_named_in(name, goal), "{name}");
        }
        for name in ["ian@shop.test", "br.ian@shop", "#dev", "Bri", "shop.test"] {
            assert!(!is_named_in(name, goal), "{name}");
        }
    }
}
