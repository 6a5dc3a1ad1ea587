//! A project whose agent is a shell script, and whose tester and reviewer are a mock.

use std::sync::Mutex;

use serde_json::{Value, json};

use super::mock::{Answer, Mock, Request};
use crate::support::{Ran, World, made_up, rows};

pub const TASK: &str = "Add clamp(value, low, high) to calc, beside double";
pub const OPINION: &str = r#"My review: {"summary": "Adds clamp.", "prompt_adherence": {"followed": true, "notes": ""},
 "security_findings": [{"severity": "low", "file": "a", "issue": "minor"}, {"severity": "HIGH", "file": "b", "issue": "grave"}]}"#;

pub struct Bench {
    pub world: World,
    pub mock: Mock,
    pub settings: Value,
}

impl Bench {
    /// The tester gives `suites` in turn, and then the last again and again.
    pub fn new(files: &[(&str, &str)], suites: &[&str]) -> Self {
        let suites = Mutex::new(Vec::from_iter(suites.iter().map(|suite| fenced(suite))));
        Self::answering(files, move |request| {
            let mut suites = suites.lock().unwrap();
            match (request.is_testers(), suites.len()) {
                (false, _) => Answer::Text(OPINION.into()),
                (true, 1) => suites[0].clone(),
                (true, _) => suites.remove(0),
            }
        })
    }

    pub fn answering(
        files: &[(&str, &str)],
        answer: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let mut world = World::with(files);
        let mock = Mock::start(answer);
        world.set("FTL_MODELS", "");
        world.set("ANTHROPIC_API_KEY", &made_up("anthropic"));
        world.set("ANTHROPIC_BASE_URL", &mock.url());
        Self {
            world,
            mock,
            settings: json!({}),
        }
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.settings[key] = value.into();
        self
    }

    /// Makes `script` the agent, in the user's own settings.
    pub fn hire(&self, script: &str) {
        let mut settings = self.settings.clone();
        settings["agent"] = "script".into();
        settings["agents"] = json!({"script": {"command": ["sh", "-ec", script]}});
        self.world
            .write("../home/.ftl/config.json", settings.to_string());
    }

    #[track_caller]
    pub fn code(&self, name: &str, script: &str) -> Ran {
        self.hire(script);
        self.world
            .ftl(&["code", TASK, "--json", "--name", name])
            .success()
    }
}

pub fn fenced(suite: &str) -> Answer {
    Answer::Text(format!(
        "Here are the tests.\n```\n{suite}\n```\nGood luck."
    ))
}

pub fn results(task: &Value) -> Vec<String> {
    rows(&task["tests"], &["kind", "result", "failed_before"])
}

#[track_caller]
pub fn assert_results(task: &Value, expected: &[&str]) {
    assert_eq!(results(task), expected, "{:#}", task["tests"]);
}

/// One language's way through the tester.
pub struct Story<'a> {
    pub files: &'a [(&'a str, &'a str)],
    pub settings: Value,
    /// Adds `clamp`, with `LIMIT` where it returns the upper bound.
    pub agent: &'a str,
    /// Has a test named `...high`, and `CLAMP` wherever it names the function.
    pub suite: &'a str,
    pub function: &'a str,
    pub path: &'a str,
    /// Whether the project's `test` command, if there is one, can run the generated file.
    pub is_collected: bool,
}

impl Story<'_> {
    /// A guessed name is repaired, the planted bug is then caught, and a right patch passes.
    pub fn play(&self) {
        let [guessed, right] =
            ["Guessed", self.function].map(|name| self.suite.replace("CLAMP", name));
        let mut bench = Bench::new(self.files, &[&guessed, &right]);
        bench.settings = self.settings.clone();
        let generated = |task: &Value| task["tests"].as_array().unwrap().last().unwrap().clone();

        let task = bench
            .code("bug", &self.agent.replace("LIMIT", "high + 1234"))
            .json();
        let run = generated(&task);
        assert_eq!(
            results(&task).last().unwrap(),
            "generated failed",
            "{run:#}"
        );
        let failures = rows(&run["failures"], &["name"]);
        assert!(
            matches!(&failures[..], [name] if name.to_lowercase().contains("high")),
            "{run:#}"
        );
        assert_eq!(task["generated"]["files"], json!([self.path]));
        assert_eq!(task["generated"]["repaired"], true);
        let prompts = bench.mock.testers_prompts();
        let signatures = prompts[1].split("signatures>").nth(1).unwrap();
        assert!(
            signatures.contains(&format!("{}(", self.function))
                && !prompts[1].contains("high + 1234"),
            "{}",
            prompts[1]
        );

        let task = bench
            .code("right", &self.agent.replace("LIMIT", "high"))
            .json();
        assert!(
            results(&task).iter().all(|run| run.ends_with("passed")),
            "{:#}",
            task["tests"]
        );
        let run = generated(&task);
        assert_eq!(
            (&run["kind"], run["output"].is_null()),
            (&json!("generated"), self.is_collected),
            "{run:#}"
        );
    }
}
