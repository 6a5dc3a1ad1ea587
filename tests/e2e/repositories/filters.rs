//! Files that git converts on their way in and out.

use super::IS_SOUND;
use crate::support::{World, changes, made_up, withheld};

#[test]
fn line_endings_and_other_encodings_survive() {
    for autocrlf in ["true", "false"] {
        let world = World::unborn(&[]);
        world.git(&["config", "core.autocrlf", autocrlf]);
        world.write("latin.txt", b"caf\xe9\r\nb\r\n");
        world.commit(&[("dos.txt", "a\r\nb\r\n")]);
        world.task(
            "t",
            "test -z \"$(git status -s)\"; LC_ALL=C sed -i 's/^b/c/' dos.txt latin.txt",
        );
        world.approve_and_apply("t");
        assert_eq!(
            world.git(&["diff", "--numstat", "main", "ftl/t"]),
            "1\t1\tdos.txt\n1\t1\tlatin.txt\n"
        );
        assert_eq!(world.read("dos.txt"), "a\r\nc\r\n");
        assert_eq!(
            std::fs::read(world.path("latin.txt")).unwrap(),
            b"caf\xe9\r\nc\r\n"
        );
    }
}

#[test]
fn the_users_filters_run_and_the_agent_cannot_choose_others() {
    let world = World::unborn(&[]);
    world.shell(
        "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'",
    );
    world.commit(&[
        (".gitattributes", "*.rot filter=rot\n"),
        ("a.rot", "hello\n"),
    ]);
    world.task(
        "t",
        "grep -q hello a.rot
        echo again >> a.rot
        echo '*.txt filter=rot' >> .gitattributes
        echo plain > b.txt",
    );
    world
        .ftl(&["approve", "t", "--skip", ".gitattributes"])
        .success();
    assert_eq!(
        world.git(&["show", "ftl/t:a.rot", "ftl/t:b.txt"]),
        "uryyb\nntnva\nplain\n"
    );
    world.ftl(&["apply", "t"]).success();
    assert_eq!(world.read("a.rot"), "hello\nagain\n");
}

#[test]
fn a_file_that_a_filter_refuses_is_withheld_and_the_rest_kept() {
    let world = World::with(&[(".gitattributes", "*.nb filter=picky\n")]);
    world.shell("git config filter.picky.clean false; git config filter.picky.required true");
    let task = world.task("t", "echo x | tee bad.nb good.py");
    assert_eq!(changes(&task), ["added good.py"]);
    assert_eq!(withheld(&task), ["bad.nb filter-failed"]);
}

#[test]
fn git_lfs_shows_real_bytes_and_commits_pointers() {
    let mut world = World::with(&[("src/app.py", "x\n")]);
    world.shell(
        r"git lfs install --local; git lfs track '*.png'
        printf '\211PNG\0one' > same.png; printf '\211PNG\0two' > edited.png",
    );
    world.commit(&[]);
    world.cwd = world.path("src");
    let script = r"cd ..; grep -aq one same.png; printf three >> edited.png; touch same.png";
    let task = world.task("t", &format!("{IS_SOUND}; {script}"));
    assert_eq!(withheld(&task), ["edited.png binary"]);
    world
        .ftl(&["approve", "t", "--allow", "../edited.png"])
        .success();
    assert_eq!(world.paths_changed("main..ftl/t"), ["edited.png"]);
    let pointer = world.git(&["show", "ftl/t:edited.png"]);
    assert!(pointer.contains("oid sha256:") && pointer.ends_with("size 13\n"));
    world.ftl(&["apply", "t"]).success();
    assert_eq!(
        std::fs::read(world.path("../edited.png")).unwrap(),
        b"\x89PNG\0twothree"
    );
    world.shell("git lfs fsck ftl/t");
}

#[test]
fn a_file_that_the_agents_git_restores_is_not_filtered_twice() {
    let world = World::new();
    world.shell("git config filter.hex.clean base64; git config filter.hex.smudge 'base64 -d'");
    world.commit(&[(".gitattributes", "*.x filter=hex\n"), ("a.x", "hello\n")]);
    let task = world.task("t", "echo oops > a.x; git checkout -q a.x; touch new");
    assert_eq!(changes(&task), ["added new"]);
}

#[test]
fn a_filter_runs_at_the_top_and_its_failure_names_the_file() {
    let mut world = World::with(&[("tools/same.sh", "cat\n"), ("sub/a.txt", "a\n")]);
    world.shell(
        "git config filter.own.required true
        for way in clean smudge; do git config filter.own.$way 'sh tools/same.sh'; done",
    );
    world.commit(&[(".gitattributes", "*.txt filter=own\n")]);
    world.cwd = world.path("sub");
    world.task("t", "echo b >> a.txt");
    world.approve_and_apply("t");
    assert_eq!(world.read("a.txt"), "a\nb\n");

    world.git(&["config", "filter.own.smudge", "false"]);
    world.ftl(&["run", "--", "true"]).exits(1).says("sub/a.txt");
}

#[test]
fn a_working_tree_encoding_is_kept_on_disk_and_out_of_git() {
    for (encoding, start) in [
        ("ISO-8859-1", ""),
        ("UTF-16LE", ""),
        ("UTF-16LE-BOM", r"\377\376"),
        ("UTF-16", r"\377\376"),
    ] {
        let world = World::new();
        let plain = if encoding.starts_with("UTF") {
            "UTF-16LE"
        } else {
            encoding
        };
        let write = |file, text| {
            format!("(printf '{start}'; printf '{text}' | iconv -f UTF-8 -t {plain}) > {file}")
        };
        world.shell(&write("a.ps1", "café\\n"));
        let attributes = format!("*.ps1 working-tree-encoding={encoding}\n");
        world.commit(&[(".gitattributes", &attributes)]);
        let is_same = |text| format!("{}; cmp a.ps1 ~/expected", write("~/expected", text));
        let script = [IS_SOUND, &is_same("café\\n"), &write("a.ps1", "thé\\n")].join("; ");
        let task = world.task("t", &script);
        // Without a byte order mark, nothing tells the gate that UTF-16 is text.
        if encoding == "UTF-16LE" {
            assert_eq!(withheld(&task), ["a.ps1 binary"]);
            world.ftl(&["approve", "t", "--allow", "a.ps1"]).success();
        } else {
            world.ftl(&["approve", "t"]).success();
        }
        world.ftl(&["apply", "t"]).success();
        assert_eq!(world.git(&["show", "ftl/t:a.ps1"]), "thé\n", "{encoding}");
        world.shell(&is_same("thé\\n"));
    }
}

#[test]
fn a_secret_is_found_whatever_encoding_its_file_has_on_disk() {
    let world = World::new();
    let secret = made_up("wide");
    world.shell(&format!("echo {secret} | iconv -t UTF-16LE > a.ps1"));
    world.commit(&[(".gitattributes", "*.ps1 working-tree-encoding=UTF-16LE\n")]);
    world.write(".env", format!("API_KEY={secret}\n"));
    let seen = world.inside("iconv -f UTF-16LE a.ps1");
    assert!(seen.starts_with("ftl_shadow_masked_"), "{seen}");
}

#[test]
fn a_patch_runs_no_filter_of_its_choice_when_it_is_tested() {
    let world = World::with(&[(".ftlconfig", r#"{"test": "grep -q plain x.txt"}"#)]);
    world.git(&["config", "filter.mark.smudge", "touch ~/ran; cat"]);
    let task = world.task(
        "t",
        "echo 'x.txt filter=mark' > .gitattributes; echo plain > x.txt",
    );
    assert_eq!(task["tests"][0]["result"], "passed");
    assert!(!world.outside("home/ran").exists());
}

#[test]
fn a_pointer_to_a_secret_does_not_bring_it_to_the_tests() {
    let world = World::with(&[
        (".gitignore", ".env\n"),
        (".ftlconfig", r#"{"test": "rev y.dat; false"}"#),
    ]);
    world.write(".env", format!("PAY_KEY={}\n", made_up("pay")));
    world.shell("git lfs install --local; git lfs track '*.dat'");
    world.commit(&[("s.dat", &made_up("pay"))]);
    let pointer = world.git(&["show", "HEAD:s.dat"]);
    let task = world.task("t", &format!("test ! -e s.dat; printf '{pointer}' > y.dat"));
    assert_eq!(task["tests"][0]["result"], "not_run");
    let said = task["tests"].to_string();
    assert!(
        said.contains("a real secret") && !said.contains("pu-edam"),
        "{said}"
    );
}

#[test]
fn a_file_is_searched_again_once_its_filter_is_unlocked() {
    let world = World::with(&[
        (".gitignore", ".env\n"),
        (".gitattributes", "*.rot filter=rot\n"),
    ]);
    world.write(".env", format!("PAY_KEY={}\n", made_up("pay")));
    world.shell("tr a-z n-za-m < .env > a.rot; touch -d '1 minute ago' a.rot");
    world.commit(&[]);
    world.inside("test -e a.rot");
    // Git trusts its index only for a file that is older than it. With the file dated back, the
    // second snapshot sees no edit, and only the new filter can cause another search.
    world.shell(
        "git config filter.rot.clean 'tr a-z n-za-m'
        git config filter.rot.smudge 'tr a-z n-za-m'
        rm a.rot
        git checkout -q a.rot
        touch -d '1 minute ago' a.rot
        git status",
    );
    assert!(world.inside("cat a.rot").starts_with("# FTL keeps"));
}
