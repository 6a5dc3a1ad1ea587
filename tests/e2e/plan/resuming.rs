//! A plan that was stopped goes on, and sends nothing twice.

use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::json;

use super::office::{GOAL, Office, PULL, code, everything, slack, states};
use crate::support::FTL;
use crate::support::terminal::Terminal;

/// Runs the plan until a request to `route` meets `fault`.
fn run_until(office: &mut Office, route: &str, fault: &str, answers: &str) -> Child {
    office.faults(route, &[fault]);
    let mut command = office.world.command(FTL);
    command
        .args(["plan", GOAL, "--review"])
        .stdin(Stdio::piped());
    let mut child = command.stderr(Stdio::null()).spawn().unwrap();
    let input = answers.replace(' ', "\n") + "\n";
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    office.await_stall();
    child
}

fn kill(mut child: Child) {
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn a_plan_killed_after_each_send_arrives_repeats_none() {
    let mut office = Office::new();
    office.will_plan(&everything("echo a >a"));
    let first = run_until(&mut office, "create_pull", "stall", "y b y");
    office
        .plan("y y y")
        .exits(1)
        .says("another FTL is running this plan");
    kill(first);
    // GitHub is asked about the pull request, and the user about the messages.
    kill(run_until(&mut office, "post_message", "stall", "y"));
    kill(run_until(&mut office, "mail", "stall", "d y"));
    let unattended = office.world.ftl(&["plan", "--resume", "--json"]).exits(1);
    assert_eq!(states(&unattended), "approved sent sent unknown");
    assert_eq!(
        states(&office.plan("d").success()),
        "approved sent sent sent"
    );

    let retyped = format!(" {} ", GOAL.to_uppercase());
    let again = office
        .world
        .ftl_with_input(&["plan", &retyped, "--review"], "y\ny\ny\n");
    again.success().says("This plan has ended");
    assert_eq!(office.delivered(), [1, 1, 1]);
    assert_eq!(
        office.get("mail")[0]["text"],
        format!("It is ready.\n{PULL}")
    );
    for route in ["planner", "create_pull", "post_message"] {
        assert_eq!(office.requests(route).len(), 1, "{route}");
    }
}

#[test]
fn a_plan_killed_before_each_send_arrives_loses_none() {
    let mut office = Office::new();
    office.will_plan(&everything("echo a >a"));
    kill(run_until(&mut office, "create_pull", "hold", "y b y"));
    // The plan's recipients were fixed when it was shown.
    std::fs::write(office.home("world.yaml"), "").unwrap();
    kill(run_until(&mut office, "post_message", "hold", "y y"));
    kill(run_until(&mut office, "mail", "hold", "s y"));
    assert_eq!(
        states(&office.plan("s").success()),
        "approved sent sent sent"
    );
    assert_eq!(office.delivered(), [1, 1, 1]);
}

#[test]
fn an_interrupted_task_keeps_its_work_and_may_be_run_again() {
    let office = Office::new();
    let task = "echo a >a; test -e go || { echo wait$((1+1)); sleep 600; }";
    office.will_plan(&[code("work", &[], task), slack(&["work"])]);
    let mut terminal = Terminal::start(&office.world, &["plan", GOAL]);
    terminal
        .expect("Run this plan? [y/n]")
        .press("y")
        .expect("wait2");
    terminal
        .press("\x03")
        .expect("ftl plan --resume")
        .exits(130);
    assert_eq!(states(&office.plan("n").exits(3)), "failed waiting");

    office.world.write("go", "");
    let ran = office.plan("y b y").success().says("did not finish");
    assert_eq!(states(&ran), "approved sent");
    assert_eq!(office.world.show("work")["state"], "pending");
}

#[test]
fn a_journal_that_cannot_be_read_is_not_taken_for_none() {
    let office = Office::new();
    office.will_plan(&[slack(&[])]);
    office.plan("y y").success();
    let path = office.world.shell("ls ~/.ftl/projects/*/plans/*.json");
    for (content, problem) in [
        (json!({"version": 2}).to_string(), "a newer FTL"),
        ("{".into(), "EOF"),
    ] {
        std::fs::write(path.trim(), content).unwrap();
        office.plan("y y").exits(1).says(problem).says("--new");
    }
    assert_eq!(office.delivered(), [0, 1, 0]);
}
