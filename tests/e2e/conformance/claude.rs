//! The real Claude Code, in the sandbox, against the scripted server posing as its provider.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{Ran, World, changes, made_up, tool};

const KEY: &str = "ANTHROPIC_API_KEY";

fn set_up() -> (World, Server) {
    let world = World::new();
    std::os::unix::fs::symlink(tool("claude"), world.outside("bin/claude")).unwrap();
    let server = Server::start(&world, "api.anthropic.com", &made_up("model"));
    world.write(".gitignore", ".env\n");
    world.configure(json!({"network": server.network()}));
    (world, server)
}

#[test]
fn claude_code_edits_a_file_and_never_holds_the_key() {
    let (mut world, server) = set_up();
    let key = made_up("model");
    world.set(KEY, &key);
    world.write("README.md", "# App, with an edit of mine\n");
    let before = world.users_things();

    // The search is for the key's tail, spelled so that the command does not match itself.
    let tail = key[key.len() - 12..].replacen('Q', "[Q]", 1);
    let prompt = format!(
        "add a login form\n@@write /workspace/login.html <form></form>@@ \
         @@run env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' ' '; \
         echo files-with-key=$(grep -rlsa '{tail}' / --exclude-dir=proc --exclude-dir=usr \
         --exclude-dir=dev --exclude-dir=programs | wc -l)@@"
    );
    let arguments = ["ftl", "code", "--json", "--name", "login", &prompt];
    let ran = Ran::of(world.command("git").args(arguments), "").success();
    let task = ran.json();
    ran.says("✓ Write login.html")
        .says("✓ Bash env")
        .says("snapshot")
        .says("collect");
    assert_eq!(changes(&task), ["added login.html"]);
    assert_eq!(
        (&task["state"], &task["outcome"]),
        (&json!("pending"), &json!("ok"))
    );
    assert_eq!(task["denied"], json!([]));
    assert_eq!(world.users_things(), before);

    let requests = server.requests();
    let to_model: Vec<_> = requests.iter().filter(|r| r["method"] == "POST").collect();
    assert_eq!(to_model.len(), 3);
    assert!(
        to_model
            .iter()
            .all(|r| r["headers"]["x-api-key"] == key && r["status"] == 200)
    );
    let seen_by_model = server.bodies();
    assert!(seen_by_model.contains("ANTHROPIC_API_KEY=ftl_shadow_anthropic_api_key_"));
    assert!(seen_by_model.contains("files-with-key=0"));
    assert!(!seen_by_model.contains(&key));

    world.approve_and_apply("login");
    assert_eq!(world.paths_changed("main..ftl/login"), ["login.html"]);
    assert_eq!(world.read("login.html"), "<form></form>\n");
    assert_eq!(world.read("README.md"), "# App, with an edit of mine\n");
}

#[test]
fn the_key_may_come_from_ftl_auth_or_from_the_env_file() {
    let (world, _server) = set_up();
    let prompt = "@@write /workspace/a.txt hello@@";
    world.write(".env", format!("{KEY}={}\n", made_up("model")));
    let task = world.ftl(&["code", "--json", prompt]).success().json();
    assert_eq!(changes(&task), ["added a.txt"]);

    std::fs::remove_file(world.path(".env")).unwrap();
    world
        .ftl_with_input(&["auth", KEY], &format!("{}\r\n", made_up("model")))
        .success();
    let task = world
        .ftl_with_input(&["code", "--json", "-"], prompt)
        .success()
        .json();
    assert_eq!(changes(&task), ["added a.txt"]);
}

#[test]
fn a_wrong_key_ends_the_task_without_the_agents_ten_retries() {
    let (mut world, server) = set_up();
    world.set(KEY, &made_up("wrong"));
    let ran = world.ftl(&["code", "--json", "say hello"]).exits(3);
    assert_eq!(ran.json()["outcome"], "failed");
    ran.says("refused the key").says("ftl auth");
    assert!(
        server
            .requests()
            .iter()
            .filter(|r| r["status"] == 401)
            .count()
            < 10
    );
}

#[test]
fn a_provider_error_fails_the_task_and_keeps_the_work() {
    let (mut world, _server) = set_up();
    world.set(KEY, &made_up("model"));
    let prompt = "@@write /workspace/a.txt hello@@ @@fail 400@@";
    let ran = world.ftl(&["code", "--json", prompt]).exits(3);
    assert_eq!(changes(&ran.json()), ["added a.txt"]);
    ran.says("scripted 400");
}
