//! From a goal to a plan that is fixed, before anything runs.

use serde_json::json;

use super::office::{GOAL, Office, code, everything, mail, reply, slack, states};
use crate::support::terminal::Terminal;

#[track_caller]
fn assert_nothing_done(office: &Office) {
    office.assert_nothing_left();
    assert_eq!(office.world.git(&["for-each-ref", "refs/ftl"]), "");
    let resumed = office.world.ftl(&["plan", "--resume"]);
    resumed.exits(2).says("no plan to resume");
}

#[test]
fn a_dry_run_or_a_declined_plan_does_nothing() {
    let office = Office::new();
    office.will_plan(&everything("echo a >a"));
    let ran = office.world.ftl(&["plan", GOAL, "--dry-run", "--json"]);
    let ran = ran.success().says("pull request of work on acme/shop");
    assert_eq!(states(&ran), "waiting waiting waiting waiting");
    assert_eq!(
        ran.json()["steps"][3]["recipient"]["address"],
        "brian@shop.test"
    );
    office.will_plan(&everything("echo a >a"));
    office.plan("n").exits(1).says("nothing was done");
    assert_nothing_done(&office);
}

#[test]
fn a_malformed_plan_gets_one_repair() {
    let office = Office::new();
    let cycle = reply(&[code("a", &["b"], "true"), code("b", &["a"], "true")]);
    office.put(
        "replies",
        json!([
            cycle,
            format!("Here:\n```json\n{}\n```", reply(&[slack(&[])]))
        ]),
    );
    assert_eq!(states(&office.plan("y y").success()), "sent");
    let requests = office.requests("planner");
    assert!(requests[0].to_string().contains("additionalProperties"));
    assert!(
        requests[1]
            .to_string()
            .contains("a cycle keeps these from starting: a, b")
    );
}

#[test]
fn a_plan_that_stays_malformed_is_an_error_and_nothing_is_done() {
    let office = Office::new();
    let with = |field: &str, value: &str| {
        let mut step = mail(&[]);
        step["action"][field] = value.into();
        reply(&[code("work", &[], "echo a >a"), step])
    };
    for (bad, problem) in [
        ("I would rather not.".into(), "no well-formed JSON"),
        (with("type", "shell"), "unknown variant `shell`"),
        (with("to", "brian@else.test"), "the goal does not name"),
        (
            with("subject", "Hi\r\nBcc: eve@else.test"),
            "must be one line",
        ),
        (
            with("text", &office.world.environment["GITHUB_TOKEN"]),
            "looks like a credential",
        ),
    ] {
        office.put("replies", json!([bad, bad, "never asked for"]));
        office
            .plan("y b y")
            .exits(1)
            .says("after one repair")
            .says(problem);
        assert_eq!(office.get("replies"), ["never asked for"]);
    }
    assert_nothing_done(&office);
}

#[test]
fn a_plan_that_would_fail_halfway_is_stopped_before_it_starts() {
    let mut office = Office::new();
    for name in ["SLACK_BOT_TOKEN", "SMTP_FROM", "GITHUB_TOKEN"] {
        let value = office.world.environment.remove(name).unwrap();
        office.will_plan(&everything("echo a >a"));
        office
            .plan("y b y y y")
            .exits(4)
            .says(&format!("ftl auth {name}"));
        office.world.set(name, &value);
    }
    let asked = office.requests("planner").len();
    let leaky = format!("mail Brian {}", office.world.environment["GITHUB_TOKEN"]);
    for (goal, problem) in [
        (" ", "empty"),
        (&leaky, "credential"),
        (&"a".repeat(8001), "limit"),
    ] {
        office.world.ftl(&["plan", goal]).exits(2).says(problem);
    }
    assert_eq!(office.requests("planner").len(), asked);
    assert_nothing_done(&office);
}

#[test]
fn an_ambiguous_or_unknown_name_is_asked_about() {
    let office = Office::new();
    let add = ["contacts", "add", "Brian Jones", "--slack", "U02BRIAN"];
    office.world.ftl(&add).success();
    office.will_plan(&everything("echo a >a"));
    let unattended = office.world.ftl(&["plan", GOAL]).exits(2);
    unattended
        .says("2 contacts are called `Brian`")
        .says("Brian Jones <U02BRIAN>");
    assert_nothing_done(&office);

    office.will_plan(&[slack(&[]), mail(&[])]);
    let mut terminal = Terminal::start(&office.world, &["plan", GOAL]);
    terminal
        .expect("2. Brian Jones <U02BRIAN>")
        .expect("nothing stops):");
    terminal
        .press("2\r")
        .expect("The mail to Brian")
        .expect("nothing stops):");
    terminal
        .press("Brain\r")
        .expect("no contact is called `Brain`")
        .expect("nothing stops):");
    terminal
        .press("bj@shop.test\r")
        .expect("Run this plan? [y/n]");
    terminal.press("y").expect("Send this message? [y/n]");
    terminal.press("y").expect("Send this mail? [y/n]");
    terminal.press("y").exits(0);
    assert_eq!(office.get("slack")[0]["channel"], "U02BRIAN");
    assert_eq!(office.get("mail")[0]["to"], json!(["bj@shop.test"]));
}

#[test]
fn the_planner_is_asked_for_a_schema_that_every_provider_takes() {
    let office = Office::new();
    office.will_plan(&[super::office::slack(&[])]);
    office.plan("y y").success();
    let requests = office.get("requests");
    let format = &requests[0]["arguments"]["response_format"];
    let schema = format["json_schema"]["schema"].to_string();
    for wanted in ["anyOf", "pull_request", "title"] {
        assert!(schema.contains(wanted), "no {wanted} in {schema}");
    }
    // An empty plan is how the model says that the goal cannot be met.
    for refused in ["oneOf", "minItems", "maxLength", "$schema"] {
        assert!(!schema.contains(refused), "{refused} in {schema}");
    }
}
