//! Installs from a company mirror that only the user's own configuration names.

use serde_json::json;

use crate::support::rows;
use crate::web::Web;
use crate::{rust, start};

const MIRROR: &str = "https://mirror.example.test";

/// Goes the user's way: `ftl init --yes`, then a task.
fn assert_installs(web: &Web, script: &str) {
    web.world.ftl(&["init", "--yes"]).success();
    let ran = web
        .world
        .ftl(&["run", "--json", "--", "sh", "-ec", script])
        .success();
    assert_eq!(ran.says("installed and ran").json()["denied"], json!([]));
    let mut seen = rows(&web.requests(), &["method", "host", "credential"]);
    seen.dedup();
    assert_eq!(seen, ["GET mirror.example.test "]);
    let upload = format!("curl -so /dev/null -w '%{{http_code}}' -T .gitignore {MIRROR}/hello");
    assert_eq!(web.world.inside(&upload), "403");
}

/// Runs `script` among these files, and returns what it prints. `$FILES` is the mirror's folder.
fn publish(web: &Web, files: &[(&str, &str)], script: &str) -> String {
    for (path, content) in files {
        web.world.write(&format!("../source/{path}"), content);
    }
    web.world
        .shell(&format!("cd ../source; FILES=../web/files; {script}"))
}

#[test]
fn pip_installs_from_the_users_mirror() {
    let mut web = start();
    let wheel = "acme-1.0-py3-none-any.whl";
    let files = [
        ("acme.py", "print('installed and ran')"),
        (
            "acme-1.0.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n",
        ),
        (
            "acme-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        ),
        ("acme-1.0.dist-info/RECORD", ""),
    ];
    publish(
        &web,
        &files,
        &format!("python3 -m zipfile -c $FILES/{wheel} *"),
    );
    web.serve(
        "simple/acme/index.html",
        format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"),
    );
    web.world.set(
        "PIP_INDEX_URL",
        "https://me:hunter2@mirror.example.test/simple",
    );
    web.world.write("requirements.txt", "acme\n");
    assert_installs(
        &web,
        "python3 -m venv /tmp/v
        /tmp/v/bin/pip install -r requirements.txt
        /tmp/v/bin/python -m acme",
    );
}

#[test]
fn npm_installs_from_the_users_mirror() {
    let web = start();
    let mut package = json!({"name": "acme", "version": "1.0.0"});
    let files = [
        ("package/package.json", &*package.to_string()),
        ("package/index.js", "console.log('installed and ran')"),
    ];
    publish(&web, &files, "tar czf $FILES/acme.tgz package");
    package["dist"] = json!({"tarball": format!("{MIRROR}/acme.tgz")});
    web.serve(
        "npm/acme",
        json!({"name": "acme", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": package}})
            .to_string(),
    );
    web.world.write(
        "../home/.npmrc",
        format!("registry={MIRROR}/npm/\n//mirror.example.test/npm/:_authToken=hunter2\n"),
    );
    web.world
        .write("package.json", r#"{"dependencies": {"acme": "1"}}"#);
    assert_installs(&web, "npm install; node -e \"require('acme')\"");
}

#[test]
fn cargo_installs_from_the_users_mirror() {
    let web = start();
    let manifest =
        |name| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    let files = [
        ("acme-1.0.0/Cargo.toml", &*manifest("acme")),
        (
            "acme-1.0.0/src/lib.rs",
            r#"pub const A: &str = "installed and ran";"#,
        ),
    ];
    let sum = publish(
        &web,
        &files,
        "tar cz acme-1.0.0 | tee $FILES/acme.crate | sha256sum",
    );
    web.serve(
        "index/config.json",
        json!({"dl": format!("{MIRROR}/{{crate}}.crate")}).to_string(),
    );
    web.serve(
        "index/ac/me/acme",
        json!({"name": "acme", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sum[..64]})
            .to_string(),
    );
    web.world.write(
        "../home/.cargo/config.toml",
        format!(
            "source.crates-io.replace-with = 'co'\nsource.co.registry = 'sparse+{MIRROR}/index/'\n"
        ),
    );
    web.world.write(
        "Cargo.toml",
        manifest("app") + "[dependencies]\nacme = '1'\n",
    );
    web.world
        .write("src/main.rs", r#"fn main() { println!("{}", acme::A) }"#);
    assert_installs(
        &web,
        &format!(
            "PATH={}/bin:$PATH cargo run --target-dir /tmp/target",
            rust()
        ),
    );
}

#[test]
fn go_installs_from_the_users_mirror() {
    let web = start();
    let module = "module example.test/acme\n";
    let code = "package acme\nfunc init() { println(\"installed and ran\") }\n";
    let files = [
        ("example.test/acme@v1.0.0/go.mod", module),
        ("example.test/acme@v1.0.0/acme.go", code),
    ];
    web.serve("example.test/acme/@v/v1.0.0.mod", module);
    web.serve(
        "example.test/acme/@v/v1.0.0.info",
        r#"{"Version": "v1.0.0"}"#,
    );
    let zip = "import sys, zipfile\nwith zipfile.ZipFile(sys.argv[1], \"w\") as z: [z.write(f) for f in sys.argv[2:]]";
    publish(
        &web,
        &files,
        &format!("python3 -c '{zip}' $FILES/example.test/acme/@v/v1.0.0.zip */*/*"),
    );
    web.world.write(
        "../home/.config/go/env",
        format!("GOPROXY={MIRROR}\nGONOSUMDB=example.test\n"),
    );
    web.world.write(
        "go.mod",
        "module app\ngo 1.19\nrequire example.test/acme v1.0.0\n",
    );
    web.world.write(
        "main.go",
        "package main\nimport _ \"example.test/acme\"\nfunc main() {}\n",
    );
    // `--yes` passes over a Go proxy.
    web.world.ftl_with_input(&["init"], "y\n").success();
    assert_installs(&web, "go mod tidy; go run .");
}

#[test]
fn init_learns_the_host_that_each_tools_mirror_sends_it_to() {
    let moved = format!("{MIRROR}/moved/");
    let maven = format!(
        "<settings><mirrors><mirror><id>co</id><mirrorOf>*</mirrorOf><url>{moved}</url></mirror></mirrors></settings>"
    );
    let cargo =
        format!("source.crates-io.replace-with = 'co'\nsource.co.registry = 'sparse+{moved}'\n");
    for (tool, manifest, own, settings) in [
        (
            "npm",
            "package.json",
            ".npmrc",
            format!("registry={moved}\n"),
        ),
        ("cargo", "Cargo.toml", ".cargo/config.toml", cargo),
        ("Maven", "pom.xml", ".m2/settings.xml", maven),
    ] {
        let mut web = start();
        let path = format!("{}/bin:{}", rust(), web.world.environment["PATH"]);
        web.world.set("PATH", &path);
        web.world.write(&format!("../home/{own}"), settings);
        web.world.write(&format!("app/{manifest}"), "{}");
        web.world.cwd = web.world.path("app");
        let setup = json!({"setup": "curl -sf https://other.example.test/hello", "test": ""});
        web.world.write(".ftlconfig", setup.to_string());
        let ran = web.world.ftl(&["init", "--yes"]).success();
        ran.says(&format!("Your {tool} also needs other.example.test"))
            .says("`setup` passed");
    }
}
