//! A world with a remote, a planner, GitHub, Slack and a mail server. `office.py` has the details.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use crate::support::{Ran, World, made_up, rows, tool};

pub const PULL: &str = "https://github.test/acme/shop/pull/1";
pub const GOAL: &str = "do the work, open a PR, and tell Brian";

pub struct Office {
    pub world: World,
    pub ports: Value,
    server: Child,
    stalls: BufReader<ChildStdout>,
}

impl Office {
    /// Its agent runs a task's text as a shell script, and Brian is in its contacts.
    pub fn new() -> Self {
        let mut world = World::new();
        world.shell(
            "mkdir ../office ../home/.ftl; git init -q --bare -b main ../acme/shop.git
             git remote add origin \"$(cd ../acme/shop.git; pwd)\"; git push -q origin main",
        );
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/plan/office.py");
        let key = made_up("office");
        let mut server = world
            .command(tool("aiosmtpd/bin/python"))
            .arg(script)
            .args([world.outside("office"), world.outside("acme/shop.git")])
            .arg(&key)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut stalls = BufReader::new(server.stdout.take().unwrap());
        let mut line = String::new();
        stalls.read_line(&mut line).unwrap();
        let ports: Value = serde_json::from_str(&line).unwrap();
        let web = format!("http://127.0.0.1:{}", ports["http"]);
        for (name, value) in [
            ("OPENAI_BASE_URL", format!("{web}/v1")),
            ("OPENAI_API_KEY", made_up("planner")),
            ("GITHUB_API_URL", format!("{web}/github")),
            ("GITHUB_TOKEN", format!("github-{key}")),
            ("SLACK_API_URL", format!("{web}/slack/")),
            ("SLACK_BOT_TOKEN", format!("slack-{key}")),
            ("SMTP_URL", format!("smtp://127.0.0.1:{}", ports["plain"])),
            ("SMTP_FROM", "Dev <dev@shop.test>".into()),
        ] {
            world.set(name, &value);
        }
        let office = Self {
            world,
            ports,
            server,
            stalls,
        };
        office.settings(json!({}));
        office.put("members", json!([{"id": "U01BRIAN"}, {"id": "U02BRIAN"}]));
        let book = "contacts:\n- {name: Brian Smith, slack: U01BRIAN, email: brian@shop.test}\n";
        std::fs::write(office.home("world.yaml"), book).unwrap();
        office
    }

    /// The user's own settings, with these on top.
    pub fn settings(&self, more: Value) {
        let mut settings = json!({
            "planner": "openai/scripted", "tester": "", "reviewer": "",
            "agent": "script", "agents": {"script": {"command": ["sh", "-ec", "{task}"]}},
        });
        settings
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        std::fs::write(self.home("config.json"), settings.to_string()).unwrap();
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.world.outside("home/.ftl").join(name)
    }

    pub fn put(&self, name: &str, list: Value) {
        std::fs::write(self.world.outside("office").join(name), list.to_string()).unwrap();
    }

    pub fn get(&self, name: &str) -> Vec<Value> {
        let text = std::fs::read_to_string(self.world.outside("office").join(name));
        text.map_or(Vec::new(), |text| serde_json::from_str(&text).unwrap())
    }

    /// The arguments of each request to a route.
    pub fn requests(&self, route: &str) -> Vec<Value> {
        let own = self
            .get("requests")
            .into_iter()
            .filter(|request| request["route"] == route);
        own.map(|request| request["arguments"].clone()).collect()
    }

    pub fn faults(&self, route: &str, faults: &[&str]) {
        self.put(&format!("faults-{route}"), json!(faults));
    }

    pub fn will_plan(&self, steps: &[Value]) {
        self.put("replies", json!([reply(steps)]));
    }

    /// Runs or resumes the plan for `GOAL`. Each word of `answers` is a line of input.
    pub fn plan(&self, answers: &str) -> Ran {
        let input = answers.replace(' ', "\n") + "\n";
        self.world
            .ftl_with_input(&["plan", GOAL, "--review", "--json"], &input)
    }

    /// Waits until a request meets the fault `stall` or `hold`.
    pub fn await_stall(&mut self) {
        assert_ne!(self.stalls.read_line(&mut String::new()).unwrap(), 0);
    }

    pub fn remote(&self, arguments: &[&str]) -> String {
        self.world
            .git(&[&["--git-dir=../acme/shop.git"], arguments].concat())
    }

    pub fn remote_refs(&self) -> Vec<String> {
        let refs = self.remote(&["for-each-ref", "--format=%(refname)"]);
        refs.lines().map(String::from).collect()
    }

    /// How many pull requests, Slack messages and mails there are.
    pub fn delivered(&self) -> [usize; 3] {
        ["pulls", "slack", "mail"].map(|name| self.get(name).len())
    }

    #[track_caller]
    pub fn assert_nothing_left(&self) {
        assert_eq!(self.delivered(), [0; 3]);
        assert_eq!(self.remote_refs(), ["refs/heads/main"]);
    }
}

impl Drop for Office {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

pub fn reply(steps: &[Value]) -> String {
    json!({"steps": steps}).to_string()
}

pub fn code(id: &str, after: &[&str], task: &str) -> Value {
    json!({"id": id, "after": after, "action": {"type": "code", "task": task}})
}

pub fn pull(of: &str) -> Value {
    json!({"id": "pr", "action": {"type": "pull_request", "of": of, "title": "The work"}})
}

pub fn slack(after: &[&str]) -> Value {
    let action = json!({"type": "slack", "to": "Brian", "text": "It is ready."});
    json!({"id": "slack", "after": after, "action": action})
}

pub fn mail(after: &[&str]) -> Value {
    let action = json!({"type": "mail", "to": "Brian", "subject": "Ready", "text": "It is ready."});
    json!({"id": "mail", "after": after, "action": action})
}

/// A task, its pull request, and a message of each kind about that.
pub fn everything(task: &str) -> [Value; 4] {
    [
        code("work", &[], task),
        pull("work"),
        slack(&["pr"]),
        mail(&["pr"]),
    ]
}

pub fn states(ran: &Ran) -> String {
    rows(&ran.json()["steps"], &["state"]).join(" ")
}
