//! `ftl export` and `ftl worktree`, and what the patch amounts to.

use std::collections::BTreeMap;

use crate::support::{World, numbered, rows};

#[test]
fn git_am_takes_an_export_with_its_approval() {
    let world = World::new();
    world.task(
        "t",
        "echo x >> app.py\ncat <<END\n---\nEND\nmv README.md moved.md",
    );
    world.shell(
        "ftl export t > ../pending
        ftl approve t
        ftl export t > ../approved
        ftl check --patch ../approved",
    );
    for (file, code) in [("pending", 1), ("approved", 0)] {
        world.shell(&format!(
            "git switch -q --detach main; git am ../{file}; git diff --exit-code ftl/t"
        ));
        world
            .ftl(&["check", "main..", "--require-approval"])
            .exits(code);
    }
}

#[test]
fn withheld_files_come_out_inert() {
    let world = World::new();
    world.task(
        "t",
        "mkdir -p node_modules/a .git/hooks; echo js > node_modules/a/i.js; ln -s /etc out
        echo hook > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit; echo x > kept",
    );
    world.shell("ftl reject t; ftl export t --withheld ../w");
    assert_eq!(
        world.shell("cd ../w; find . ! -type d -printf '%y %m %P\\n' | LC_ALL=C sort; cat out*"),
        "f 600 .git.withheld/hooks/pre-commit.withheld\nf 600 node_modules/a/i.js.withheld\nf 600 out.withheld-link\n/etc"
    );
    world.ftl(&["export", "t", "--withheld=../w"]).exits(2);
}

#[test]
fn a_pending_worktree_has_no_held_file() {
    let world = World::new();
    world.task("t", "echo x > x; echo x > .envrc");
    world.shell(
        "cd $(ftl worktree t)
        test -e x
        test ! -e .envrc
        test -z \"$(git branch --show-current)\"",
    );
    world.shell("ftl approve t --allow .envrc; ftl worktree t ../w; test -e ../w/.envrc");
    assert_eq!(
        world.git(&["-C", "../w", "branch", "--show-current"]),
        "ftl/t\n"
    );
    assert_eq!(world.git(&["status", "--short"]), "");
}

const LIST: &str = r#"find . -path ./.git -prune -o ! -type d -printf '%P\n' | while read -r f; do
    if [ -L "$f" ]; then echo "$f link $(readlink "$f")"; elif [ -p "$f" ]; then echo "$f pipe"
    else echo "$f $(test -x "$f" && echo x) $(cksum < "$f")"; fi; done"#;

#[test]
fn the_patch_on_the_snapshot_is_the_sandboxs_tree_less_what_was_withheld() {
    let names = [
        "a",
        "b",
        "d",
        "d/c",
        "d/e/f",
        "g/h",
        "A",
        "x.log",
        "m.pyc",
        ".env",
        "node_modules/p",
        "d/.GIT/config",
    ];
    let edits = [
        "echo N >> P",
        "seq N 900 > P",
        "rm -r P",
        "mv P Q",
        "cp P Q",
        "chmod +x P",
        "rm -rf P; ln -s b P",
        "rm -rf P; ln -s ../../../../up P",
        r"printf '\0N' > P",
        "rm -rf P; mkdir P; echo N > P/in",
        "rm -rf P; echo N > P",
        "mkfifo P.pipe",
    ];
    let parse = |text: &str| -> BTreeMap<String, String> {
        let pairs = text.lines().filter_map(|line| line.split_once(' '));
        pairs
            .map(|(path, what)| (path.into(), what.into()))
            .collect()
    };
    let world = World::with(&[
        ("a", &numbered(9)),
        ("b", "b\n"),
        ("d/c", "c\n"),
        ("d/e/f", "f\n"),
        (".gitignore", "*.log\n"),
    ]);
    let snapshot = parse(&world.shell(LIST));
    let mut kept = 0;
    let mut lost = 0;
    for seed in 0..16 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut script = String::new();
        for number in 0..12 {
            let [p, q] = [(); 2].map(|()| random.choice(names).unwrap());
            let edit = random
                .choice(edits)
                .unwrap()
                .replace('N', &number.to_string())
                .replace('P', p)
                .replace('Q', q);
            script += &format!("(mkdir -p $(dirname {p}) $(dirname {q}); {edit}) 2>/dev/null\n");
        }
        let name = format!("t{seed}");
        let inside = world.ftl(&[
            "run",
            "--name",
            &name,
            "--",
            "sh",
            "-c",
            &(script.clone() + LIST),
        ]);
        let mut expected = parse(&inside.success().stdout);
        let entries = rows(&world.show(&name)["withheld"], &["path"]);
        let is_withheld = |path: &str| {
            entries
                .iter()
                .any(|e| e == path || e.ends_with('/') && path.starts_with(e))
        };
        expected.retain(|path, _| !is_withheld(path));
        expected.extend(
            snapshot
                .clone()
                .into_iter()
                .filter(|(path, _)| is_withheld(path)),
        );

        world.shell(&format!(
            "ftl diff {name} > ../p.diff; git apply --allow-empty ../p.diff"
        ));
        assert_eq!(
            parse(&world.shell(LIST)),
            expected,
            "seed {seed}:\n{script}{entries:?}"
        );
        world.shell("git reset -q --hard; git clean -qfdx");
        if expected != snapshot {
            // FTL's own reader of patch files must agree with git's.
            world.shell("ftl apply ../p.diff");
            assert_eq!(parse(&world.shell(LIST)), expected, "seed {seed}");
            world.shell("ftl undo");
            assert_eq!(parse(&world.shell(LIST)), snapshot, "seed {seed}");
            kept += 1;
        }
        lost += entries.len();
    }
    assert!(kept > 8 && lost > 16, "{kept} patches, {lost} withheld");
}

#[test]
fn an_export_with_crlf_lines_names_the_flag_for_git_am() {
    let world = World::with(&[("w.txt", "a\r\n")]);
    world.task("t", r"printf 'b\r\n' >> w.txt");
    world.ftl(&["export", "t"]).success().says("--keep-cr");
    world.shell("ftl export t | git am --keep-cr");
}
