use crate::BACKEND;
use crate::support::terminal::Terminal;
use crate::support::{World, made_up};

#[test]
fn setup_needs_no_checkout_skips_what_is_current_and_asks_for_the_key_hidden() {
    let world = World::without_repository();
    let key = made_up("model");
    world
        .ftl(&["setup"])
        .success()
        .says(BACKEND.ready_message)
        .says("ftl auth ANTHROPIC_API_KEY");

    let mut terminal = Terminal::start(&world, &["setup"]);
    terminal.expect("ANTHROPIC_API_KEY (hidden").await_no_echo();
    assert!(!terminal.press(&format!("{key}\r")).exits(0).contains(&key));
    assert!(world.read("../home/.ftl/credentials").contains(&key));
    world
        .ftl(&["setup"])
        .success()
        .says("Key: found")
        .says("Tester: a small model");
}
