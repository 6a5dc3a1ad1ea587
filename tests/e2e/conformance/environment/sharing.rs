use serde_json::json;

use crate::support::{World, made_up};

#[test]
fn a_shared_folder_is_copy_on_write_and_shows_no_secret() {
    let world = World::with(&[(".gitignore", "deps/\n.env\nbuild/\n")]);
    world.write(".env", format!("API_KEY={}\n", made_up("shared")));
    world.write("web/deps/copy.js", made_up("shared"));
    world.shell(
        "cd web/deps
        echo one > lib.js
        echo A=b > .env
        echo PRIVATE KEY > tls.pem
        echo CERTIFICATE > roots.pem",
    );
    world.write("build/other", "not shared");
    world.configure(json!({"share": ["web/deps", "absent/deps"]}));
    let script = "test ! -e build; cd web/deps; ls -A; cat lib.js; echo agent > lib.js";
    assert_eq!(world.inside(script), "lib.js\nroots.pem\none\n");
    assert_eq!(world.read("web/deps/lib.js"), "one\n");
    world.write("web/deps/lib.js", "updated\n");
    assert_eq!(world.inside("cat web/deps/lib.js"), "updated\n");
}

#[test]
fn only_an_ignored_folder_of_the_project_can_be_shared() {
    let world = World::with(&[("src/a.py", "x")]);
    for (folder, cause) in [
        ("src", "does not ignore"),
        (".git", "does not ignore"),
        ("../home", "not inside"),
    ] {
        world.configure(json!({"share": [folder]}));
        world.ftl(&["run", "--", "true"]).exits(2).says(cause);
    }
}

#[test]
fn a_mount_is_read_only_on_the_path_and_without_its_secrets_or_sockets() {
    let world = World::new();
    world.shell(
        "mkdir -p ~/kit/bin
        cd ~/kit
        echo 'echo kit ran' > bin/kit
        chmod +x bin/kit
        echo token | tee .env credentials.toml",
    );
    let _service =
        std::os::unix::net::UnixListener::bind(world.outside("home/kit/socket")).unwrap();
    world.configure(json!({"mounts": ["~/kit", "~/kit/bin", "~/absent"]}));
    let script = format!(
        "cd {}
        bin/kit
        cat .env credentials.toml
        test ! -S socket
        touch new 2>/dev/null || echo read-only",
        world.outside("home/kit").display()
    );
    assert_eq!(world.inside(&script), "kit ran\nread-only\n");
}

#[test]
fn a_mount_that_would_expose_private_folders_is_refused() {
    let world = World::new();
    world.shell("ln -s ~ ../alias");
    let places =
        ["alias", "project/.git", ""].map(|name| world.outside(name).display().to_string());
    for place in
        places
            .iter()
            .map(String::as_str)
            .chain(["~", "~/.ftl/projects", "/", "/run", "relative"])
    {
        world.configure(json!({"mounts": [place]}));
        world
            .ftl(&["run", "--", "true"])
            .exits(2)
            .says("`mounts` names");
    }
}
