//! `ftl secrets`, `ftl allow` and `ftl logs`.

use serde_json::{Value, json};

use super::web::Web;
use crate::support::{World, made_up, rows};

#[test]
fn ftl_secrets_shows_each_decision_and_no_value() {
    let mut world = World::new();
    let secret = made_up("any");
    world.set("ANTHROPIC_API_KEY", &made_up("model"));
    world.write(
        ".env",
        format!(
            "PORT=3917\nSTRIPE_KEY={secret}\nDB=postgres://me:{secret}@db.test/a\nSALT={secret}\n"
        ),
    );
    world.write(
        ".ftlconfig",
        json!({"secrets": {"SALT": {"pass": true}}}).to_string(),
    );
    let untrusted = world.ftl(&["secrets"]).success().says("ftl trust");
    assert!(
        !untrusted
            .says("ftl allow --secret STRIPE_KEY")
            .stdout
            .contains("passed")
    );

    world.ftl(&["trust", "--yes"]).success();
    assert_eq!(
        rows(
            &world.ftl(&["secrets", "--json"]).json(),
            &["name", "source", "treatment", "hosts"]
        ),
        [
            r#"ANTHROPIC_API_KEY environment shadowed ["api.anthropic.com:443"]"#,
            "PORT .env plain []",
            "STRIPE_KEY .env shadowed []",
            "DB .env password-shadowed []",
            "SALT .env passed []",
        ]
    );
    let shown = world.shell("ftl secrets 2>&1; ftl secrets --json 2>&1");
    assert!(
        !shown.contains("made-up") && !shown.contains("3917"),
        "{shown}"
    );
}

#[test]
fn a_rule_is_added_once_listed_and_taken_back() {
    let web = Web::start();
    let world = &web.world;
    let before = web.world.users_things();
    let script = "curl -sf https://other.example.test/hello || echo refused";
    world
        .ftl(&["allow", "get", "Other.Example.Test/hel*"])
        .success();
    world
        .ftl(&["allow", "GET other.example.test/hel*"])
        .success()
        .says("already");
    assert_eq!(
        world.ftl(&["allow"]).stdout,
        "open.example.test\nGET other.example.test/hel*\n"
    );
    assert_eq!(world.inside(script), "hello\n");
    world
        .ftl(&["allow", "--remove", "GET other.example.test/hel*"])
        .success();
    assert_eq!(world.inside(script), "refused\n");
    world
        .ftl(&["allow", "--remove", "open.example.test"])
        .exits(1)
        .says("config.json");
    world
        .ftl(&["allow", "https://a.test"])
        .exits(2)
        .says("scheme");
    assert_eq!(world.users_things(), before);
}

#[test]
fn a_secrets_hosts_are_listed_with_their_source_but_kept_off_a_scripts_stdout() {
    let web = Web::start();
    let world = &web.world;
    let bind = ["allow", "--secret", "API_KEY", "other.example.test"];
    world.ftl(&bind).success();
    let listed = world
        .ftl(&["allow"])
        .says("secret API_KEY")
        .says("config.json");
    assert_eq!(listed.stdout, "open.example.test\n");
    let entries = || {
        rows(
            &world.ftl(&["allow", "--json"]).json(),
            &["secret", "rule", "own"],
        )
    };
    let all = [
        "open.example.test false",
        "API_KEY api.example.test false",
        "API_KEY other.example.test true",
    ];
    assert_eq!(entries(), all);

    let remove = |host| world.ftl(&["allow", "--remove", host]);
    remove("other.example.test").success().says("API_KEY");
    remove("api.example.test").exits(1).says("config.json");
    world
        .ftl(&["allow", "--remove"])
        .exits(2)
        .says("needs a rule");
    assert_eq!(entries(), all[..2]);
}

#[test]
fn a_secret_is_inert_until_its_suggested_hosts_are_agreed_to() {
    let web = Web::start();
    let world = &web.world;
    world.write(
        ".env",
        format!("STRIPE_KEY={0}\nODD_KEY={0}x\n", made_up("pay")),
    );
    let script = r#"curl -sf -u "$STRIPE_KEY:" https://api.stripe.com/hello || echo refused"#;
    assert_eq!(world.inside(script), "refused\n");
    world
        .ftl(&["allow", "--secret", "STRIPE_KEY"])
        .success()
        .says("api.stripe.com");
    assert_eq!(world.inside(script), "hello\n");
    assert_eq!(web.requests()[0]["credential"], made_up("pay") + ":");
    world
        .ftl(&["allow", "--secret", "STRIPE_KEY", "--remove"])
        .success();
    assert_eq!(world.inside(script), "refused\n");
    world
        .ftl(&["allow", "--secret", "ODD_KEY"])
        .exits(2)
        .says("no hosts to suggest");
    world
        .ftl(&["allow", "--secret", "MISSING", "a.test"])
        .exits(2)
        .says("ftl secrets");
}

#[test]
fn the_log_follows_a_task_from_its_start_to_the_working_tree() {
    let world = World::new();
    let task = world.task(
        "t",
        "if curl -sf http://paste.example.test/a?b; then exit 1; fi; echo > new.txt",
    );
    world.approve_and_apply("t");
    let entries = world.log(&[]);
    assert_eq!(
        rows(
            &entries,
            &[
                "version",
                "event",
                "name",
                "host",
                "result",
                "files_changed"
            ]
        ),
        [
            "1 session_start t null",
            "1 denied t paste.example.test not-allowed",
            "1 session_end t ok 1",
            "1 review t approved 1",
            "1 merge t merged 1",
        ]
    );
    assert_eq!(
        rows(&entries, &["snapshot"]),
        [task["snapshot"].as_str().unwrap(); 5]
    );
    assert_eq!(
        rows(&world.log(&["-n", "2"]), &["event"]),
        ["review", "merge"]
    );
}

#[test]
fn lines_with_no_version_are_read_and_damaged_ones_passed_over() {
    let world = World::new();
    let line = |project: Value, task| {
        json!({"event": "merge", "task": task, "snapshot": "1a2b3c4d", "project": project,
               "timestamp": "2026-03-01T09:30:00.123456", "result": "merged"})
    };
    let mine = line(json!(world.cwd), "add \x1b[2Jlogin");
    let other = line(json!("/elsewhere"), "other");
    world.write(
        "../home/.ftl/logs.jsonl",
        format!("{mine}\r\n{{torn\n\n[1]\n{other}\n"),
    );
    let table = world.ftl(&["logs"]).success().says("passed over: 2").stdout;
    assert_eq!(
        table.lines().skip(1).collect::<Vec<_>>(),
        [r"2026-03-01 09:30  merge  add \u{1b}[2Jlogin  1a2b3c4d  merged"]
    );
    assert_eq!(world.log(&["--all"]), json!([mine, other]));
    assert_eq!(world.shell("cd ..; ftl logs --json").lines().count(), 2);
}

#[test]
fn a_grant_passes_over_the_production_value_of_its_name() {
    let world = World::new();
    for (path, word) in [(".env.production", "live"), (".env.test", "test")] {
        world.write(path, format!("STRIPE_KEY={}\n", made_up(word)));
    }
    let allow = || world.ftl(&["allow", "--secret", "STRIPE_KEY"]);
    allow().exits(2).says("env files disagree");
    world.write("api/.env", format!("STRIPE_KEY={}\n", made_up("test")));
    allow().success();
    let mut found = rows(
        &world.ftl(&["secrets", "--json"]).json(),
        &["source", "hosts"],
    );
    found.retain(|row| row.contains("stripe"));
    assert_eq!(found.len(), 2);
    assert!(found.iter().all(|row| !row.contains("production")));
}

#[test]
fn aider_is_told_why_a_gateways_key_is_not_used() {
    let world = World::new();
    let lines = format!(
        "OPENAI_API_KEY={}\nOPENAI_BASE_URL=https://gw.test/v1\n",
        made_up("gateway")
    );
    world.write(".env", lines);
    world
        .ftl(&["code", "--agent", "aider", "x"])
        .exits(2)
        .says("export OPENAI_BASE_URL");
}
