//! Which files are env files, and what the sandbox gets of them.

use serde_json::json;

use super::{KEY, with_key};
use crate::support::{World, rows};

#[test]
fn ordinary_settings_enter_unchanged_and_are_not_searched_for() {
    let settings = "SITE_NAME=\"My OpenAPI Pet Shop\"\nORIGINS=[\"http://localhost:3000\"]\n\
        SCHEDULE=\"*/5 * * * *\"\nAPP_MODULE=shop.server.main:app\nLINK=${SITE_NAME:-shop}/x\n";
    let page = "<title>My OpenAPI Pet Shop</title>\n";
    let world = World::with(&[(".gitignore", ".env\n"), ("index.html", page)]);
    world.write(".env", settings);
    assert_eq!(
        world.inside("cat .env index.html"),
        format!("{settings}{page}")
    );
    assert_eq!(
        world.task("t", "cp index.html copy.html")["findings"],
        json!([])
    );
}

#[test]
fn a_source_file_with_an_env_files_name_is_an_ordinary_file() {
    let world = World::with(&[
        (".env.js", "module.exports = {\n};\n"),
        ("src/.env.d.ts", "declare const port: number;\n"),
    ]);
    world.task("t", "echo '// more' | tee -a .env.js src/.env.d.ts");
    world.approve_and_apply("t");
    assert!(world.read(".env.js").ends_with("};\n// more\n"));
}

#[test]
fn no_copy_of_an_env_file_shows_a_short_password() {
    let world = World::new();
    for name in [".env", ".env~", "#.env#", ".env copy", "prod.env.bak"] {
        world.write(name, "DB_PASSWORD=Zq8hunter2\n");
    }
    world.write(".env.swp", "b0VIM 9.0\0\0\0DB_PASSWORD=Zq8hunter2\0");
    assert_eq!(world.inside("grep -rl 'Zq8hunte[r]' . || true"), "");
}

#[test]
fn the_commit_hook_knows_the_secrets_whatever_state_the_env_files_are_in() {
    for spoil in [
        "printf 'b0VIM\\0\\0' > .env.swp",
        "echo 'OPEN=\"never closed' >> .env",
        "mkfifo .env.local",
    ] {
        let world = with_key(&[]);
        world.ftl(&["hooks", "install"]).success();
        world.shell(spoil);
        world.write("app.py", format!("connect('{KEY}')\n"));
        let script = "git commit --quiet --all --message=key >/dev/null 2>&1 || echo refused";
        assert_eq!(world.shell(script), "refused\n", "{spoil}");
        world.write("app.py", "connect()\n");
        assert_eq!(world.shell(script), "", "{spoil}");
    }
}

#[test]
fn an_ambiguous_env_file_stays_out_and_its_values_are_still_known() {
    let world = with_key(&[("notes.txt", &format!("use {KEY} to pay\n"))]);
    world.write(".env", format!("A=\"one\" two\nPAY_KEY={KEY}\n"));
    let ran = world.ftl(&["run", "--", "sh", "-ec", "test ! -e .env; cat notes.txt"]);
    assert!(!ran.success().says(".env, line 1").stdout.contains(KEY));
}

#[test]
fn a_named_pipe_is_named_and_not_read() {
    let world = World::new();
    world.shell("mkfifo .env");
    world
        .ftl(&["run", "--", "true"])
        .success()
        .says(".env stays out");
}

#[test]
fn a_name_that_the_files_disagree_on_is_not_exported() {
    let world = World::new();
    world.write(".env", "DB_NAME=shop_dev\nPORT=3000\n");
    world.write(".env.test", "DB_NAME=shop_test\n");
    let script = "echo ${DB_NAME-unset} ${PORT-unset}; tail -n1 .env";
    assert_eq!(world.inside(script), "unset 3000\nPORT=3000\n");
    world.configure(json!({"export_env": false}));
    assert_eq!(world.inside(script), "unset unset\nPORT=3000\n");
}

#[test]
fn a_value_that_is_called_plain_enters_and_passes_the_gate() {
    let world = with_key(&[]);
    world.configure(json!({"secrets": {"PAY_KEY": {"secret": false}}}));
    let task = world.task("t", "echo \"pay_key = '$PAY_KEY'\" > app.py");
    assert_eq!(task["findings"], json!([]));
    world.approve_and_apply("t");
    assert!(world.read("app.py").contains(KEY));
}

#[test]
fn a_check_takes_plain_names_from_the_base_commit_alone() {
    let settings = json!({"secrets": {"MAPS_KEY": {"secret": false}}}).to_string();
    let line = format!("MAPS_KEY = \"{KEY}\"\n");
    let rules = |world: &World| {
        let report = world.ftl(&["check", "--secrets-only", "--format=json", "HEAD~..HEAD"]);
        rows(&report.json()["findings"], &["rule"])
    };
    let world = World::new();
    world.commit(&[(".ftlconfig", &settings), ("a.py", &line)]);
    assert_eq!(rules(&world), ["assigned-secret"]);
    world.commit(&[("b.py", &line)]);
    assert_eq!(rules(&world), [""; 0]);
}

#[test]
fn a_damaged_env_file_stays_out_even_if_it_is_committed() {
    let world = World::with(&[(".env", &format!("PAY_KEY={KEY}\n\0")), ("notes.txt", KEY)]);
    assert!(!world.inside("test ! -e .env; cat notes.txt").contains(KEY));
}

#[test]
fn a_test_keeps_the_value_that_its_committed_env_file_has() {
    let test = format!("expect('{KEY}')\n");
    let world = World::with(&[
        ("tests/a.env", &format!("PAY_KEY={KEY}")),
        ("tests/a.js", &test),
    ]);
    assert_eq!(world.inside("cat tests/a.js"), test);
    let env_file = world.inside("cat tests/a.env");
    assert!(env_file.starts_with("PAY_KEY=ftl_shadow_") && !env_file.ends_with('\n'));
}

#[test]
fn only_the_committed_values_of_a_fixture_enter_as_they_are() {
    let line = format!("PAY_KEY={KEY}\n");
    let world = World::with(&[("tests/fixtures/a.env", &line)]);
    assert_eq!(world.inside("cat tests/fixtures/a.env"), line);
    world.write("tests/fixtures/a.env", format!("PAY_KEY={KEY}7\n"));
    assert!(!world.inside("cat tests/fixtures/a.env").contains(KEY));
}

#[test]
fn a_variable_may_follow_export_or_set() {
    let world = World::new();
    world.write(
        ".env",
        format!("export A=1\nset -x B='2'\nSET PAY_KEY={KEY}\n"),
    );
    let seen = world.inside("cat .env");
    assert!(
        seen.starts_with("export A=1\nset -x B='2'\nSET PAY_KEY=ftl_shadow_"),
        "{seen}"
    );
}
