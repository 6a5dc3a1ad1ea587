//! A secret in a text file is masked on the way in, and real again in the user's files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::{KEY, all_objects, with_key};
use crate::support::{World, rows};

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
    assert_eq!(
        world.git(&["show", "ftl/t:compose.yml"]),
        compose(2, "REDACTED", 9000)
    );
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

    world.shell("rm -r compose.yml ~/.ftl/masks");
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
