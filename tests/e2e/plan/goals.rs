//! Whole plans: their order, and what stops them.

use serde_json::json;

use super::office::{GOAL, Office, PULL, code, everything, pull, slack, states};
use crate::support::server::Server;
use crate::support::terminal::Terminal;
use crate::support::{made_up, tool};

#[test]
fn claude_code_writes_a_module_and_brian_hears_of_its_pull_request() {
    let mut office = Office::new();
    let world = &mut office.world;
    std::os::unix::fs::symlink(tool("claude"), world.outside("bin/claude")).unwrap();
    world.set("ANTHROPIC_API_KEY", &made_up("model"));
    let model = Server::start(world, "api.anthropic.com", &made_up("model"));
    office.settings(json!({
        "agent": "claude-code", "network": model.network(), "test": "test -s payments.py",
    }));
    let task = "Write a Stripe payment module.\n@@write /workspace/payments.py import stripe@@ \
                @@write /workspace/cache.pyc x@@ @@run env@@";
    office.will_plan(&[code("stripe", &[], task), pull("stripe"), slack(&["pr"])]);

    let goal = "write a Stripe payment module, open a PR, and Slack Brian that it is ready";
    let mut terminal = Terminal::start(&office.world, &["plan", goal]);
    terminal.expect("Slack message to Brian Smith <U01BRIAN>, after pr");
    terminal.expect("Run this plan? [y/n]");
    assert!(model.requests().is_empty());
    terminal.press("y").expect("import").expect("leave pending");
    terminal.press("b").expect("from ftl/stripe into main");
    terminal.expect("Push, and open this pull request? [y/n]");
    office.assert_nothing_left();
    terminal.press("y").expect("Slack message to Brian Smith");
    terminal.expect(PULL).expect("Send this message? [y/n]");
    assert_eq!(office.delivered(), [1, 0, 0]);
    terminal.press("y").exits(0);

    assert_eq!(
        office.remote_refs(),
        ["refs/heads/ftl/stripe", "refs/heads/main"]
    );
    assert_eq!(
        office.remote(&["show", "ftl/stripe:payments.py"]),
        "import stripe\n"
    );
    let tip = office.world.git(&["rev-parse", "ftl/stripe"]);
    let body = office.get("pulls")[0]["body"].as_str().unwrap().to_owned();
    for part in [
        "Write a Stripe payment module.",
        "the project's tests passed",
        "cache.pyc [",
        &format!("Dev <dev@example.test> approved {tip}"),
    ] {
        assert!(body.contains(part), "no {part:?} in {body}");
    }
    let message = &office.get("slack")[0];
    assert_eq!(message["channel"], "U01BRIAN");
    assert_eq!(message["text"], format!("It is ready.\n{PULL}"));
    // The agent printed its environment, and the planner was told of no contact.
    assert!(!model.bodies().contains(&made_up("office")));
    assert!(
        !office.requests("planner")[0]
            .to_string()
            .contains("U01BRIAN")
    );
    let log = office.world.ftl(&["logs", "--json"]).success().stdout;
    assert!(
        log.contains("\"pull_request\"") && log.contains("U01BRIAN"),
        "{log}"
    );
}

#[test]
fn nothing_is_sent_after_a_rejection_a_failure_or_no_change() {
    for (task, answers, exit, expected) in [
        (
            "echo a >a",
            "y r y y y",
            0,
            "rejected skipped skipped skipped",
        ),
        (
            "echo a >a",
            "y q y y y",
            0,
            "pending waiting waiting waiting",
        ),
        (
            "echo a >a; exit 1",
            "y b y y y",
            3,
            "failed waiting waiting waiting",
        ),
        ("true", "y y y y", 0, "empty skipped skipped skipped"),
        (
            "echo a >a",
            "y b n y y",
            0,
            "approved declined skipped skipped",
        ),
    ] {
        let office = Office::new();
        office.will_plan(&everything(task));
        assert_eq!(states(&office.plan(answers).exits(exit)), expected);
        office.assert_nothing_left();
    }
}

#[test]
fn an_unattended_plan_leaves_tasks_pending_and_sends_nothing() {
    let office = Office::new();
    office.will_plan(&everything("echo a >a"));
    let unattended = || {
        office
            .world
            .ftl_with_input(&["plan", GOAL, "--json"], "y\nb\ny\ny\n")
    };
    assert_eq!(
        states(&unattended().success()),
        "pending waiting waiting waiting"
    );
    office.world.ftl(&["approve", "work"]).success();
    let ran = unattended().success().says("--review");
    assert_eq!(states(&ran), "approved waiting waiting waiting");
    office.assert_nothing_left();

    // One yes is good for one call.
    assert_eq!(
        states(&office.plan("y").success()),
        "approved sent waiting waiting"
    );
    assert_eq!(
        states(&office.plan("n y").success()),
        "approved sent declined sent"
    );
    assert_eq!(office.delivered(), [1, 0, 1]);
    assert_eq!(office.requests("planner").len(), 1);
}

/// Each task waits for the other at a port of the test's, so neither ends unless both run at once.
#[test]
fn independent_tasks_run_side_by_side_and_a_dependent_one_starts_from_both() {
    let office = Office::new();
    let meeting = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = meeting.local_addr().unwrap().port();
    std::thread::spawn(move || drop([meeting.accept(), meeting.accept()]));
    office.settings(json!({"network": {"forward": [port]}, "timeout": 120}));
    let meet = format!("bash -c 'cat </dev/tcp/127.0.0.1/{port}'");
    office.world.write("notes", "mine\n");
    office.will_plan(&[
        code(
            "both",
            &["one", "two"],
            "cat one two notes >both; test ! -e .envrc",
        ),
        code("one", &[], &format!("{meet}; echo 1 >one; echo x >.envrc")),
        code("two", &[], &format!("{meet}; echo 2 >two")),
        pull("both"),
    ]);
    // The held file of `one` is left out, so it is no part of the approved result.
    let ran = office.plan("y b n b b y").success();
    assert_eq!(states(&ran), "approved approved approved sent");
    ran.says("3 of these commits are not this task's patch");
    assert_eq!(office.remote(&["show", "ftl/both:both"]), "1\n2\nmine\n");
    assert_eq!(
        office.world.paths_changed("main..ftl/both"),
        ["both", "one", "two"]
    );
    let check = ["check", "main..ftl/both", "--require-approval"];
    office.world.ftl(&check).success();
}

#[test]
fn a_task_does_not_start_from_branches_that_conflict() {
    let office = Office::new();
    office.will_plan(&[
        code("one", &[], "echo 1 >a"),
        code("two", &[], "echo 2 >a"),
        code("both", &["one", "two"], "echo 3 >b"),
        slack(&["both"]),
    ]);
    let ran = office.plan("y b b y").exits(1).says("ftl/two conflicts");
    assert_eq!(states(&ran), "approved approved failed waiting");
    office.assert_nothing_left();
}

#[test]
fn a_step_leaves_an_older_task_of_its_name_alone() {
    let office = Office::new();
    office.world.task("work", "echo old >old");
    office.world.ftl(&["approve", "work"]).success();
    office.will_plan(&[code("work", &[], "echo new >new"), pull("work")]);
    let plan = office.plan("y b y").success().json();
    let branch = format!("ftl/{}", plan["steps"][0]["task"].as_str().unwrap());
    assert_eq!(
        office.remote(&["diff", "--name-only", "main", &branch]),
        "new\n"
    );
    assert_eq!(office.remote_refs().len(), 2);
}
