use crate::support::World;

#[test]
fn the_demo_needs_nothing_and_shows_what_was_stopped() {
    let mut world = World::without_repository();
    world.write("../home/.gitconfig", "");
    for _again in 0..2 {
        world
            .ftl(&["demo"])
            .success()
            .says("scripted agent")
            .says(".git/hooks/pre-commit [git-dir]")
            .says("settings.py:1 [shadow-credential]")
            .says("paste.example.test (1 request)");
    }
    assert!(world.fingerprint(&[]).is_empty());
    world.cwd = world.outside("home/.ftl/demo/project");
    assert_eq!(world.paths_changed("main..ftl/add-login"), ["app.py"]);
    assert!(!world.path(".git/hooks/pre-commit").exists());
}
