//! Files that stay out whole, because they cannot be masked.

use super::{KEY, with_key};
use crate::support::{World, rows, withheld};

fn left_out(world: &World, name: &str) -> Vec<String> {
    rows(&world.task(name, "echo x > new.txt")["left_out"], &["path"])
}

#[test]
fn keys_are_known_by_their_content_whatever_their_name() {
    let world = with_key(&[]);
    let begin = concat!("-----BEGIN OPENSSH PRIVATE", " KEY-----");
    world.write("deploy", format!("{begin}\n{KEY}{KEY}\n"));
    let utf16 = format!("\u{feff}$k = '{KEY}'");
    world.write(
        "setup.ps1",
        Vec::from_iter(utf16.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    world.write("data.bin", format!("\0\0{KEY}"));
    assert_eq!(left_out(&world, "t"), ["data.bin", "deploy", "setup.ps1"]);
}

#[test]
fn a_file_that_git_crypt_decrypts_has_a_stand_in_that_never_comes_back() {
    let world = World::new();
    world.shell("git-crypt init");
    let secret = "the launch is on Quintiday\n";
    world.commit(&[
        (".gitattributes", "private/** filter=git-crypt\n"),
        ("private/plan.txt", secret),
    ]);
    for (name, content) in [
        ("committed", secret),
        ("edited", "it is on Quintiday still\n"),
    ] {
        world.write("private/plan.txt", content);
        assert!(
            world
                .inside("cat private/plan.txt")
                .starts_with("# FTL keeps")
        );
        let task = world.task(name, &format!("echo x >> private/plan.txt; touch {name}"));
        assert_eq!(rows(&task["left_out"], &["path"]), ["private/plan.txt"]);
        assert_eq!(withheld(&task).len(), 1);
        world.approve_and_apply(name);
        assert_eq!(world.paths_changed(&format!("main..ftl/{name}")), [name]);
        assert_eq!(world.read("private/plan.txt"), content);
    }
    assert_eq!(world.shell("grep -rl Quintiday ~/.ftl || true"), "");
}

#[test]
fn an_unreadable_file_stops_nothing() {
    let mut world = with_key(&[]);
    world.write("notes.txt", "private\n");
    world.drop_root();
    world.shell("chmod 0 notes.txt .env");
    let ran = world.ftl(&["run", "--", "true"]).success();
    ran.says("notes.txt").says(".env stays out");
}

#[test]
fn encrypted_files_are_added_undone_and_taken_from_a_branch() {
    let world = World::new();
    world.shell("git-crypt init");
    world.commit(&[
        (".gitattributes", "private/** filter=git-crypt\n"),
        ("private/old.txt", "one\n"),
    ]);
    world.task("t", "echo new > private/new.txt");
    world.approve_and_apply("t");
    assert_eq!(world.read("private/new.txt"), "new\n");
    world.ftl(&["undo"]).success();
    assert!(!world.path("private/new.txt").exists());

    world.git(&["switch", "--quiet", "--create", "ftl/theirs"]);
    world.commit(&[("private/old.txt", "two\n")]);
    world.git(&["switch", "--quiet", "main"]);
    world.ftl(&["diff", "ftl/theirs"]).success();
    world.approve_and_apply("theirs");
    assert_eq!(world.read("private/old.txt"), "two\n");
}
