use serde_json::{Value, json};

use super::{Cloud, troubles};
use crate::support::{World, made_up, rows};

const CARD: &str = "4111 1111 1111 1111";

fn set_up() -> (World, Cloud) {
    let mut world = World::with(&[("old.txt", &format!("{CARD}\n"))]);
    let cloud = Cloud::for_world(&mut world);
    world.configure(json!({"guardrail_id": "standard", "guardrail_version": "1"}));
    (world, cloud)
}

fn findings(task: &Value) -> Vec<String> {
    rows(&task["findings"], &["level", "rule", "path", "line"])
}

#[test]
fn an_intervention_blocks_its_file_with_no_override_until_a_follow_up_fixes_it() {
    let (world, _cloud) = set_up();
    let script = format!(
        "echo fine >> old.txt; (seq 9000; echo {CARD}) > card.txt; echo GAMBLING > bets.txt"
    );
    let task = world.task("t", &script);
    assert_eq!(
        findings(&task),
        [
            "block guardrail bets.txt null",
            "block guardrail card.txt 9001"
        ]
    );
    assert!(task["state"] == "pending" && !task["findings"].to_string().contains(CARD));
    let refused = world.ftl(&["approve", "t", "--allow", "card.txt", "--allow", "bets.txt"]);
    refused
        .exits(1)
        .says("CREDIT_DEBIT_CARD_NUMBER")
        .says("the topic betting");

    world
        .ftl(&[
            "run",
            "--continue",
            "t",
            "--",
            "sh",
            "-c",
            "seq 3 > card.txt",
        ])
        .success();
    world.ftl(&["approve", "t"]).exits(1).says("bets.txt");
    world.ftl(&["approve", "t", "--skip", "bets.txt"]).success();
    assert_eq!(world.paths_changed("main..ftl/t"), ["card.txt", "old.txt"]);
}

#[test]
fn taking_the_setting_away_does_not_lift_a_block() {
    let (world, _cloud) = set_up();
    world.task("t", &format!("echo {CARD} > card.txt"));
    world.configure(json!({}));
    world.ftl(&["approve", "t"]).exits(1).says("[guardrail]");
}

#[test]
fn known_secrets_are_masked_and_the_local_lint_still_runs() {
    let (world, cloud) = set_up();
    world.write(".env", format!("DB_PASSWORD={}\n", made_up("db")));
    world
        .configure(json!({"guardrail_id": "standard", "secrets": {"DB_PASSWORD": {"pass": true}}}));
    let task = world.task(
        "t",
        "echo \"a $DB_PASSWORD b\" > plain.txt; printf %s \"$DB_PASSWORD\" | base64 > coded.txt",
    );
    assert_eq!(
        findings(&task),
        [
            "block real-credential coded.txt 1",
            "block real-credential plain.txt 1"
        ]
    );
    let [request] = &cloud.seen("bedrock:ApplyGuardrail")[..] else {
        panic!("one request was expected")
    };
    let body: Value = serde_json::from_str(request["body"].as_str().unwrap()).unwrap();
    let text = body["content"][0]["text"]["text"]
        .as_str()
        .unwrap()
        .replace('=', "");
    assert_eq!(text, "[secret DB_PASSWORD]\n\na [secret DB_PASSWORD] b\n");
}

#[test]
fn a_guardrail_that_cannot_be_asked_blocks_until_it_can() {
    let (world, cloud) = set_up();
    cloud.fail(json!({"bedrock:ApplyGuardrail": [500, "InternalServerException", null]}));
    let task = world.task("fine", "echo fine > a.txt");
    assert_eq!(findings(&task), ["block guardrail-error a.txt null"]);
    world.task(
        "card",
        &format!("echo fine > a.txt; echo {CARD} > card.txt"),
    );
    for (faults, words) in troubles("bedrock:ApplyGuardrail") {
        cloud.fail(faults);
        world
            .ftl(&["approve", "fine", "--allow", "a.txt"])
            .exits(1)
            .says(&words);
    }
    world.ftl(&["approve", "card", "--skip", "a.txt"]).exits(1);

    cloud.fail(json!({"bedrock:ApplyGuardrail": [429, "ThrottlingException", 1]}));
    world.ftl(&["approve", "fine"]).success();
    world
        .ftl(&["approve", "card"])
        .exits(1)
        .says("CREDIT_DEBIT_CARD_NUMBER");
}

#[test]
fn an_exported_patch_faces_the_guardrail_again() {
    let (world, _cloud) = set_up();
    world.task("t", &format!("echo fine > a.txt; echo {CARD} > card.txt"));
    world.write("../t.patch", world.ftl(&["export", "t"]).success().stdout);
    let refused = world.ftl(&["apply", "../t.patch", "--allow", "card.txt"]);
    refused.exits(1).says("CREDIT_DEBIT_CARD_NUMBER");
    assert!(!world.path("a.txt").exists());
    world
        .ftl(&["apply", "../t.patch", "--skip", "card.txt"])
        .success();
    assert!(world.path("a.txt").exists() && !world.path("card.txt").exists());
}

#[test]
fn skipping_the_file_that_an_error_names_does_not_pass_the_others() {
    let (world, cloud) = set_up();
    cloud.fail(json!({"bedrock:ApplyGuardrail": [403, "AccessDeniedException", null]}));
    world.task("t", &format!("echo fine > a.txt; echo {CARD} > card.txt"));
    world.configure(json!({}));
    let refused = world.ftl(&["approve", "t", "--skip", "a.txt"]);
    refused.exits(1).says("[guardrail-error]");
}

#[test]
fn a_patch_large_enough_to_be_paced_is_checked_to_its_end() {
    let (mut world, _cloud) = set_up();
    world.set("FTL_GUARDRAIL_QUOTA", "0");
    let task = world.task("t", &format!("(seq 50000; echo {CARD}) > card.txt"));
    assert!(task["findings"].to_string().contains("FTL_GUARDRAIL_QUOTA"));
    world.set("FTL_GUARDRAIL_QUOTA", "1000");
    world
        .ftl(&["approve", "t"])
        .exits(1)
        .says("CREDIT_DEBIT_CARD_NUMBER");
}
