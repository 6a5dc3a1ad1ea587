//! Settings, trust, `init` and `auth`.

mod completions;
mod trust;

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::terminal::Terminal;
use crate::support::{World, made_up};

const RUN: [&str; 5] = ["run", "--", "sh", "-c", "echo ${REGION:-unset}"];

#[test]
fn settings_that_widen_access_wait_for_trust_each_time_they_change() {
    let mut world = World::new();
    world.set("REGION", "north");
    world.write(".ftlconfig", r#"{"agent_env": ["REGION"], "timeout": 60}"#);
    world.ftl(&RUN).exits(2).says("agent_env").says("ftl trust");
    world.ftl(&["trust"]).exits(2).says("--yes");
    world.ftl(&["trust", "--yes"]).success().says("REGION");
    assert_eq!(world.ftl(&RUN).success().stdout, "north\n");

    world.write(
        ".ftlconfig",
        "{\"timeout\": 90,\n \"agent_env\": [ \"REGION\" ]}",
    );
    world.ftl(&RUN).success();
    world.write(".ftlconfig", r#"{"agent_env": ["REGION", "HOME"]}"#);
    world.ftl(&RUN).exits(2).says("ftl trust");
}

#[test]
fn a_swapped_certificate_needs_trust_again() {
    let world = World::new();
    let make =
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -keyout /dev/null -out ca.crt";
    world.shell(make);
    world.configure(json!({"network": {"extra_ca": "ca.crt"}}));
    world.ftl(&RUN).success();
    world.shell(make);
    world.ftl(&RUN).exits(2).says("ftl trust");
}

#[test]
fn a_terminal_is_asked_for_trust() {
    let world = World::new();
    world.write(
        ".ftlconfig",
        r#"{"network": {"allow": ["docs.example.test"]}}"#,
    );
    Terminal::start(&world, &RUN)
        .expect("docs.example.test")
        .expect("[y/n]")
        .press("n")
        .exits(2);
    Terminal::start(&world, &RUN)
        .expect("[y/n]")
        .press("y")
        .expect("unset")
        .exits(0);
    world.ftl(&RUN).success();
}

#[test]
fn the_users_own_settings_need_no_trust_and_may_be_saved_by_windows() {
    let mut world = World::new();
    world.set("REGION", "north");
    let text = "\u{feff}{\r\n  \"agent_env\": [\"REGION\"]\r\n}\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        world.write("../home/.ftl/config.json", bytes);
        assert_eq!(world.ftl(&RUN).success().stdout, "north\n");
    }
}

#[test]
fn an_unknown_key_gets_the_nearest_spelling_and_needs_no_trust() {
    let world = World::new();
    world.write(".ftlconfig", r#"{"timeuot": 5}"#);
    world
        .ftl(&RUN)
        .success()
        .says("unknown key `timeuot`; did you mean `timeout`?");
    world.configure(json!({"network": {"alow": []}}));
    world
        .ftl(&RUN)
        .success()
        .says("did you mean `network.allow`?");
}

#[test]
fn a_list_cannot_stand_in_for_an_object_and_hide_its_keys() {
    let world = World::new();
    for text in [
        r#"{"secrets": {"KEY": [[], [], false, true]}}"#,
        r#"{"network": [[], [], [], [], "x"]}"#,
    ] {
        world.write(".ftlconfig", text);
        world
            .ftl(&["trust", "--yes"])
            .exits(2)
            .says("must be a JSON object");
    }
}

#[test]
fn init_writes_settings_once_and_says_what_is_missing() {
    let mut world = World::with(&[("api/main.py", "x\n")]);
    world.cwd = world.path("api");
    world.ftl(&["init", "--yes"]).success().says("ftl auth");
    assert_eq!(
        world.read("../.ftlconfig"),
        "{\n  \"agent\": \"claude-code\"\n}\n"
    );
    world.ftl(&RUN).success();
    world.write("../.ftlconfig", "{}");
    world.ftl(&["init"]).success().says("already there");
    assert_eq!(world.read("../.ftlconfig"), "{}");
}

#[test]
fn auth_saves_privately_and_shows_nothing_that_is_typed() {
    let world = World::without_repository();
    let secret = made_up("typed");
    world.ftl(&["auth", "FIRST_KEY", "one"]).success();
    let mut terminal = Terminal::start(&world, &["auth", "SECOND_KEY"]);
    let screen = terminal
        .expect("(hidden):")
        .await_no_echo()
        .press(&format!("{secret}\r"))
        .exits(0);
    assert!(!screen.contains(&secret));
    assert_eq!(
        world.read("../home/.ftl/credentials"),
        format!("FIRST_KEY=one\nSECOND_KEY={secret}\n")
    );
    let file = world.outside("home/.ftl/credentials").metadata().unwrap();
    assert_eq!(file.permissions().mode() & 0o777, 0o600);
    assert!(
        !world
            .ftl(&["auth", &format!("KEY={secret}")])
            .exits(2)
            .stderr
            .contains(&secret)
    );
}

#[test]
fn config_sets_gets_and_says_where_each_value_came_from() {
    let world = World::new();
    for setting in [
        ["timeout", "60"],
        ["test", "true"],
        ["network.allow", r#"["a.example.test"]"#],
    ] {
        world
            .ftl(&["config", "set", setting[0], setting[1]])
            .success();
    }
    world
        .ftl(&[
            "config",
            "set",
            "network.allow",
            r#"["b.example.test"]"#,
            "--global",
        ])
        .success();
    world
        .ftl(&["config", "map", "/web/", "TypeScript"])
        .success();
    let get = |key| {
        world
            .ftl(&["config", "get", key, "--json"])
            .success()
            .json()
    };
    assert_eq!(
        [get("timeout"), get("test"), get("agent")],
        [json!(60), json!("true"), json!("claude-code")]
    );
    assert_eq!(
        get("network.allow"),
        json!(["b.example.test", "a.example.test"])
    );
    assert_eq!(get("language_overrides"), json!({"web": "typescript"}));
    let shown = world.ftl(&["config"]).success().stdout;
    assert!(
        shown
            .lines()
            .any(|line| line.contains("b.example.test") && line.ends_with("config.json")),
        "{shown}"
    );
    world.ftl(&RUN).success();

    let before = world.read(".ftlconfig");
    world
        .ftl(&["config", "set", "timeout", "soon"])
        .exits(2)
        .says("`timeout`");
    world
        .ftl(&["config", "set", "timeuot", "5"])
        .exits(2)
        .says("did you mean `timeout`");
    assert_eq!(world.read(".ftlconfig"), before);
}

#[test]
fn config_set_does_not_trust_what_a_stranger_wrote_beside_it() {
    let world = World::with(&[(".ftlconfig", r#"{"agent_env": ["REGION"]}"#)]);
    world.ftl(&["config", "set", "workspace", "copy"]).success();
    world.ftl(&RUN).exits(2).says("ftl trust");
}

#[test]
fn completions_and_man_pages_cover_the_commands() {
    let world = World::without_repository();
    let script = "ftl completions bash > c
        bash -c '. ./c; COMP_WORDS=(ftl appr); COMP_CWORD=1; _ftl ftl appr ftl; echo $COMPREPLY'";
    assert_eq!(world.shell(script), "approve\n");
    world.ftl(&["man", "man1"]).success();
    assert!(world.read("man1/git-ftl.1").contains("ftl\\-approve(1)"));
    assert!(world.read("man1/ftl-approve.1").contains("skip"));
}

#[test]
fn a_linked_settings_file_cannot_bring_in_a_file_of_the_users() {
    let world = World::new();
    world.shell(r#"echo '{"auths": "private"}' > ~/tokens.json; ln -s ~/tokens.json .ftlconfig"#);
    for arguments in [&["config", "set", "test", "true"][..], &RUN] {
        world
            .ftl(arguments)
            .exits(2)
            .says("leads out of the project");
    }
    assert!(world.path(".ftlconfig").is_symlink());
}
