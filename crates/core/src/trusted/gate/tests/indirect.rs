//! Holds that come through links, manifests, callers and attributes.

use super::*;

fn script(content: &str) -> Entry {
    Entry::File {
        content: Bytes::copy_from_slice(content.as_bytes()),
        executable: true,
    }
}

impl Case {
    fn change(self, at: &str, old: &str, new: &str) -> Self {
        self.has(at, file(old)).put(at, file(new))
    }

    /// Returns each hold as `path rule`.
    fn holds(&self) -> Vec<String> {
        let patch = self.check();
        let holds = patch
            .findings()
            .iter()
            .filter(|found| found.level == Level::Hold);
        holds
            .map(|hold| format!("{} {}", hold.path.as_ref().unwrap(), hold.rule))
            .collect()
    }
}

#[test]
fn a_file_is_held_under_any_name_that_links_give_it() {
    let rows = [
        (".husky/pre-commit", "../conf/a", "conf/a", "hook-manager"),
        ("web/.envrc", "../conf/a", "conf/a", "shell-startup"),
        (
            "a/b/CLAUDE.md",
            "../../conf/a",
            "conf/a",
            "agent-instructions",
        ),
        ("web/.vscode", "../conf", "conf/tasks.json", "editor-config"),
        (".github", "conf", "conf/workflows/a.yml", "ci-config"),
        (
            ".claude/skills",
            "../conf",
            "conf/deep/a.md",
            "agent-config",
        ),
    ];
    for (name, target, edited, rule) in rows {
        let project = case().has(name, link(target)).edit(edited).edit("other/a");
        assert_eq!(project.holds(), [format!("{edited} {rule}")]);
    }
    case()
        .has(".github", link("conf"))
        .edit("conf/notes.md")
        .passes();
    case()
        .has("node_modules/mine", link("../lib"))
        .edit("lib/a.js")
        .passes();
}

#[test]
fn chains_of_links_are_followed_and_loops_end() {
    let project = case()
        .has(".husky", link("hooks"))
        .has("hooks/pre-push", link("../bin/current"))
        .has("hooks/again", link("."))
        .has("bin/current", link("v1"));
    project
        .clone()
        .edit("bin/v1")
        .gives(&["bin/v1 hook-manager"]);
    project.clone().edit("bin/v2").passes();
    project
        .put("bin/current", link("v2"))
        .gives(&["bin/current hook-manager"]);

    let new = case().put(".envrc", link("a")).add("a");
    new.gives(&[".envrc shell-startup", "a shell-startup"]);
}

#[test]
fn a_linked_manifest_is_read_and_linked_settings_are_withheld() {
    let project = case().has("web/package.json", link("../a.json"));
    let hostile = project
        .clone()
        .change("a.json", "{}", r#"{"scripts": {"prepare": "x"}}"#);
    hostile.gives(&["a.json:1 install-script"]);
    project.change("a.json", "{}", r#"{"name": "x"}"#).passes();

    let settings = case().has("web/.ftlconfig", link("../a.json"));
    settings.edit("a.json").gives(&["a.json ftl-settings"]);
}

#[test]
fn a_link_to_what_the_sandbox_never_saw_is_withheld() {
    for target in [
        "a.log",
        "dist",
        "dist/a.js",
        "dist/x/../../a",
        "has-private",
        ".npmrc",
    ] {
        case().put("l", link(target)).gives(&["l secret-link"]);
    }
    case()
        .has("dist/kept", file("a"))
        .put("l", link("dist/kept"))
        .passes();
    let redirected = case()
        .has("old", link("d/dist"))
        .has("dist/kept", file("a"));
    let redirected = redirected.has("d", link(".")).put("d", link("src"));
    redirected.gives(&["d secret-link"]);
}

#[test]
fn nested_instructions_are_held_and_a_manuals_page_is_not() {
    for held in [
        "pkg/CLAUDE.md",
        "pkg/agents.md",
        "docs/AGENTS.md",
        ".github/skills/a/SKILL.md",
    ] {
        assert_eq!(
            case().add(held).holds(),
            [format!("{held} agent-instructions")]
        );
    }
    case().add("docs/guide/gemini.md").passes();
    let importing = case().has("CLAUDE.md", file("See @README.md and @docs/style.md."));
    let importing = importing.edit("README.md").edit("docs/style.md");
    importing.gives(&["docs/style.md agent-instructions"]);
}

#[test]
fn a_manifest_is_held_for_a_new_source_and_not_for_an_upgrade() {
    // The file, its text with `@@` for a value, and that value: before, upgraded and hostile.
    let rows = [
        (
            "package.json",
            r#"{"dependencies": {"@a/b": "@@"}}"#,
            ["^1", "~2.0", "https://x.test/a.tgz"],
        ),
        (
            "package.json",
            r#"{"devDependencies": {"a": "@@"}}"#,
            ["me/a#v1", "me/a#v2", "you/a#v1"],
        ),
        (
            "package.json",
            r#"{"overrides": {"a": {"b": "@@"}}}"#,
            ["npm:b@1", "npm:b@2", "npm:c@1"],
        ),
        (
            "web/package.json",
            r#"{"dependencies": {"a": "@@"}}"#,
            ["workspace:*", "file:../a", "file:../../a"],
        ),
        (
            "package-lock.json",
            r#"{"packages": {"node_modules/a": {"resolved": "https:@@"}}}"#,
            ["//r.test/a-1", "//r.test/a-2", "\\/\\/x.test/a-1"],
        ),
        (
            "yarn.lock",
            "a@1:\n  resolved \"https://@@\"",
            ["r.test/a-1", "r.test/a-2", "x.test/a-1"],
        ),
        (
            "pnpm-workspace.yaml",
            "catalog:\n  a: '@@'",
            ["1", "2", "github:you/a"],
        ),
        (
            "Cargo.toml",
            "[dependencies]\na = @@",
            ["'1'", "{ path = 'a' }", "{ git = 'https://x.test/a' }"],
        ),
        (
            "Cargo.toml",
            "[patch.x.a]\ngit = @@",
            ["'a'\nrev = '1'", "'a'\nrev = '2'", "'b'"],
        ),
        (
            "pyproject.toml",
            "[project]\ndependencies = ['a@@']",
            ["", ">=2", " @ git+https://x.test/a"],
        ),
        (
            "pyproject.toml",
            "[@@]\nurl = 'https://x.test'",
            ["a", "project.urls", "[tool.uv.index]"],
        ),
        (
            "requirements-dev.txt",
            "a\n@@",
            [
                "b",
                "c==2  # https://x.test",
                "--extra-index-url https://x.test",
            ],
        ),
        (
            "requirements.txt",
            "-e git+https://@@",
            ["x.test/a@1", "x.test/a@2", "x.test/b@1"],
        ),
        (
            "go.mod",
            "replace a.test/a => @@",
            ["./a", "./lib/a", "x.test/a v1.0.0"],
        ),
        (
            "Gemfile",
            "source 'https://r.test'\ngem 'a', @@",
            ["'1'", "'2'", "github: 'you/a'"],
        ),
        (
            "composer.json",
            r#"{"@@": [{"url": "https://x.test"}]}"#,
            ["a", "funding", "repositories"],
        ),
        (
            "pom.xml",
            "<@@><url>https://x.test</url>",
            ["a", "scm", "repository"],
        ),
        (
            "build.gradle",
            "repositories { @@ }",
            ["", "mavenCentral()", "maven { url 'https://x.test' }"],
        ),
    ];
    for (at, text, values) in rows {
        let [old, upgraded, hostile] = values.map(|value| text.replace("@@", value));
        case().change(at, &old, &upgraded).passes();
        let holds = case().change(at, &old, &hostile).holds();
        assert_eq!(holds, [format!("{at} package-source")], "{hostile}");
    }
    let first_lock = file("a@1:\n  resolved \"https://r.test/a\"");
    case().put("yarn.lock", first_lock).passes();
}

#[test]
fn mending_a_lock_file_does_not_count_as_adding_a_first_one() {
    let lock = r#"{"packages": {"a": {"resolved": "https:\/\/other.test\/a"}}}"#;
    let mended = case().change("package-lock.json", &format!("{lock},"), lock);
    assert_eq!(mended.holds(), ["package-lock.json package-source"]);
    case().change("package-lock.json", "", lock).passes();
    case().put("package-lock.json", file(lock)).passes();
}

#[test]
fn a_manifest_is_held_with_the_script_that_it_newly_names() {
    let rows = [
        ("Cargo.toml", "[package]\nbuild = './tools/a'"),
        (
            "pyproject.toml",
            "[tool.hatch.build.hooks.custom]\npath = 'tools/a'",
        ),
        (
            "package.json",
            r#"{"scripts": {"postinstall": "node tools/a"}}"#,
        ),
        ("a.gemspec", "spec.extensions = ['tools/a']"),
    ];
    for (manifest, text) in rows {
        let at = format!("web/{manifest}");
        let project = case()
            .put(&at, file(text))
            .add("web/tools/a")
            .add("tools/a");
        assert_eq!(
            project.holds(),
            [
                format!("{at} install-script"),
                "web/tools/a install-script".into()
            ]
        );
    }
    let rows = [
        ("Cargo.toml", "lib.proc-macro = true", "install-script"),
        (
            "pyproject.toml",
            "[build-system]\nbackend-path = ['.']",
            "install-script",
        ),
        (
            "pyproject.toml",
            "[build-system]\nbackend-path = ['.'] oops",
            "install-script",
        ),
        (
            "rust-toolchain.toml",
            "[toolchain]\npath = '/a'",
            "package-manager-config",
        ),
        (
            "pnpm-workspace.yaml",
            "pnpmfile: a.js",
            "package-manager-config",
        ),
    ];
    for (at, text, rule) in rows {
        assert_eq!(
            case().change(at, "", text).holds(),
            [format!("{at} {rule}")]
        );
    }
    case()
        .change("rust-toolchain.toml", "", "toolchain.channel = '1.95'")
        .passes();
}

#[test]
fn a_build_script_is_held_when_it_first_meets_its_manifest() {
    let beside = case()
        .has("a/Cargo.toml", file(""))
        .add("a/build.rs")
        .add("a/src/build.rs");
    assert_eq!(beside.holds(), ["a/build.rs new-build-script"]);
    let later = case().has("a/build.rs", file("")).add("a/Cargo.toml");
    assert_eq!(later.holds(), ["a/Cargo.toml new-build-script"]);
}

#[test]
fn a_script_that_a_hook_calls_is_held_and_a_file_that_it_checks_is_not() {
    let rows = [
        (
            ".husky/pre-commit",
            "# bash src/a.py\nsh -e ./bin/a.sh src/a.py",
        ),
        (".envrc", "source \"$PWD/bin/a.sh\"; watch_file src/a.py"),
        (
            ".pre-commit-config.yaml",
            "entry: bin/a.sh\nexclude: src/a.py",
        ),
        (
            ".claude/settings.json",
            r#"{"command": "\"$CLAUDE_PROJECT_DIR\"/bin/a.sh"}"#,
        ),
        (
            ".mcp.json",
            r#"{"mcpServers":{"a":{"command":"bin/a.sh"}}}"#,
        ),
        (
            ".mcp.json",
            "{\"args\": [\n\"-u\",\n\"bin/b.py\",\n\"src/a.py\"\n],\n\"command\": \"python3\"}",
        ),
        (
            ".vscode/tasks.json",
            "// A comment\n{\"tasks\": [{\"command\":\"bash ${workspaceFolder}/bin/a.sh\"}]}",
        ),
        ("mise.toml", "[env]\n_.source = \"bin/a.sh\""),
        ("mise.toml", "[hooks]\nenter=\"python3 bin/b.py\""),
        (
            ".codex/config.toml",
            "command = \"python3\"\nargs = [\"bin/b.py\"]",
        ),
        ("lefthook.yaml", "run: bin/a.sh src/a.py"),
        (".pre-commit-config.yml", "entry: bin/a.sh"),
        (
            ".devcontainer/devcontainer.json",
            r#"{"initializeCommand": ["bash", "bin/a.sh"]}"#,
        ),
    ];
    for (caller, text) in rows {
        let project = case()
            .has(caller, file(text))
            .has(
                "bin/a.sh",
                script(". \"$(dirname \"$0\")\"/x; python3 bin/b.py"),
            )
            .edit("bin/b.py")
            .edit("src/a.py");
        assert_eq!(project.holds(), ["bin/b.py called-script"], "{caller}");
    }
    let manifest = r#"{"scripts": {"prepare": "node a.js src/b.js", "start": "node src/b.js"}}"#;
    let project = case()
        .has("package.json", file(manifest))
        .edit("a.js")
        .edit("src/b.js");
    project.gives(&["a.js install-script"]);
}

#[test]
fn attributes_that_convert_content_are_held_coming_and_going() {
    let attributes = |old, new| case().change(".gitattributes", old, new);
    for line in [
        "*.sh working-tree-encoding=UTF-7",
        "*.c ident",
        "a export-subst",
        "a -filter",
    ] {
        attributes("", line).gives(&[".gitattributes:1 git-conversion"]);
        attributes(line, "").gives(&[".gitattributes git-conversion"]);
    }
    attributes("keys/* filter=crypt", "").gives(&[".gitattributes git-conversion"]);
    attributes(
        "*.c ident",
        "\u{feff}# ident\r\n*.c  text ident\r\nident eol=lf\r\n",
    )
    .passes();

    let by_macro = case().has(".gitattributes", file("[attr]b a\n[attr]a ident"));
    let by_macro = by_macro.put("src/.gitattributes", file("*.c b"));
    by_macro.gives(&["src/.gitattributes:1 git-conversion"]);

    case()
        .put("a.py", file("# coding: utf-7"))
        .gives(&["a.py:1 source-encoding"]);
    case()
        .put("a.py", file("# coding: utf-8\nb.decode('utf-7')"))
        .passes();
}
