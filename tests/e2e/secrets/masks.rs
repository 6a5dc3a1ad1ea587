//! A secret in a text file is masked on the way in, and real again in the user's files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{KEY, all_objects, with_key};
use crate::support::{World, rows, withheld};

const FILE: &str = "compose.yml";
const EDIT_NEIGHBOURS: &str = "sed -i 's/shop:1/shop:2/; s/8000/9000/' compose.yml";

fn compose(version: u32, secret: &str, port: u32) -> String {
    format!("image: shop:{version}\napi_key: {secret}\nport: {port}\n")
}

fn with_untracked_file() -> World {
    let world = World::new();
    world.write(FILE, compose(1, KEY, 8000));
    world
}

fn with_committed_file() -> World {
    with_key(&[(FILE, &compose(1, KEY, 8000))])
}

#[test]
fn the_agent_edits_the_neighbouring_lines_and_the_real_value_survives_apply_and_undo() {
    for world in [with_untracked_file(), with_committed_file()] {
        let script = format!("cat compose.yml; {EDIT_NEIGHBOURS}");
        let ran = world.ftl(&["run", "--name", "t", "--", "sh", "-ec", &script]);
        let ran = ran
            .success()
            .says("compose.yml enters the sandbox with a mask")
            .says("on line 2");
        assert!(ran.stdout.contains("api_key: ftl_shadow_masked_") && !ran.stdout.contains(KEY));
        assert_eq!(world.show("t")["findings"], json!([]));
        assert!(!world.ftl(&["diff", "t"]).success().stdout.contains(KEY));

        world.approve_and_apply("t");
        assert_eq!(world.read(FILE), compose(2, KEY, 9000));
        world.ftl(&["apply", "t"]).success();
        world.ftl(&["undo"]).success();
        assert_eq!(world.read(FILE), compose(1, KEY, 8000));
    }
}

#[test]
fn an_uncommitted_secret_reaches_no_git_object_and_no_plain_file_of_ftls() {
    let world = with_untracked_file();
    world.task("t", EDIT_NEIGHBOURS);
    world.approve_and_apply("t");
    let on_branch = world.git(&["show", "ftl/t:compose.yml"]);
    assert!(on_branch.starts_with("image: shop:2\napi_key: REDACTED_"));
    world.ftl(&["check", "main..ftl/t"]).success();
    assert!(!all_objects(&world).contains(KEY));
    assert_eq!(world.shell(&format!("grep -rl {KEY} ~/.ftl || true")), "");
}

#[test]
fn a_committed_secret_stays_as_it_is_on_the_branch_and_in_a_commit() {
    let world = with_committed_file();
    world.task("t", EDIT_NEIGHBOURS);
    world.ftl(&["approve", "t"]).success();
    assert_eq!(
        world.git(&["show", "ftl/t:compose.yml"]),
        compose(2, KEY, 9000)
    );
    assert_eq!(
        world.git(&["rev-parse", "ftl/t^"]),
        world.git(&["rev-parse", "main"])
    );
    world.commit(&[("other.txt", "moved on\n")]);
    world.ftl(&["apply", "t", "--commit"]).success();
    assert_eq!(
        world.git(&["show", "HEAD:compose.yml"]),
        compose(2, KEY, 9000)
    );
    assert_eq!(world.git(&["status", "--porcelain"]), "");
}

#[test]
fn a_teammates_branch_merges_beside_a_mask() {
    let world = with_committed_file();
    world.git(&["switch", "--quiet", "--create", "ftl/theirs"]);
    world.commit(&[(FILE, &compose(2, KEY, 9000))]);
    world.git(&["switch", "--quiet", "main"]);
    world.ftl(&["diff", "ftl/theirs"]).success();
    world.approve_and_apply("theirs");
    assert_eq!(world.read(FILE), compose(2, KEY, 9000));
}

#[test]
fn a_secret_that_the_user_replaces_meanwhile_keeps_its_new_value() {
    let world = with_untracked_file();
    world.write(FILE, compose(1, KEY, 8000) + "a: 1\nb: 2\n");
    world.task("t", "echo 'c: 3' >> compose.yml");
    let newer: String = KEY.chars().rev().collect();
    world.write(FILE, compose(1, &newer, 8000) + "a: 1\nb: 2\n");
    world.approve_and_apply("t");
    assert_eq!(
        world.read(FILE),
        compose(1, &newer, 8000) + "a: 1\nb: 2\nc: 3\n"
    );
}

#[test]
fn a_mask_that_is_copied_elsewhere_is_blocked() {
    for script in [
        "grep api_key compose.yml > public.txt",
        "line=$(grep api_key compose.yml); echo \"$line\" >> compose.yml",
    ] {
        let world = with_untracked_file();
        let task = world.task("t", script);
        assert!(
            rows(&task["findings"], &["level"]).contains(&"block".into()),
            "{script}"
        );
        world.ftl(&["approve", "t"]).exits(1);
    }
}

#[test]
fn a_mask_that_is_committed_as_text_is_never_filled_in() {
    let world = with_untracked_file();
    let mask = world.inside("grep -o 'ftl_shadow_[a-z0-9_]*' compose.yml");
    world.write("page.txt", format!("{mask}one\n"));
    world.shell("git add page.txt; git commit --quiet --message=page");
    world.task("t", "echo two >> page.txt");
    world.approve_and_apply("t");
    assert_eq!(world.read("page.txt"), format!("{mask}one\ntwo\n"));
}

#[test]
fn a_restore_brings_back_a_file_with_its_secret_or_spares_it() {
    let world = with_untracked_file();
    world.task("t", "echo x > x");
    world.shell("rm compose.yml");
    world.ftl(&["snapshots", "restore", "t", "--yes"]).success();
    assert_eq!(world.read(FILE), compose(1, KEY, 8000));

    world.shell("rm -r compose.yml ~/.ftl/projects/*/masks");
    world
        .ftl(&["snapshots", "restore", "t", "--yes"])
        .success()
        .says(FILE);
    assert!(!world.path(FILE).exists());
}

#[test]
fn an_encoded_copy_is_masked_and_comes_back_byte_for_byte() {
    let world = with_key(&[]);
    let encoded = STANDARD.encode(format!("user:{KEY}"));
    let text = format!("kind: Secret\r\nlogin: {encoded}\r\n");
    world.write("secret.yaml", &text);
    assert!(!world.inside("cat secret.yaml").contains(&encoded[10..30]));
    world.task("t", "sed -i s/Secret/Other/ secret.yaml");
    world.approve_and_apply("t");
    assert_eq!(world.read("secret.yaml"), text.replace("Secret", "Other"));
}

#[test]
fn the_notice_names_the_command_that_settles_a_wrong_guess() {
    let world = with_untracked_file();
    let ran = world.ftl(&["run", "--", "true"]).success();
    let command = ran
        .stderr
        .split('`')
        .find(|part| part.starts_with("ftl config set"));
    world.shell(command.unwrap());
    assert_eq!(world.inside("cat compose.yml"), compose(1, KEY, 8000));
}

#[test]
fn moving_a_mask_or_changing_its_line_is_held() {
    for (script, real_value_in) in [
        ("mv compose.yml public.html", Some("public.html")),
        ("sed -i 's/api_key:/other_key:/' compose.yml", Some(FILE)),
        ("sed -i /api_key/d compose.yml", None),
    ] {
        let world = with_untracked_file();
        world.task("t", script);
        world.ftl(&["approve", "t"]).exits(1).says("masked-secret");
        world
            .ftl(&[
                "approve",
                "t",
                "--allow",
                FILE,
                "--allow",
                real_value_in.unwrap_or(FILE),
            ])
            .success();
        world.ftl(&["apply", "t"]).success();
        let holders = world.shell(&format!("grep -l {KEY} * || true"));
        assert_eq!(holders.trim(), real_value_in.unwrap_or_default());
        world.ftl(&["undo"]).success();
        assert_eq!(world.read(FILE), compose(1, KEY, 8000));
    }
}

#[test]
fn a_link_to_a_masked_files_folder_is_withheld() {
    let world = World::new();
    world.write("conf/compose.yml", compose(1, KEY, 8000));
    let task = world.task("t", "ln -s conf public");
    assert_eq!(withheld(&task), ["public secret-link"]);
}

#[test]
fn a_value_that_the_lint_finds_in_one_file_is_masked_in_the_others_and_in_records() {
    for source in [FILE, ".env.yaml"] {
        let world = World::with(&[(".gitignore", ".env.yaml\n")]);
        world.write(source, compose(1, KEY, 8000));
        world.write("notes.md", format!("log in with {KEY}\n"));
        assert!(world.inside("cat notes.md").contains("ftl_shadow_masked_"));
        world.task("t", &format!("touch x # {KEY}"));
        assert!(!all_objects(&world).contains(KEY) && !world.log(&[]).to_string().contains(KEY));
    }
}

#[test]
fn the_real_value_survives_whatever_changes_while_the_task_waits() {
    for meanwhile in [
        "git add compose.yml; git commit --quiet --message=mine",
        "ftl config set secrets.api_key.secret false",
        "ftl approve t
        git worktree add --quiet ../side ftl/t
        cd ../side
        touch more
        git add more
        git commit --quiet --message=more
        git switch --quiet --detach",
    ] {
        let world = with_untracked_file();
        world.task("t", EDIT_NEIGHBOURS);
        world.shell(meanwhile);
        world.approve_and_apply("t");
        assert_eq!(world.read(FILE), compose(2, KEY, 9000), "{meanwhile}");
    }
}

#[test]
fn a_credential_that_the_user_allowed_can_be_undone_and_committed() {
    let world = World::new();
    world.task(
        "t",
        &format!(
            "printf 'api_key: %s%s\\n' {} {} > new.yml",
            &KEY[..7],
            &KEY[7..]
        ),
    );
    world.ftl(&["approve", "t", "--allow", "new.yml"]).success();
    world.ftl(&["apply", "t"]).success();
    world.ftl(&["undo"]).success();
    assert!(!world.path("new.yml").exists());
    world.ftl(&["apply", "t", "--commit"]).success();
    assert_eq!(
        world.git(&["show", "HEAD:new.yml"]),
        format!("api_key: {KEY}\n")
    );
    assert_eq!(world.git(&["status", "--porcelain"]), "");
}

#[test]
fn undo_brings_back_a_mask_that_is_only_text_as_it_was() {
    let world = with_untracked_file();
    let page = world.inside("grep -o 'ftl_shadow_[a-z0-9_]*' compose.yml");
    world.write("page.txt", &page);
    world.task("t", "rm page.txt");
    world
        .ftl(&["approve", "t", "--allow", "page.txt"])
        .success();
    world.ftl(&["apply", "t"]).success();
    world.ftl(&["undo"]).success();
    assert_eq!(world.read("page.txt"), page);
}

#[test]
fn a_providers_key_is_found_inside_base64() {
    let world = World::new();
    let encoded = STANDARD.encode(format!("sk_live_{KEY}"));
    world.write("cluster.yml", format!("data:\n  stripe: {encoded}\n"));
    assert!(
        world
            .inside("cat cluster.yml")
            .contains("stripe: ftl_shadow_masked_")
    );
}

#[test]
fn the_redacted_form_of_a_mask_is_never_filled_in() {
    let world = with_untracked_file();
    world.task(
        "t",
        "echo url: x.test/REDACTED_$(sed -n 's/.*masked_//p' compose.yml) >> compose.yml",
    );
    world.approve_and_apply("t");
    let text = world.read(FILE);
    assert!(text.starts_with(&compose(1, KEY, 8000)) && text.contains("x.test/REDACTED_"));
}

#[test]
fn a_branch_that_was_added_to_never_redacts_the_users_own_value() {
    let approve_and_add = |world: &World, change: &str| {
        world.task("t", "mv compose.yml new.yml");
        world
            .ftl(&["approve", "t", "--allow", FILE, "--allow", "new.yml"])
            .success()
            .says("REDACTED");
        world.shell(&format!(
            "git worktree add --quiet ../side ftl/t; cd ../side; {change}; git add .; \
            git commit --quiet --message=more; git switch --quiet --detach"
        ));
        world.ftl(&["approve", "t"]).success();
        world.ftl(&["apply", "t"])
    };
    let world = with_untracked_file();
    approve_and_add(&world, "touch more").success();
    assert_eq!(world.read("new.yml"), compose(1, KEY, 8000));

    let world = with_untracked_file();
    approve_and_add(&world, "sed -i s/api_key/other/ new.yml")
        .exits(1)
        .says("REDACTED");
    assert_eq!(world.read(FILE), compose(1, KEY, 8000));
}

#[test]
fn undo_refuses_to_write_a_mask_whose_value_is_gone() {
    let world = with_untracked_file();
    world.task("t", "rm compose.yml");
    world.ftl(&["approve", "t", "--allow", FILE]).success();
    world.ftl(&["apply", "t"]).success();
    world.shell("rm -r ~/.ftl/projects/*/masks");
    world
        .ftl(&["undo"])
        .exits(1)
        .says("no longer has the secrets");
    assert!(!world.path(FILE).exists());
}

#[test]
fn a_private_key_in_wrapped_base64_is_masked_whole() {
    let world = World::new();
    let begin = concat!("-----BEGIN OPENSSH PRIVATE", " KEY-----");
    world.write(
        "../key",
        format!("{begin}\n{}", format!("{KEY}{KEY}\n").repeat(5)),
    );
    world.shell("{ echo 'blob: |'; base64 ../key | sed 's/^/  /'; echo 'next: 1'; } > key.yml");
    assert_eq!(world.inside("cat key.yml").lines().count(), 3);
}

/// The agent adds the redacted form of the key's line, and the user renews the branch.
fn copy_a_redacted_line(world: &World) {
    world.task(
        "t",
        "line=$(sed -n s/ftl_shadow_masked/REDACTED/p compose.yml)
        sed -i 's/^api/ api/' compose.yml
        echo \"$line\" >> compose.yml",
    );
    world.shell(
        "ftl approve t
        git worktree add --quiet ../side ftl/t
        cd ../side
        touch more
        git add more
        git commit --quiet --message=more
        git switch --quiet --detach",
    );
    world.ftl(&["approve", "t"]).success();
}

#[test]
fn a_copy_of_a_redacted_line_does_not_get_the_real_value() {
    let world = with_untracked_file();
    copy_a_redacted_line(&world);
    world.ftl(&["apply", "t"]).exits(1);
    assert_eq!(world.read(FILE), compose(1, KEY, 8000));

    let world = with_committed_file();
    copy_a_redacted_line(&world);
    world.ftl(&["apply", "t"]).success();
    let applied = world.read(FILE);
    assert_eq!(applied.matches(KEY).count(), 1, "{applied}");
    assert!(applied.contains("\napi_key: REDACTED_"), "{applied}");
}

#[test]
fn wrapped_base64_is_read_up_to_a_closing_quote_or_tag() {
    let world = World::new();
    let mut names = Vec::new();
    for padding in 0..3 {
        let filler = "#".repeat(40 + padding);
        let encoded = STANDARD.encode(format!("{filler}\nstripe=sk_live_{KEY}\n"));
        let (first, last) = encoded.split_at(76);
        for (kind, open, close) in [
            ("html", "<x a=\"", "\"/>"),
            ("py", "x = \"\"\"", "\"\"\""),
            ("xml", "<x>", "</x>"),
        ] {
            let name = format!("blob{padding}.{kind}");
            world.write(&name, format!("{open}\n{first}\n{last}{close}\n"));
            names.push(name);
        }
    }
    let masked = world.inside("grep -l ftl_shadow_masked_ blob*");
    assert_eq!(Vec::from_iter(masked.lines()), names);
}

#[test]
fn the_line_after_base64_does_not_hide_a_key_in_it() {
    let world = World::new();
    let encoded = STANDARD.encode(format!("{{\"stripe\": \"sk_live_{KEY}\"}}  "));
    assert!(!encoded.ends_with('='));
    for next in ["PORT=3000", "KEY=\"abc\"", "KEY=$OTHER", "KEY=./a"] {
        world.write("app.ini", format!("CONFIG={encoded}\n{next}\n"));
        let seen = world.inside("cat app.ini");
        assert!(seen.starts_with("CONFIG=ftl_shadow_masked_"), "{seen}");
        assert!(seen.ends_with(&format!("\n{next}\n")), "{seen}");
    }
}
