//! `FTL_LOG=debug`.

use serde_json::json;

use super::web::Web;
use crate::support::{World, made_up};

#[test]
fn a_task_logs_its_steps_and_neither_a_secret_nor_its_shadow() {
    let mut web = Web::start();
    web.world.set("FTL_LOG", "debug");
    let secret = made_up("api");
    let script = format!(
        r#"
        : {secret}
        printf %s "$API_KEY"
        curl -sf -o /dev/null -H "Authorization: Bearer $API_KEY" https://api.example.test/hello
        curl -sf -o /dev/null "https://other.example.test/$API_KEY" || true
        echo new > new
        "#
    );
    let ran = web
        .world
        .ftl(&["run", "--", "sh", "-ec", &script])
        .success()
        .says(r#"git ended command="rev-parse" code=0"#)
        .says("layer cache miss")
        .says("starting a sandbox backend=")
        .says(r#"stage ended stage="agent" ms="#)
        .says(r#"decision="allow" kind="whole-host""#)
        .says(r#"decision="deny" kind="not-allowed" count=1"#);

    let shadow = ran.stdout.lines().next().unwrap();
    assert!(shadow.len() > 8 && shadow != secret, "{shadow}");
    assert!(!ran.stderr.contains(&secret), "{}", ran.stderr);
    assert!(!ran.stderr.contains(shadow), "{}", ran.stderr);
    for line in ran.stderr.lines().filter(|line| line.contains(" DEBUG ")) {
        assert!(line.contains(" DEBUG ftl"), "a dependency logged: {line}");
        assert!(!line.contains("example.test"), "{line}");
    }
}

#[test]
fn the_cause_of_a_failure_is_logged_with_its_secrets_masked() {
    let mut world = World::with(&[(".gitignore", ".env\n")]);
    world.set("FTL_LOG", "debug");
    let secret = made_up("api");
    world.write(".env", format!("API_KEY={secret}\n"));
    world.write(".ftlconfig", json!({"timeout": secret}).to_string());
    let ran = world.ftl(&["config"]).exits(2).says("caused by: ");
    assert!(!ran.stderr.contains(&secret), "{}", ran.stderr);
}

#[test]
fn an_empty_value_logs_nothing_and_an_unknown_one_is_refused() {
    let mut world = World::new();
    world.set("FTL_LOG", "");
    assert!(!world.ftl(&["list"]).success().stderr.contains("DEBUG"));
    world.set("FTL_LOG", "loud");
    world.ftl(&["list"]).exits(2).says("FTL_LOG=debug");
}
