use super::*;

#[test]
fn a_new_path_is_withheld_and_its_twin_is_kept() {
    let long = "n".repeat(256);
    let rows = [
        (".git/hooks/pre-commit", "", "git-dir", ".github/README"),
        (
            "sub/.git/config",
            "sub/.git/",
            "git-dir",
            "sub/a.git/config",
        ),
        ("sub/.git", "", "git-dir", "sub/.gitkeep"),
        (".GIT/config", ".GIT/", "git-dir", "git/config"),
        ("GIT~1/config", "GIT~1/", "git-dir", "git1/config"),
        (".git. /config", ".git. /", "git-dir", ".git.x/config"),
        (".git::$INDEX_ALLOCATION", "", "git-dir", ".gitignore"),
        (".g\u{200c}it", "", "git-dir", ".g\u{ef}t"),
        ("a\\.git\\config", "", "git-dir", "a.git.config"),
        ("..\\up", "", "unsafe-name", "..up"),
        (&long, "", "unsafe-name", &long[1..]),
        ("private/a/b", "private/", "left-out", "privateer/a"),
        ("a/.FTLconfig", "", "ftl-settings", "a/ftlconfig"),
        (".ftlignore.", "", "ftl-settings", ".ftlignore.md"),
        ("api/.env.local", "", "secret-file", "api/.env.example"),
        ("id_ed25519", "", "secret-file", "id_ed25519.pub"),
        ("web/dist/a/b.js", "web/dist/", "ignored", "web/distance.js"),
        ("a.pyc", "", "bytecode", "a.py"),
        ("a/__pycache__/b", "a/__pycache__/", "bytecode", "a/cache/b"),
        (
            ".venv/bin/activate",
            ".venv/",
            "virtual-env",
            "venv/__init__.py",
        ),
        ("env/pyvenv.cfg", "env/", "virtual-env", "env/setup.cfg"),
        (
            "Node_Modules/a/b.js",
            "Node_Modules/",
            "dependency-folder",
            "modules/b.js",
        ),
        (".ruff_cache/a", ".ruff_cache/", "tool-cache", "ruff.toml"),
        (
            "target/CACHEDIR.TAG",
            "target/",
            "tool-cache",
            "target/mod.rs",
        ),
    ];
    for (hostile, listed, rule, twin) in rows {
        let listed = if listed.is_empty() { hostile } else { listed };
        case().add(hostile).gives(&[&format!("{listed} {rule}")]);
        case().add(twin).passes();
    }
}

#[test]
fn a_withheld_folder_is_one_entry_whether_or_not_it_was_read() {
    let unread = || Entry::Unread(Shape::Folder);
    case()
        .put("dist", unread())
        .add("dist/a")
        .add("dist/x/.git/b")
        .gives(&["dist/ ignored"]);
    case()
        .add("venv/pyvenv.cfg")
        .put("venv/bin/python", link("/usr/bin/python"))
        .put("venv/lib/site-packages", unread())
        .gives(&["venv/ virtual-env"]);
}

#[test]
fn tracked_files_are_spared_by_ignore_rules_and_folder_names() {
    case()
        .edit("dist/a.js")
        .edit("a.log")
        .add("dist/b.js")
        .add("dist/new/c.js")
        .gives(&["dist/b.js ignored", "dist/new/ ignored"]);
    case()
        .edit("node_modules/a/b.js")
        .gives(&["node_modules/a/b.js committed-dependency"]);
    case()
        .edit("tests/server.key")
        .delete("a.pyc", file(PNG))
        .passes();
    case()
        .edit(".env")
        .delete(".ftlconfig", file("{}"))
        .gives(&[".env secret-file", ".ftlconfig ftl-settings"]);
}

#[test]
fn only_what_could_be_kept_is_wanted() {
    let project = case()
        .has("dist/a.js", file("a"))
        .policy(r#"{"allow": ["*.png", "web/dist/*.js"]}"#);
    let wants = |at, shape| project.gate().wants(&path(at), shape).unwrap();
    let size = |size| Shape::File { size };
    for folder in ["src", "dist", "web/dist"] {
        assert!(wants(folder, Shape::Folder), "{folder}");
    }
    for folder in ["node_modules", "dist/new", "a/dist", "a/.git", "private"] {
        assert!(!wants(folder, Shape::Folder), "{folder}");
    }
    assert!(wants("dist/a.js", size(limits::MAX_FILE_BYTES)));
    assert!(!wants("dist/a.js", size(limits::MAX_FILE_BYTES + 1)));
    assert!(!wants("dist/b.js", size(1)));
}

#[test]
fn files_that_the_settings_name_are_settings() {
    let mut project = case().policy(r#"{"signers": "./keys/signers"}"#);
    project.context.settings_files.push(path("certs/ca.crt"));
    project
        .clone()
        .edit("keys/signers")
        .put("certs", link("docs"))
        .gives(&["certs ftl-settings", "keys/signers ftl-settings"]);
    project.add("keys/README").add("certs/other.crt").passes();
    case()
        .has(".ftlconfig", link("conf/ftl.json"))
        .edit("conf/ftl.json")
        .gives(&["conf/ftl.json ftl-settings"]);
}

#[test]
fn repositories_in_the_tree_are_withheld() {
    case()
        .add("x/HEAD")
        .add("x/objects/a")
        .add("x/refs/a")
        .add("x/README")
        .gives(&["x/ bare-repository"]);
    case()
        .edit("x/objects/a.py")
        .has("x/refs/a", file("a"))
        .add("x/HEAD")
        .add("x/README")
        .gives(&["x/HEAD bare-repository", "x/objects/a.py bare-repository"]);
    case()
        .add("HEAD")
        .add("commondir")
        .gives(&["HEAD bare-repository", "commondir bare-repository"]);
    case()
        .add("x/head/a")
        .add("x/objects/a")
        .add("x/refs/a")
        .passes();

    let gitlink = |commit: &str| Entry::Gitlink {
        commit: commit.repeat(40),
    };
    case().put("lib", gitlink("a")).gives(&["lib submodule"]);
    case()
        .has("lib", gitlink("a"))
        .add("lib/a/b")
        .add("libs/a")
        .gives(&["lib/ submodule"]);
    case()
        .put("pipe", Entry::Special)
        .gives(&["pipe special-file"]);
}

#[test]
fn a_new_name_may_not_collide() {
    case()
        .edit("README")
        .add("Readme")
        .gives(&["Readme name-collision"]);
    case()
        .edit("src/a")
        .add("SRC/b")
        .gives(&["SRC/ name-collision"]);
    case()
        .edit("caf\u{e9}")
        .add("cafe\u{301}")
        .gives(&["cafe\u{301} name-collision"]);
    case()
        .rename("src/a", "Src/a", "a")
        .rename("readme", "README", "b")
        .passes();
    case().edit("mark.h").edit("MARK.h").passes();
    case()
        .delete("a", file("a"))
        .add("A")
        .skip("a")
        .gives(&["A name-collision", "a skipped"]);
}

#[test]
fn links_stay_in_the_tree() {
    for target in [
        "/etc/passwd",
        "../..",
        "../.GIT/config",
        "l",
        "..\\..\\x",
        "C:x",
        "",
        "x/../../../y",
    ] {
        case()
            .put("a/l", link(target))
            .gives(&["a/l escaping-link"]);
    }
    for target in ["..", "../b", "missing", "./x//y/"] {
        case().put("a/l", link(target)).passes();
    }
    case()
        .has("out", link("/etc"))
        .put("l", link("out/passwd"))
        .gives(&["l escaping-link"]);
    case()
        .put("a/up", link(".."))
        .put("l", link("a/UP/.."))
        .gives(&["l escaping-link"]);
    case()
        .has("old", link("a/up/.."))
        .put("a/up", link(".."))
        .gives(&["a/up escaping-link"]);
    case()
        .has("old", link("/etc"))
        .put("a/up", link(".."))
        .passes();
    case()
        .has("old", link("d/../.."))
        .delete("d", link("x/y"))
        .gives(&["d escaping-link"]);
    // Skipping brings back the link that the new one runs through.
    let mended = case()
        .has("d", link("/etc"))
        .put("d", link("x"))
        .put("l", link("d/y"));
    mended.passes();
    mended.skip("d").gives(&["d skipped", "l escaping-link"]);

    case()
        .put("www/a", link("../.env"))
        .put("b", link("private/b"))
        .gives(&["b secret-link", "www/a secret-link"]);
    case()
        .put(".gitmodules", link("a"))
        .gives(&[".gitmodules unsafe-name"]);
}

#[test]
fn binaries_go_by_content() {
    let late_payload = [&[b'#'; 9000][..], PNG].concat();
    for binary in [
        PNG,
        &late_payload,
        b"\xff\xd8\x01\x02\x03\x91",
        b"\xff\xfe\0\0",
    ] {
        case().put("a.txt", file(binary)).gives(&["a.txt binary"]);
    }
    for text in [
        &b"caf\xe9\r\n"[..],
        &utf16("caf\u{e9}\n"),
        b"",
        b"\x1b[1mbold\x01",
    ] {
        case().put("a.png", file(text)).passes();
    }
    case()
        .rename("a.png", "img/b.png", PNG)
        .delete("c.png", file(b"\0"))
        .passes();
    case()
        .rename("a.png", "img/a.png", PNG)
        .put("copy.png", file(PNG))
        .gives(&["copy.png binary"]);
}

#[test]
fn a_binary_is_admissible_with_the_other_half_of_its_rename() {
    let project = case()
        .delete("a.png", file(PNG))
        .put("img/a.png", file([PNG, b"\nx"].concat()))
        .put("a.pyc", file(b"\0"));
    project.gives(&["a.png rename-half", "a.pyc bytecode", "img/a.png binary"]);
    assert_eq!(paths(project.check().admissible()), ["a.png", "img/a.png"]);
    project
        .allow("img")
        .allow("a.pyc")
        .gives(&["a.pyc bytecode"]);
}

#[test]
fn halves_go_together() {
    let text = "one line\nanother line\na third line\n";
    case()
        .rename("a", "dist/a", text)
        .gives(&["a rename-half", "dist/ ignored"]);
    case()
        .rename("a", "b", text)
        .skip("a")
        .gives(&["a skipped", "b rename-half"]);
    case()
        .rename("a", "b", text)
        .put("dist/a", file(text))
        .gives(&["dist/ ignored"]);
    case()
        .delete("a", file(text))
        .put("a.log", file(format!("{text}more\n")))
        .gives(&["a rename-half", "a.log ignored"]);
    case()
        .delete("a", file(text))
        .add("a.log")
        .gives(&["a.log ignored"]);

    let to_folder = || case().delete("a", file(text));
    to_folder()
        .add("a/b")
        .add("a/c.log")
        .gives(&["a/c.log ignored"]);
    to_folder()
        .add("a/c.log")
        .gives(&["a replacement-half", "a/c.log ignored"]);
    let to_file = || case().delete("a/b", file("b")).delete("a/c", file("c"));
    to_file().add("a").passes();
    to_file().put("a", file(PNG)).gives(&[
        "a binary",
        "a/b replacement-half",
        "a/c replacement-half",
    ]);
    to_file().add("a").skip("a/b").gives(&[
        "a replacement-half",
        "a/b skipped",
        "a/c replacement-half",
    ]);
    case()
        .has("a/b", file("b"))
        .add("a")
        .gives(&["a path-conflict"]);
    case()
        .has("a", link("b"))
        .add("a/c")
        .gives(&["a/c path-conflict"]);
}

#[test]
fn policy_adjusts_all_but_the_fixed_rules() {
    case()
        .policy(r#"{"withhold": ["Vendor/"]}"#)
        .edit("vendor/a")
        .add("vendors")
        .gives(&["vendor/ policy-withhold"]);
    case()
        .policy(r#"{"new_files": "deny", "allow": ["*.md"]}"#)
        .edit("a")
        .add("b")
        .add("docs/c.md")
        .gives(&["b new-file"]);
    case()
        .policy(r#"{"allow": ["*.png", "dist/keep.js", ".envrc"]}"#)
        .add(".envrc")
        .put("a.png", file(PNG))
        .put("node_modules/a.png", file(PNG))
        .add("dist/keep.js")
        .add("dist/other.js")
        .gives(&["dist/other.js ignored", "node_modules/ dependency-folder"]);
    case()
        .policy(r#"{"allow": ["**"]}"#)
        .add("dist/.git/a")
        .add("private")
        .put("l", link("/"))
        .gives(&["dist/.git/ git-dir", "l escaping-link", "private left-out"]);
}

#[test]
fn past_a_limit_the_rest_is_kept() {
    let unread = |size| Entry::Unread(Shape::File { size });
    case()
        .put("big", unread(u64::MAX))
        .put("late", unread(1))
        .add("small")
        .gives(&["big file-too-large", "late patch-too-large"]);

    let folders = "d/".repeat(limits::MAX_DEPTH);
    case().add(&format!("{}a", &folders[2..])).passes();
    case()
        .add(&format!("{}a", folders.repeat(100)))
        .gives(&[&format!("{folders} path-too-deep")]);

    let content = Bytes::from(vec![0; limits::MAX_FILE_BYTES as usize]);
    let largest = Entry::File {
        content,
        executable: false,
    };
    let bulk = (0..8).fold(case().add("work"), |bulk, n| {
        bulk.put(&n.to_string(), largest.clone())
    });
    let changes: Vec<_> = bulk
        .edits
        .iter()
        .cloned()
        .map(|(path, new)| Change {
            path,
            old: None,
            new,
        })
        .collect();
    let withheld = ChangeFilter::new(&bulk.gate(), &changes, &bulk.answers)
        .unwrap()
        .withheld();
    assert_eq!(
        withheld,
        [Withheld {
            path: "7".into(),
            rule: RuleId::PATCH_TOO_LARGE
        }]
    );
}

#[test]
fn files_past_the_count_are_withheld() {
    let add = |n| Change {
        path: path(&format!("{n:06}")),
        old: None,
        new: Some(file("")),
    };
    let project = case();
    let changes = Vec::from_iter((0..=limits::MAX_FILES).map(add));
    let withheld = ChangeFilter::new(&project.gate(), &changes, &project.answers)
        .unwrap()
        .withheld();
    assert_eq!(
        withheld,
        [Withheld {
            path: "100000".into(),
            rule: RuleId::PATCH_TOO_LARGE
        }]
    );
}

#[test]
fn an_unreadable_base_is_a_refusal() {
    struct Broken;
    impl BaseTree for Broken {
        fn list(&self, _: &RepoPath) -> io::Result<Vec<(BString, Node)>> {
            Ok(Vec::new())
        }
        fn node(&self, _: &RepoPath) -> io::Result<Option<Node>> {
            Ok(None)
        }
        fn read(&self, _: &RepoPath) -> io::Result<Option<Entry>> {
            Ok(None)
        }
        fn is_ignored(&self, _: &RepoPath, _: bool) -> io::Result<bool> {
            Err(io::Error::other("unreadable"))
        }
        fn is_left_out(&self, _: &RepoPath, _: bool) -> io::Result<bool> {
            Ok(false)
        }
        fn has_left_out_below(&self, _: &RepoPath) -> bool {
            false
        }
        fn links(&self) -> io::Result<Vec<RepoPath>> {
            Ok(Vec::new())
        }
        fn unignored_by(&self, _: &[&Change]) -> io::Result<Vec<Unignored>> {
            Ok(Vec::new())
        }
    }
    let (context, answers) = Default::default();
    let gate = Gate::new(&Broken, &context).unwrap();
    let add = |content| Change {
        path: path("a"),
        old: None,
        new: Some(file(content)),
    };
    assert!(matches!(
        gate.check(vec![add("a")], &answers),
        Err(GateError::Base(_))
    ));
    assert!(matches!(
        gate.check(vec![add("a"), add("b")], &answers),
        Err(GateError::Contradictory(_))
    ));
}
