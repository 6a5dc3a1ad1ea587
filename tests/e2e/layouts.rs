//! Repositories as people really have them.

use crate::repositories::{ALL_THAT_SHOWS, IS_SOUND};
use crate::support::{World, changes, withheld};

#[track_caller]
fn edit_and_apply(world: &World) {
    let own = "git rev-parse HEAD; git ls-files --stage -v; git config --list";
    let own = || world.shell(&format!("({own}) 2>/dev/null || true"));
    let before = own();
    let script = format!("{IS_SOUND}; git log >&2; echo more >> app.py; git commit -qam edit");
    assert_eq!(changes(&world.task("t", &script)), ["modified app.py"]);
    world.approve_and_apply("t");
    assert!(world.read("app.py").ends_with("\nmore\n"));
    assert!(world.git(&["show", "ftl/t:app.py"]).ends_with("\nmore\n"));
    world.git(&["fsck"]);
    assert_eq!(own(), before);
}

/// Runs each script in a repository of its own, then works in the one that it made at `../other`.
fn in_each_other(scripts: &[&str]) {
    for make in scripts {
        let mut world = World::new();
        world.commit(&[("lib/far.py", "far\n"), ("lib/farther.py", "farther\n")]);
        world.shell(make);
        world.cwd = world.outside("other");
        edit_and_apply(&world);
        assert_eq!(world.inside("cat lib/far.py"), "far\n");
    }
}

#[test]
fn tasks_work_in_a_repository_with_no_commit() {
    let world = World::unborn(&[]);
    world.write("app.py", "x\n");
    edit_and_apply(&world);
}

#[test]
fn tasks_work_in_a_sha256_repository() {
    let world = World::unborn(&["--object-format=sha256"]);
    world.commit(&[("app.py", "x\n")]);
    edit_and_apply(&world);
    world.configure(serde_json::json!({"history": 5}));
    assert_eq!(
        world.inside(&format!("{IS_SOUND}; git show HEAD^:app.py")),
        "x\n"
    );
}

#[test]
fn tasks_work_in_a_worktree_of_a_reftable_repository() {
    let mut world = World::unborn(&[]);
    // The system's git may be older than reftable.
    let newer = crate::support::tool("git/bin/git");
    std::os::unix::fs::symlink(newer, world.outside("bin/git")).unwrap();
    world.shell("rm -r .git; git init -q -b main --ref-format=reftable");
    world.commit(&[("app.py", "x\n")]);
    world.shell("test -d .git/reftable; git worktree add -q ../other");
    world.cwd = world.outside("other");
    edit_and_apply(&world);
    world.ftl(&["undo"]).success();
    assert_eq!(world.read("app.py"), "x\n");
}

#[test]
fn tasks_work_in_linked_worktrees_and_with_a_separate_git_folder() {
    in_each_other(&[
        "git worktree add -q ../other",
        "git clone -q --bare . ../bare; git -C ../bare worktree add -q ../other",
        "git clone -q --separate-git-dir ../apart . ../other",
    ]);
}

#[test]
fn tasks_work_in_shallow_partial_and_shared_clones() {
    in_each_other(&[
        "git clone -q --depth 1 file://$PWD ../other; git -C ../other checkout -q --detach",
        "git config uploadpack.allowFilter true
        git clone -q --sparse --filter=blob:none file://$PWD ../other",
        "git config uploadpack.allowFilter true; git clone -q --filter=tree:0 file://$PWD ../other",
        "git clone -q --shared . ../other",
    ]);
}

#[test]
fn tasks_work_with_every_form_of_index() {
    in_each_other(&[
        "git clone -q . ../other; cd ../other; git update-index --split-index --index-version 4",
        "git clone -q . ../other; cd ../other; git sparse-checkout set --cone --sparse-index",
        "git clone -q . ../other; cd ../other; git sparse-checkout set --no-cone /app.py",
        "git clone -q -c feature.manyFiles=true -c core.ignoreStat=true . ../other",
    ]);
}

#[test]
fn a_change_outside_a_sparse_checkout_is_applied_where_git_sees_it() {
    let world = World::with(&[("app.py", "x\n"), ("lib/a.py", "a\n"), ("lib/b.py", "b\n")]);
    world.git(&["sparse-checkout", "set", "--cone", "--sparse-index"]);
    world.task("t", "echo more >> lib/a.py");
    world.approve_and_apply("t");
    assert_eq!(world.git(&["status", "-s"]), " M lib/a.py\n");
    assert_eq!(world.inside("cat lib/*"), "a\nmore\nb\n");
}

#[test]
fn a_deletion_outside_a_sparse_checkout_shows_in_git_status() {
    for index in ["--sparse-index", "--no-sparse-index"] {
        let world = World::with(&[("app.py", "x\n"), ("lib/a.py", "a\n"), ("lib/b.py", "b\n")]);
        world.git(&["sparse-checkout", "set", "--cone", index]);
        world.task("t", "mv lib/a.py a.py");
        world.approve_and_apply("t");
        assert_eq!(world.git(&["status", "-s"]), " D lib/a.py\n?? a.py\n");
        world.ftl(&["undo"]).success();
        assert_eq!(world.git(&["status", "-s"]), "");
    }
}

#[test]
fn a_partial_clone_whose_remote_is_gone_says_how_to_do_without() {
    let mut world = World::with(&[("app.py", "x\n"), ("lib/far.py", "far\n")]);
    world.shell(
        "git config uploadpack.allowFilter true
        git clone -q --sparse --filter=blob:none file://$PWD ../other; mv .git ../gone",
    );
    world.cwd = world.outside("other");
    let ran = world.ftl(&["run", "--", "true"]).exits(1);
    ran.says("partial clone").says(".ftlignore");
    world.write(".ftlignore", "/lib\n");
    world.task("t", "echo more >> app.py");
    world.approve_and_apply("t");
    assert_eq!(world.paths_changed("main..ftl/t"), ["app.py"]);
}

#[test]
fn tasks_work_with_a_git_folder_named_by_variables_or_with_core_worktree() {
    let mut world = World::new();
    world.shell("mv .git ../store");
    world.set("GIT_DIR", "../store");
    world.set("GIT_WORK_TREE", ".");
    edit_and_apply(&world);

    let mut world = World::new();
    world.shell("git config core.worktree $PWD; mv .git ../store");
    world.set("GIT_DIR", world.outside("store").to_str().unwrap());
    edit_and_apply(&world);
}

#[test]
fn a_git_folder_in_the_working_tree_by_another_name_stays_out_and_cannot_be_written() {
    let mut world = World::new();
    world.shell("git remote add origin https://me:hunter2@example.test/x; mv .git .store");
    world.set("GIT_DIR", ".store");
    world.set("GIT_WORK_TREE", ".");
    assert!(!world.inside(ALL_THAT_SHOWS).contains("hunter2"));
    let task = world.task("t", "mkdir -p .store/hooks; touch .store/hooks/pre-push");
    assert_eq!(withheld(&task), [".store/ left-out"]);
}

#[test]
fn a_repository_of_dotfiles_shows_nothing_else_of_the_home() {
    let mut world = World::new();
    world.shell("git config status.showUntrackedFiles no; cp ~/.gitconfig .; echo dear > diary");
    assert!(world.inside("ls").contains("diary"));
    world.set("HOME", &world.cwd.display().to_string());
    assert_eq!(world.inside("ls -A"), ".git\nREADME.md\napp.py\n");
    edit_and_apply(&world);
}

#[test]
fn tasks_work_with_unusual_git_settings() {
    let world = World::new();
    let settings = "[color]\nui = always\n[status]\nshowUntrackedFiles = no\nshort = true
        branch = true\nshowStash = true\nrenames = copies\nsubmoduleSummary = true
        [diff]\nnoprefix = true\nexternal = false\nrenames = copies\nrelative = true
        [core]\nabbrev = 4\nquotePath = false\nsafecrlf = true\npager = false\neditor = false
        commentChar = %\nuntrackedCache = true\nsharedRepository = group\nlogAllRefUpdates = always
        excludesFile = ~/missing\nattributesFile = ~/missing\nbigFileThreshold = 1\ncompression = 0
        [log]\nshowSignature = true\n[format]\npretty = oneline\n[merge]\nconflictStyle = zdiff3
        [i18n]\ncommitEncoding = ISO-8859-1\nlogOutputEncoding = UTF-16
        [user]\nuseConfigOnly = true\n[safe]\nbareRepository = explicit\n[alias]\nstatus = log
        [transfer]\nfsckObjects = true\n[include]\npath = ~/missing\n";
    world.write("../home/odd", settings);
    world.shell("git config --global include.path odd; echo x >> app.py; git stash -q; touch new");
    edit_and_apply(&world);
    assert_eq!(world.inside("ls new"), "new\n");
    world.ftl(&["undo"]).success();
    world.ftl(&["apply", "t", "--commit"]).success();
}

#[test]
fn a_file_system_monitor_is_asked_as_git_asks_it() {
    let world = World::new();
    world.write(
        "../monitor",
        "#!/bin/sh\ntouch ../asked; printf 'token\\0/\\0'\n",
    );
    world.shell("chmod +x ../monitor; git config core.fsmonitor ../monitor; git status");
    world.shell("rm -f ../asked; echo mine >> README.md");
    assert_eq!(world.inside("tail -1 README.md"), "mine\n");
    assert!(world.outside("asked").exists());
    edit_and_apply(&world);
}

#[test]
fn tasks_work_on_a_disk_without_modes_links_or_letter_case() {
    let mut world = World::with(&[("app.py", "x\n"), (".gitignore", "*.LOG\n")]);
    world.shell("chmod +x app.py; ln -s app.py link");
    world.commit(&[]);
    world.shell("git clone -q -c core.symlinks=false . ../other");
    world.cwd = world.outside("other");
    world.shell("git config core.fileMode false; git config core.ignoreCase true; chmod -x app.py");
    world.shell("echo mine >> app.py; touch new; chmod +x new");
    let script = "test -x app.py; test ! -x new; test -L link; ln -sf new link; touch a.log";
    let task = world.task("link", script);
    assert_eq!(changes(&task), ["modified link"]);
    assert_eq!(withheld(&task), ["a.log ignored"]);
    world.approve_and_apply("link");
    assert_eq!(world.read("link"), "new");
    edit_and_apply(&world);
    assert!(
        world
            .git(&["ls-tree", "ftl/t", "app.py"])
            .starts_with("100755")
    );
}

#[test]
fn tasks_work_with_any_name_for_the_project_its_subfolder_and_its_files() {
    let mut world = World::new();
    let each = r#"for name in 'a b ' -rf '"q"' 'b\s' '*' ':(top)x' aux.c é "$(printf 'n\nl')" \
        "$(printf 'caf\351')" "$(printf %0255d 0)"; do echo x >> "./$name"; done"#;
    let top = "my: pro,ject\n\\é";
    let below = "sub \n[folder]";
    world.write(&format!("{below}/first"), "");
    world.shell(&format!("cd '{below}'; {each}"));
    world.commit(&[]);
    std::fs::rename(&world.cwd, world.outside(top)).unwrap();
    world.cwd = world.outside(top).join(below);
    world.shell(each);

    let task = world.task("t", &format!("{IS_SOUND}; {each}"));
    assert_eq!((changes(&task).len(), withheld(&task)), (11, vec![]));
    world.approve_and_apply("t");
    assert_eq!(world.shell("cat ./*"), "x\n".repeat(33));
    assert_eq!(world.git(&["diff", "ftl/t"]), "");
}

#[test]
fn init_offers_git_init_outside_a_repository_but_not_for_the_home() {
    let mut world = World::without_repository();
    world.write("app.py", "x\n");
    world
        .ftl_with_input(&["init"], "n\n")
        .exits(4)
        .says("git init");
    assert!(!world.path(".git").exists());
    world.ftl_with_input(&["init"], "y\n").success();
    assert!(world.path(".ftlconfig").exists());
    edit_and_apply(&world);

    world.cwd = world.outside("home");
    world.ftl(&["init", "--yes"]).exits(4);
    assert!(!world.path(".git").exists());
}
