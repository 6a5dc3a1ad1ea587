//! When FTL cannot start: one message with the next step, the documented code, nothing changed.

use crate::support::{World, made_up};

#[track_caller]
fn refuses(world: &World, arguments: &[&str], code: i32, cause: &str, next_step: &str) {
    let before = world.fingerprint(&[]);
    let ran = world.ftl(arguments).exits(code).says(cause).says(next_step);
    assert_eq!(ran.stderr.matches("error:").count(), 1, "{}", ran.stderr);
    assert!(ran.stderr.starts_with("error:"), "{}", ran.stderr);
    assert_eq!(ran.stdout, "");
    assert_eq!(world.fingerprint(&[]), before);
    // Only the empty queue and the result of probing the sandbox may be left.
    let home = world.outside("home/.ftl");
    let _ = std::fs::remove_dir(home.join("running"));
    let _ = std::fs::remove_file(home.join("bubblewrap-works"));
    let _ = std::fs::remove_dir(&home);
    assert!(!home.exists());
}

fn dirty() -> World {
    let world = World::new();
    world.write("draft.py", "x\n");
    world
}

#[test]
fn commands_are_refused_outside_a_repository() {
    let world = World::without_repository();
    for arguments in [&["code", "x"][..], &["run", "--", "true"], &["list"]] {
        refuses(&world, arguments, 4, "not in a git repository", "git init");
    }
    // It asks, and no answer is no.
    world.ftl(&["init"]).exits(4).says("Run `git init` here?");
    assert!(!world.path(".git").exists());
}

#[test]
fn a_task_is_refused_when_the_agents_key_is_missing() {
    refuses(&dirty(), &["code", "x"], 4, "ANTHROPIC_API_KEY", "ftl auth");
}

#[test]
fn a_task_is_refused_when_its_agent_is_not_installed() {
    let mut world = dirty();
    world.set("ANTHROPIC_API_KEY", &made_up("model"));
    world.shell("ln -s $(command -v git) $(command -v bwrap) ../bin");
    world.set("PATH", world.outside("bin").to_str().unwrap());
    refuses(
        &world,
        &["code", "x"],
        4,
        "Claude Code is not installed",
        "PATH",
    );
    refuses(
        &world,
        &["code", "--agent", "clod", "x"],
        2,
        "`clod`",
        "claude-code",
    );
}

#[test]
fn a_task_is_refused_when_the_settings_are_broken() {
    let world = dirty();
    for (text, cause) in [
        ("{\"agent\": \"claude-code\",\n}", "line 2"),
        ("[]", "JSON object"),
        ("{\"timeout\": \"soon\"}", "`timeout`"),
        (
            "{\"network\": {\"allow\": [\"https://\"]}}",
            "`network.allow[0]`",
        ),
    ] {
        world.write(".ftlconfig", text);
        refuses(&world, &["run", "--", "touch", "x"], 2, cause, ".ftlconfig");
    }
}

#[test]
fn a_task_is_refused_when_no_sandbox_is_usable() {
    let mut world = dirty();
    world.shell("ln -s $(command -v git) ../bin");
    let escaped = world.outside("escaped").display().to_string();
    let arguments = [
        "run",
        "--sandbox",
        "bubblewrap",
        "--",
        "/usr/bin/touch",
        &escaped,
    ];
    world.shell("printf '#!/bin/sh\\necho bwrap: setting up uid map: Permission denied >&2; exit 1' > ../bin/bwrap");
    world.shell("chmod +x ../bin/bwrap");
    world.set("PATH", world.outside("bin").to_str().unwrap());
    refuses(&world, &arguments, 4, "uid map", "AppArmor");
    std::fs::remove_file(world.outside("bin/bwrap")).unwrap();
    refuses(
        &world,
        &arguments,
        4,
        "not installed",
        "apt install bubblewrap",
    );
    assert!(!world.outside("escaped").exists());
}

#[test]
fn a_sandbox_that_stops_working_refuses_the_task_and_is_probed_again() {
    let mut world = dirty();
    world.set("FTL_SANDBOX", "bubblewrap");
    world.shell(
        r#"cat > ../bin/bwrap <<END
#!/bin/sh
echo >> $HOME/calls
if [ -e $HOME/broken ]; then echo bwrap: setting up uid map: Permission denied >&2; exit 1; fi
exec $(command -v bwrap) "\$@"
END
        chmod +x ../bin/bwrap; mkdir ~/.ftl"#,
    );
    let calls = || {
        world.inside("true");
        world.shell("wc -l < ~/calls; rm ~/calls")
    };
    assert_eq!([calls(), calls()], ["3\n", "1\n"]);

    world.shell("touch ~/broken");
    let before = world.fingerprint(&[]);
    let ran = world.ftl(&["run", "--", "touch", "x"]).exits(4);
    ran.says("uid map").says("AppArmor");
    assert_eq!(world.fingerprint(&[]), before);
    world.shell("rm ~/broken ~/calls");
    assert_eq!(calls(), "3\n");
}

#[test]
fn an_unknown_task_name_or_an_empty_request_is_refused() {
    let world = dirty();
    for command in ["show", "diff", "review", "approve", "reject", "apply"] {
        refuses(
            &world,
            &[command, "nothing"],
            2,
            "no task named",
            "ftl list",
        );
    }
    refuses(&world, &["code", " "], 2, "empty", "ftl code");
}

#[test]
fn a_record_from_a_newer_ftl_is_refused_and_hides_no_other() {
    let world = World::new();
    world.task("old", "touch x");
    world.shell(
        r#"blob=$(echo '{"version": 3}' | git hash-object -w --stdin)
        tree=$(printf '100644 blob %s\ttask.json\n' $blob | git mktree)
        git update-ref refs/ftl/tasks/new $(git commit-tree -m new $tree)"#,
    );
    world.ftl(&["show", "new"]).exits(1).says("newer FTL");
    assert_eq!(
        world
            .ftl(&["list", "--json"])
            .success()
            .says("newer FTL")
            .json()[0]["task"],
        "old"
    );
    let table = world.ftl(&["list"]).success().says("newer FTL").stdout;
    assert!(
        table.contains("\nold ") && !table.contains("\nnew "),
        "{table}"
    );
}

#[test]
fn a_record_is_listed_alike_whatever_its_message_says() {
    let world = World::new();
    world.task("t", "touch x y # \"quoted\" \x1b[2J\n: second line");
    let table = world.ftl(&["list"]).success().stdout;
    assert!(table.contains("t     pending  2  "), "{table}");
    for body in ["", "two\n\nparagraphs", r#"{"version": 2}"#] {
        let name = "refs/ftl/tasks/t";
        let tree = "refs/ftl/tasks/t^{tree}";
        let record = world.git(&["commit-tree", "-m", "FTL task t: pending", "-m", body, tree]);
        world.git(&["update-ref", name, record.trim()]);
        assert_eq!(world.ftl(&["list"]).success().stdout, table);
    }
}
