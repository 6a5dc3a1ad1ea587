//! The agent reads a submodule as the user has it, and nothing that it does there is lost.

use serde_json::json;

use super::{ALL_THAT_SHOWS, IS_SOUND};
use crate::support::{World, changes, made_up, withheld};

/// `libs/a` is a submodule, which has one of its own at `deep`.
pub fn world() -> World {
    let world = World::new();
    world.shell(
        "git config --global protocol.file.allow always
        for name in deep lib; do
            git init -q ../$name; mkdir ../$name/src; echo $name code > ../$name/src/$name.py
        done
        (cd ../deep; git add .; git commit -qm deep)
        (cd ../lib; git submodule -q add ../deep; git add .; git commit -qm lib)
        git submodule -q add ../lib libs/a; git submodule -q update --init --recursive
        git commit -qm sub",
    );
    world
}

#[test]
fn a_submodule_is_read_as_the_user_has_it_and_keeps_its_commit() {
    let world = world();
    let read = "cat libs/a/src/lib.py libs/a/deep/src/deep.py";
    assert_eq!(world.inside(read), "lib code\ndeep code\n");
    world.write("libs/a/deep/src/deep.py", "edited\n");
    assert_eq!(world.inside(read), "lib code\nedited\n");

    world.configure(json!({"test": read}));
    let status = world.git(&["submodule", "status", "--recursive"]);
    let script = format!("{IS_SOUND}; echo x >> app.py; git commit -qam x");
    let task = world.task("t", &script);
    assert_eq!(changes(&task), ["modified app.py"]);
    assert_eq!(task["withheld"], json!([]));
    assert_eq!(task["tests"][0]["result"], "passed");
    world.approve_and_apply("t");
    assert_eq!(world.paths_changed("main..ftl/t"), ["app.py"]);
    assert_eq!(world.git(&["submodule", "status", "--recursive"]), status);
}

#[test]
fn an_edit_inside_a_submodule_is_reported_and_recoverable() {
    for workspace in ["overlay", "copy"] {
        let world = world();
        world.configure(json!({"workspace": workspace}));
        assert_eq!(world.task("idle", "ls -R libs")["withheld"], json!([]));
        let task = world.task("gone", "rm libs/a/deep/src/deep.py");
        assert_eq!(withheld(&task), ["libs/a/ submodule"]);

        let task = world.task("t", "echo fix >> libs/a/src/lib.py; echo x >> app.py");
        assert_eq!(changes(&task), ["modified app.py"]);
        assert_eq!(withheld(&task), ["libs/a/ submodule"]);
        world.approve_and_apply("t");
        world
            .ftl(&["export", "t", "--withheld", "../out"])
            .success();
        let recovered = world.shell("cd ../out; grep -r ''");
        let name = "libs/a/src/lib.py.withheld";
        assert_eq!(recovered, format!("{name}:lib code\n{name}:fix\n"));
    }
}

#[test]
fn a_submodules_secret_files_stay_out_like_any_other() {
    let world = world();
    let secret = made_up("library");
    world.write("libs/a/committed.py", &secret);
    world.shell("cd libs/a; git add .; git commit -qm oops; echo made-up | tee id_rsa a.csv");
    world.write("libs/a/deep/.env", format!("LIB_KEY={secret}\n"));
    world.write("copy.txt", &secret);
    world.write(".ftlignore", "libs/*/*.csv\n");
    let script = format!("test ! -e libs/a/.git; {ALL_THAT_SHOWS}");
    let ran = world.ftl(&["run", "--", "sh", "-ec", &script]).success();
    assert!(!ran.stdout.contains("made-up"), "{}", ran.stdout);
    assert!(ran.stdout.contains("ftl_shadow_lib_key_"));
    ran.says("libs/a/committed.py enters the sandbox with a mask")
        .says("libs/a/id_rsa stays out")
        .says("copy.txt enters the sandbox with a mask");
}

#[test]
fn a_submodule_that_is_not_checked_out_is_named_and_one_that_is_can_be_the_project() {
    let mut world = world();
    world.shell("git -C libs/a submodule -q deinit deep");
    let ran = world.ftl(&["run", "--", "ls", "libs/a/deep"]).success();
    assert_eq!(ran.says("the submodule libs/a/deep is").stdout, "");

    world.cwd = world.path("libs/a/src");
    world.task("t", "echo fix >> lib.py");
    world.approve_and_apply("t");
    assert_eq!(world.read("lib.py"), "lib code\nfix\n");
}

#[test]
fn a_submodules_ftlignore_counts_outside_its_sparse_checkout() {
    let world = world();
    world.shell(
        "cd libs/a; mkdir data; echo made-up > data/p.csv; echo '*.csv' > data/.ftlignore
        git add .; git commit -qm data; git sparse-checkout set --cone src; test ! -e data",
    );
    assert_eq!(world.inside("ls -A libs/a/data"), ".ftlignore\n");
}

#[test]
fn a_hidden_submodules_env_file_still_tells_what_is_secret() {
    let world = world();
    world.write("libs/a/.env", format!("PAY_KEY={}\n", made_up("pay")));
    world.write("copy.txt", made_up("pay"));
    for hidden in ["libs/a", "libs/"] {
        world.write(".ftlignore", hidden);
        assert!(
            world
                .inside("test ! -e libs/a; cat copy.txt")
                .starts_with("ftl_shadow_masked_")
        );
    }
}

#[test]
fn setup_runs_again_once_a_file_of_a_submodule_is_masked() {
    let world = world();
    world.write(".ftlconfig", r#"{"setup": "cp -r libs/a/src ~"}"#);
    world.write("libs/a/src/conf.py", made_up("pay"));
    assert_eq!(world.inside("cat ~/src/conf.py"), made_up("pay"));
    world.write(".env", format!("PAY_KEY={}\n", made_up("pay")));
    assert!(
        world
            .inside("cat ~/src/conf.py")
            .starts_with("ftl_shadow_masked_")
    );
}
