//! A Python and a Rust project, from `ftl init` to their own tests, with a registry on loopback.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::BACKEND;
use crate::support::{World, rows};

const HOST: &str = "packages.example.test";

/// Serves the folder `registry`, and logs each request in `registry.log`.
struct Registry(Child);

impl Registry {
    fn start(world: &World) -> Self {
        let mut child = world
            .command("python3")
            .args([
                "-u",
                "-m",
                "http.server",
                "--bind=127.0.0.1",
                "--directory=../registry",
                "0",
            ])
            .stdout(Stdio::piped())
            .stderr(std::fs::File::create(world.outside("registry.log")).unwrap())
            .spawn()
            .unwrap();
        let mut greeting = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut greeting)
            .unwrap();
        let port = greeting.split(' ').nth(5).unwrap();
        let network = json!({"allow": [format!("GET {HOST}")], "connect_to": {format!("{HOST}:80"): format!("127.0.0.1:{port}")}});
        world.write(
            "../home/.ftl/config.json",
            json!({"network": network}).to_string(),
        );
        Self(child)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A change that keeps the tests passing, then one that breaks them, on one download.
fn check(world: &World, source: &str, package: &str) {
    let results = |name, edit: &str| {
        let task = world.task(name, &format!("sed -i '{edit}' {source}"));
        (
            rows(&task["tests"], &["result", "failed_before"]),
            task["tests"].to_string(),
        )
    };
    let (good, details) = results("good", "s/21/20 + 1/");
    assert_eq!(good, ["passed"], "{details}");
    assert_eq!(results("bad", "s/21/22/").0, ["failed false"]);
    assert_eq!(world.read("../registry.log").matches(package).count(), 1);
}

#[test]
fn a_python_project_installs_once_and_runs_its_tests() {
    let world = World::with(&[
        (
            "requirements.txt",
            &format!("--index-url http://{HOST}/\n--trusted-host {HOST}\ndoubler\n"),
        ),
        (
            "app.py",
            "from doubler import double\n\nANSWER = double(21)\n",
        ),
        (
            "test_app.py",
            "import app\n\n\ndef test_answer():\n    assert app.ANSWER == 42\n",
        ),
    ]);
    world.shell(&format!(
        r#"mkdir -p ../registry/doubler ../wheel/doubler-1.0.dist-info
        cd ../wheel
        echo 'def double(n): return 2 * n' > doubler.py
        cd doubler-1.0.dist-info
        : > RECORD
        printf 'Metadata-Version: 2.1\nName: doubler\nVersion: 1.0\n' > METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
        cd ..
        python3 -m zipfile -c ../registry/doubler/doubler-1.0-py3-none-any.whl *
        for wheel in {}/*.whl; do
            name=$(basename $wheel)
            folder=../registry/$(echo ${{name%%-*}} | tr A-Z_ a-z-)
            mkdir -p $folder
            cp $wheel $folder
        done"#,
        crate::support::tool("wheels").display()
    ));
    let _registry = Registry::start(&world);
    world
        .ftl(&["init", "--yes"])
        .success()
        .says("pip install -r requirements.txt");
    check(
        &world,
        "app.py",
        "GET /doubler/doubler-1.0-py3-none-any.whl",
    );
}

#[test]
fn a_rust_project_builds_with_the_users_own_toolchain() {
    let manifest = |name: &str, rest: &str| {
        format!("[package]\nname = \"{name}\"\nversion = \"1.0.0\"\nedition = \"2021\"\n{rest}")
    };
    let mut world = World::with(&[
        (
            "Cargo.toml",
            &manifest(
                "app",
                "[dependencies]\ndoubler = { version = \"1\", registry = \"mock\" }\n",
            ),
        ),
        (
            ".cargo/config.toml",
            &format!("[registries.mock]\nindex = \"sparse+http://{HOST}/\"\n"),
        ),
        (".gitignore", "/target\nCargo.lock\n"),
        (
            "src/lib.rs",
            "#[test]\nfn answer() {\n    assert_eq!(doubler::double(21), 42);\n}\n",
        ),
    ]);
    world.write("../doubler-1.0.0/Cargo.toml", manifest("doubler", ""));
    world.write(
        "../doubler-1.0.0/src/lib.rs",
        "pub fn double(n: u32) -> u32 { 2 * n }\n",
    );
    world.write(
        "../registry/config.json",
        json!({"dl": format!("http://{HOST}/{{crate}}.crate")}).to_string(),
    );
    world.shell(
        r#"cd ..; tar czf registry/doubler.crate doubler-1.0.0; mkdir -p registry/do/ub
        printf '{"name":"doubler","vers":"1.0.0","deps":[],"features":{},"cksum":"%s"}' \
            $(sha256sum < registry/doubler.crate | cut -c-64) > registry/do/ub/doubler"#,
    );
    // Set by the cargo and rustup that run this test.
    let [cargo, rustup] = ["CARGO_HOME", "RUSTUP_HOME"].map(|variable| {
        let folder = std::env::var(variable).unwrap();
        world.set(variable, &folder);
        folder
    });
    let _registry = Registry::start(&world);
    let ran = if BACKEND.capabilities().uses_image {
        // There `init` leaves toolchains to the image.
        let mounts = json!([rustup, format!("{cargo}/bin")]).to_string();
        world
            .ftl(&["config", "set", "--global", "mounts", &mounts])
            .success();
        world.ftl(&["init", "--yes"])
    } else {
        world.ftl(&["init", "--yes"]).says("your rustup toolchain")
    };
    ran.success().says("cargo fetch");
    assert!(!world.read(".ftlconfig").contains("mounts"));
    check(&world, "src/lib.rs", "GET /doubler.crate");
}

#[test]
fn the_toolchains_of_nvm_pyenv_and_uv_are_found_and_come_first_on_the_path() {
    let files = [
        (".ftlconfig", "{}"),
        ("package.json", "{}"),
        (".python-version", ""),
    ];
    let mut world = World::with(&files);
    let mut path = world.environment["PATH"].clone();
    for program in [
        ".nvm/versions/node/v22/bin/node",
        ".pyenv/shims/python",
        ".local/bin/uv",
    ] {
        let place = world.outside("home").join(program);
        world.write(place.to_str().unwrap(), "#!/bin/sh\necho mine\n");
        world.shell(&format!("chmod +x ~/{program}"));
        path = format!("{}:{path}", place.parent().unwrap().display());
    }
    world.set("PATH", &path);
    world.set("FTL_SANDBOX", "bubblewrap");
    let ran = world.ftl(&["init", "--yes"]).success();
    ran.says("nvm").says("pyenv").says("your uv");
    assert_eq!(world.inside("node; python; uv"), "mine\n".repeat(3));
}
