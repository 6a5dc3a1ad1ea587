//! `ftl init`'s trial, and what a failed `setup` says.

use serde_json::json;

use super::toolchains::with_own_etc;
use crate::BACKEND;
use crate::conformance::access::web::Web;
use crate::support::World;

#[test]
fn init_tries_the_test_command_and_leaves_no_task() {
    let world = World::with(&[
        ("Makefile", "test:\n\tgrep mended state\n"),
        ("state", "broken"),
    ]);
    let ran = world.ftl(&["init", "--yes"]).success();
    assert!(
        !ran.says("the test command `make test` failed")
            .stderr
            .contains("Ready")
    );
    world.write("state", "mended");
    world
        .ftl(&["init", "--yes"])
        .success()
        .says("`test` passed");
    assert_eq!(world.ftl(&["list", "--json"]).success().json(), json!([]));
    assert_eq!(
        world.git(&["status", "--short"]),
        " M state\n?? .ftlconfig\n"
    );
}

#[test]
fn a_second_init_adds_what_is_missing_and_changes_no_committed_file() {
    let init = ["init", "--yes", "--no-tests"];
    let world = World::with(&[("Makefile", "test:\n")]);
    world.write(".ftlconfig", r#"{"timeout": 7}"#);
    world.ftl(&init).success().says("Added to");
    let settings: serde_json::Value = serde_json::from_str(&world.read(".ftlconfig")).unwrap();
    assert_eq!(settings, json!({"timeout": 7, "test": "make test"}));

    world.commit(&[("mix.exs", "")]);
    world.ftl(&init).success().says("your own settings");
    assert_eq!(world.git(&["status", "--short"]), "");
    let get = |key| world.ftl(&["config", "get", key]).success().stdout;
    assert!(get("setup").contains("mix deps.get") && get("test").contains("make test"));
    assert!(!world.ftl(&init).success().stderr.contains("Run `"));
}

#[test]
fn a_missing_toolchain_is_named_and_init_brings_it_in() {
    let world = World::with(&[(".ftlconfig", r#"{"setup": "just prepare"}"#)]);
    let run = || world.ftl(&["run", "--", "true"]);
    world.shell(r"printf '#!/bin/sh\n' > ../bin/just; chmod +x ../bin/just");
    if BACKEND.capabilities().uses_image {
        run().exits(4).says("the sandbox's image has no `just`");
    } else {
        run().exits(4).says("your `just` is at").says("ftl init");
        world
            .ftl(&["init", "--yes"])
            .success()
            .says("`setup` passed");
        run().success();
    }
}

#[test]
fn a_failed_setup_names_the_setting_that_would_let_it_through() {
    let world = World::new();
    for (setup, fix) in [
        (
            "curl -sf https://packages.example.test:8443",
            "ftl allow 'GET packages.example.test:8443'",
        ),
        (
            "curl -sSf http://localhost:4873",
            "port 4873 is a server on this machine",
        ),
        (
            "curl -sf --noproxy '' http://localhost:4873",
            "list the port 4873 in `network.forward`",
        ),
    ] {
        world.configure(json!({"setup": setup}));
        world.ftl(&["run", "--", "true"]).exits(4).says(fix);
    }
}

#[test]
fn a_failed_setup_names_the_fix_for_a_mirror_a_certificate_a_push_or_the_time() {
    let web = Web::start();
    web.world
        .ftl(&["allow", "GET mirror.example.test"])
        .success();
    for (setup, fix) in [
        (
            "curl -sf -d x https://mirror.example.test/a/git-upload-pack",
            "POST mirror.example.test/*/git-upload-pack",
        ),
        (
            "echo ensurepip is not available; false",
            "install python3-venv",
        ),
    ] {
        web.world.configure(json!({"setup": setup}));
        web.world.ftl(&["run", "--", "true"]).exits(4).says(fix);
    }
    web.world
        .configure(json!({"setup": "sleep 100", "timeout": 1}));
    web.world
        .ftl(&["run", "--", "true"])
        .exits(4)
        .says("raise `timeout`");

    let mut own: serde_json::Value =
        serde_json::from_str(&web.world.read("../home/.ftl/config.json")).unwrap();
    own["network"].as_object_mut().unwrap().remove("extra_ca");
    web.set_own(own);
    web.world
        .configure(json!({"setup": "curl -s https://mirror.example.test/hello; false"}));
    web.world
        .ftl(&["run", "--", "true"])
        .exits(4)
        .says("`network.extra_ca`");
}

#[test]
fn a_failed_setup_names_the_fix_for_a_mirror_on_a_private_address() {
    let world = World::new();
    world.write("../etc/hosts", "127.0.0.1 mirror.example.test\n");
    world.write("../etc/nsswitch.conf", "hosts: files\n");
    let setup = "curl -sf https://mirror.example.test";
    world.configure(json!({"setup": setup, "network": {"allow": ["GET mirror.example.test"]}}));
    with_own_etc(&world, "true")
        .exits(4)
        .says("list it in `network.private`");
}

#[test]
fn init_says_why_it_tries_nothing_of_an_untrusted_project() {
    let settings = r#"{"test": "true", "network": {"allow": ["stranger.example.test"]}}"#;
    let world = World::with(&[(".ftlconfig", settings)]);
    let ran = world.ftl(&["init", "--yes"]).says("ftl trust");
    assert!(!ran.stderr.contains("Ready") && !ran.stderr.contains("passed"));
}

/// The mounts that `init --yes` agrees to for a project that needs `just`, which is in `~/kit/bin`.
fn mounts_offered(others: &[&str]) -> String {
    mounts_offered_on("bubblewrap", others)
}

fn mounts_offered_on(sandbox: &str, others: &[&str]) -> String {
    let mut world = World::with(&[(
        "web/package.json",
        r#"{"devDependencies": {"playwright": "1"}}"#,
    )]);
    world.set("FTL_SANDBOX", sandbox);
    for name in [&["kit/bin/just", "kit/lib/a"], others].concat() {
        world.write(&format!("../home/{name}"), "#!/bin/sh\n");
    }
    world.shell("chmod +x ../home/kit/bin/just");
    let home = world.outside("home").display().to_string();
    let path = format!("{home}/kit/bin:{}", world.environment["PATH"]);
    world.set("PATH", &path);
    world.cwd = world.path("web");
    world.write(".ftlconfig", r#"{"setup": "", "test": "just test"}"#);
    world.ftl(&["init", "--yes", "--no-tests"]).success();
    let mounts = world.ftl(&["config", "get", "mounts"]).stdout;
    mounts.replace(&home, "~").replace(['"', ' ', '\n'], "")
}

#[test]
fn init_shows_an_installations_programs_and_none_of_its_data() {
    let data = [
        "kit/etc/redis.conf",
        "kit/var/postgres/base",
        "kit/.condarc",
    ];
    assert_eq!(mounts_offered(&data), "[~/kit/bin,~/kit/lib]");
    assert!(!mounts_offered(&["kit/pyvenv.cfg"]).contains("kit"));
}

#[test]
fn init_offers_no_toolchain_where_the_variable_chooses_docker() {
    assert_eq!(mounts_offered_on("docker", &[]), "[]");
}

#[test]
fn init_offers_playwrights_browsers_to_a_project_in_a_subfolder() {
    let mounts = mounts_offered(&[".cache/ms-playwright/chromium-1/chrome"]);
    assert!(mounts.contains("~/.cache/ms-playwright"), "{mounts}");
}
