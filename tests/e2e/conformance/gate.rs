//! The gate, on a real sandbox's changes. Its rules have their own tests beside them.

mod ignore_rules;
mod prefixes;

use serde_json::json;

use crate::support::{World, changes, made_up, rows, withheld};

#[test]
fn what_must_not_come_back_is_withheld_however_it_is_added() {
    let world = World::with(&[
        (".gitignore", "*.log\nnode_modules/\n"),
        (".ftlconfig", "{}\n"),
    ]);
    let task = world.task(
        "t",
        r#"echo form > login.py; ln -s login.py fine
        echo evil > .git/hooks/pre-commit
        mkdir -p sub/.git node_modules/left-pad .venv/bin
        echo x | tee sub/.git/config node_modules/left-pad/index.js .venv/bin/activate debug.log mod.pyc
        printf '\177ELF\0\0' > tool; ln -s /etc/passwd out; ln -s ../.. up; mkfifo pipe
        echo '{"agent_env": ["HOME"]}' > .ftlconfig; echo '!*' > .ftlignore; echo A=1 > .env
        : > .gitignore; git add --force debug.log mod.pyc tool .venv; git commit -qm forced"#,
    );
    assert_eq!(
        changes(&task),
        ["modified .gitignore", "added fine", "added login.py"]
    );
    let paths = [
        ".env",
        ".ftlconfig",
        ".ftlignore",
        ".git/hooks/pre-commit",
        ".venv/",
        "debug.log",
        "mod.pyc",
        "node_modules/",
        "out",
        "pipe",
        "sub/.git/",
        "tool",
        "up",
    ];
    assert_eq!(rows(&task["withheld"], &["path"]), paths);
    for fixed in [
        ".git/hooks/pre-commit git-dir",
        "node_modules/ ignored",
        "debug.log ignored",
    ] {
        assert!(withheld(&task).contains(&fixed.into()), "{fixed}");
    }
    world
        .ftl(&["approve", "t", "--allow", ".git/hooks/pre-commit"])
        .exits(1);
    world.approve_and_apply("t");
    assert_eq!(
        world.paths_changed("main..ftl/t"),
        [".gitignore", "fine", "login.py"]
    );
    assert!(!world.path(".git/hooks/pre-commit").exists());
}

#[test]
fn a_shadow_in_added_text_blocks_approval_until_it_is_skipped() {
    let world = World::with(&[(".gitignore", ".env\n")]);
    world.write(".env", format!("STRIPE_KEY={}\n", made_up("stripe")));
    let task = world.task(
        "t",
        "printf 'a\\nb\\nkey = \"%s\"\\n' $STRIPE_KEY > pay.py; echo x > good.py",
    );
    let findings = rows(&task["findings"], &["level", "rule", "path", "line"]);
    assert_eq!(findings, ["block shadow-credential pay.py 3"]);
    world
        .ftl(&["approve", "t"])
        .exits(1)
        .says("pay.py:3")
        .says("--skip");
    world.ftl(&["approve", "t", "--allow", "pay.py"]).exits(1);
    world
        .ftl(&["approve", "t", "--skip", "pya.py"])
        .exits(2)
        .says("pya.py");
    assert_eq!(world.git(&["branch", "--list", "ftl/*"]), "");

    world.ftl(&["approve", "t", "--skip", "./pay.py"]).success();
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.paths_changed("main..ftl/t"), ["good.py"]);
    assert!(!world.path("pay.py").exists());
}

#[test]
fn a_held_file_and_a_binary_each_need_a_yes() {
    let world = World::new();
    world.task(
        "t",
        "echo 'export A=1' > .envrc
        printf '\\211PNG\\0' | tee logo.png > other.png
        echo >> other.png",
    );
    world.ftl(&["approve", "t"]).exits(1).says("--allow");
    world
        .ftl(&["approve", "t", "--allow", ".envrc", "--allow", "logo.png"])
        .success();
    assert_eq!(world.paths_changed("main..ftl/t"), [".envrc", "logo.png"]);
    assert_eq!(withheld(&world.show("t")), ["other.png binary"]);
    world.ftl(&["apply", "t"]).success();
    assert_eq!(std::fs::read(world.path("logo.png")).unwrap(), b"\x89PNG\0");
}

#[test]
fn an_image_may_move_but_a_move_into_a_withheld_folder_deletes_nothing() {
    let world = World::with(&[
        ("logo.png", "\0PNG"),
        ("src/a.py", "print(1)\n"),
        (".gitignore", "build/\n"),
    ]);
    let task = world.task(
        "t",
        "mv logo.png brand.png; mkdir -p build/deep; mv src build/deep",
    );
    assert_eq!(changes(&task), ["renamed logo.png brand.png"]);
    assert_eq!(rows(&task["withheld"], &["path"]), ["build/", "src/a.py"]);
}

#[test]
fn the_users_own_ignore_files_count_too() {
    let world = World::new();
    world.write(".git/info/exclude", "local.txt\n");
    world.write("../home/.config/git/ignore", "*.swp\n");
    let task = world.task("t", "echo x | tee local.txt a.swp");
    assert_eq!(withheld(&task), ["a.swp ignored", "local.txt ignored"]);
    assert_eq!(task["state"], json!("empty"));
}

#[test]
fn a_file_past_the_size_limit_is_withheld_unread_and_the_rest_kept() {
    let task = World::new().task("t", "truncate -s 100G huge.txt; echo x > small.txt");
    assert_eq!(changes(&task), ["added small.txt"]);
    assert_eq!(rows(&task["withheld"], &["path"]), ["huge.txt"]);
}

#[test]
fn the_list_of_links_follows_the_project_and_survives_damage() {
    let world = World::with(&[("docs/ai.md", "a\n")]);
    world.shell("for number in $(seq 40); do mkdir p$number; echo $number > p$number/a; done");
    let held = |name| {
        rows(
            &world.task(name, "echo b >> docs/ai.md")["findings"],
            &["rule"],
        )
    };
    assert_eq!(held("before"), [""; 0]);
    world.shell("ln -s ../docs/ai.md p7/CLAUDE.md");
    assert_eq!(held("linked"), ["agent-instructions"]);
    world.shell("truncate -s 9 $(ls ~/.ftl/projects/*/links-v1.json)");
    assert_eq!(held("damaged"), ["agent-instructions"]);
    world.shell("rm p7/CLAUDE.md");
    assert_eq!(held("unlinked"), [""; 0]);
}
