//! What `ftl init` offers, and the user's mirrors inside.

use serde_json::json;

use super::web::Web;
use crate::support::{World, made_up, rows};

const MIRRORS: [(&str, &str); 4] = [
    (
        ".config/pip/pip.conf",
        "\u{feff}[global]\r\nIndex_URL: https://me:hunter2@pip.example.test/simple\r\nextra-index-url =\r\n  http://old.example.test:8080/simple?key=hunter2\r\n",
    ),
    (
        ".npmrc",
        "; mine\nregistry = \"https://npm.example.test/\"\n@co:registry=https://co.example.test/npm/\n//npm.example.test/:_authToken=hunter2\n",
    ),
    (
        ".cargo/config.toml",
        "[source.crates-io]\nreplace-with = 'co'\n[registries.co]\nindex = 'sparse+https://cargo.example.test/index/'\ntoken = 'hunter2'\n",
    ),
    (
        ".config/go/env",
        "GOPROXY=https://me:hunter2@go.example.test,direct\nGONOSUMDB=*.example.test\n",
    ),
];

fn with_mirrors(files: &[(&str, &str)]) -> World {
    let mut world = World::with(files);
    for (path, content) in MIRRORS {
        world.write(&format!("../home/{path}"), content);
    }
    // It outranks any file of this machine's.
    let pip = world.outside("home/.config/pip/pip.conf");
    world.set("PIP_CONFIG_FILE", pip.to_str().unwrap());
    world
}

fn lock_file(host: &str) -> String {
    let package = json!({"resolved": format!("https://{host}/a.tgz"), "funding": {"url": "https://fund.example.test"}});
    format!("{:#}", json!({"packages": {"node_modules/a": package}}))
}

#[test]
fn mirrors_enter_without_their_credentials() {
    let files = MIRRORS.map(|(path, _)| path).join(" ");
    assert_eq!(
        with_mirrors(&[]).inside(&format!("cd; cat {files}")),
        r#"[global]
index-url = https://pip.example.test/simple
extra-index-url = http://old.example.test:8080/simple
trusted-host = old.example.test:8080
@co:registry=https://co.example.test/npm/
registry=https://npm.example.test/
[registries.co]
index = "sparse+https://cargo.example.test/index/"

[source.crates-io]
replace-with = "co"
GOPROXY=https://go.example.test/,direct
GONOSUMDB=*.example.test
"#
    );
}

#[test]
fn the_yes_flag_allows_only_downloads_from_the_users_own_registries() {
    let stranger = lock_file("stranger.example.test");
    let local = lock_file("127.0.0.1:81");
    let world = with_mirrors(&[
        ("package-lock.json", &stranger),
        ("web/package-lock.json", &local),
        ("core/Cargo.toml", ""),
    ]);
    world.write(
        "../home/.cargo/registry/index/cargo.example.test-0a1b/config.json",
        r#"{"dl": "https://files.example.test/{crate}"}"#,
    );
    world.write(
        ".env",
        format!(
            "STRIPE_KEY={}\nDATABASE_URL=postgres://me:pw@localhost/app\n",
            made_up("pay")
        ),
    );
    world
        .ftl(&["init", "--yes", "--no-tests"])
        .success()
        .says("stranger.example.test");
    let own = "GET co.example.test\nGET npm.example.test\nGET cargo.example.test\nGET files.example.test\n";
    assert_eq!(world.ftl(&["allow"]).stdout, own);
    let decisions = || {
        rows(
            &world.ftl(&["secrets", "--json"]).json(),
            &["treatment", "hosts"],
        )
    };
    assert_eq!(decisions(), ["shadowed []", "password-shadowed []"]);

    std::fs::remove_file(world.path(".ftlconfig")).unwrap();
    world
        .ftl_with_input(&["init", "--no-tests"], &"y\n".repeat(9))
        .success();
    assert_eq!(
        world.ftl(&["allow"]).stdout,
        format!("GET stranger.example.test\n{own}")
    );
    assert_eq!(
        decisions(),
        [
            r#"shadowed ["api.stripe.com","files.stripe.com"]"#,
            "passed []"
        ]
    );
    let shared = world.read(".ftlconfig");
    assert!(
        shared.contains("STRIPE_KEY")
            && !shared.contains("DATABASE_URL")
            && !shared.contains("npm.example"),
        "{shared}"
    );
}

#[test]
fn a_local_database_is_offered_but_never_its_production_twin() {
    let web = Web::start();
    let world = &web.world;
    let port = web.plain_port;
    world.write(".env", format!("APP_URL=http://localhost:3000\nDB_HOST=127.0.0.1\nDB_PORT={port}\nDB_PASSWORD=pw\nCACHE=redis://:pw2@localhost:{port}\n"));
    world.write(
        ".env.production",
        format!("CACHE=redis://:{}@cache.example.test\n", made_up("live")),
    );
    let asked = world
        .ftl_with_input(&["init", "--no-tests"], &"y\n".repeat(9))
        .success()
        .says("CACHE stays shadowed");
    assert!(!asked.stderr.contains("3000"));
    let shown = world
        .inside("echo $DB_PASSWORD; curl -sf http://$DB_HOST:$DB_PORT/hello; cat .env.production");
    assert!(
        shown.starts_with("pw\nhello\n") && !shown.contains("made-up"),
        "{shown}"
    );
}

#[test]
fn a_go_proxy_needs_an_answer() {
    let world = with_mirrors(&[("go.mod", "module example.test/app\n")]);
    world
        .ftl(&["init", "--yes", "--no-tests"])
        .success()
        .says("go.example.test");
    assert_eq!(world.ftl(&["allow"]).stdout, "");
    std::fs::remove_file(world.path(".ftlconfig")).unwrap();
    world
        .ftl_with_input(&["init", "--no-tests"], &"y\n".repeat(9))
        .success();
    assert_eq!(world.ftl(&["allow"]).stdout, "GET go.example.test\n");
}

#[test]
fn mavens_mirror_enters_without_its_login() {
    let world = World::with(&[("pom.xml", "<project/>")]);
    let settings = "<settings><servers><server><password>hunter2</password></server></servers><mirrors>
        <!-- <mirror><id>old</id><mirrorOf>*</mirrorOf><url>https://old.example.test</url></mirror> -->
        <mirror><id>co</id><mirrorOf>*</mirrorOf>\r\n<url> https://me:hunter2@maven.example.test/all </url></mirror>
        </mirrors></settings>";
    world.write("../home/.m2/settings.xml", settings);
    let inside = world.inside("cat ~/.m2/settings.xml");
    assert!(
        inside.contains("<url>https://maven.example.test/all</url>"),
        "{inside}"
    );
    assert!(
        !inside.contains("hunter2") && !inside.contains("old.example"),
        "{inside}"
    );
    world.ftl(&["init", "--yes", "--no-tests"]).success();
    assert!(
        world
            .ftl(&["allow"])
            .stdout
            .contains("GET maven.example.test\n")
    );
}

#[test]
fn init_learns_where_the_users_registry_keeps_its_files_and_takes_no_other_host() {
    let mut web = Web::start();
    let wheel = "acme-1.0-py3-none-any.whl";
    web.serve(
        "simple/acme/index.html",
        format!("<!DOCTYPE html><a href='https://other.example.test/{wheel}'>{wheel}</a>"),
    );
    web.world.shell(&format!(
        r"mkdir -p ../wheel/acme-1.0.dist-info
        cd ../wheel
        echo 'print(42)' > acme.py
        cd acme-1.0.dist-info
        : > RECORD
        printf 'Metadata-Version: 2.1\nName: acme\nVersion: 1.0\n' > METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > WHEEL
        cd ..
        python3 -m zipfile -c ../web/files/{wheel} *"
    ));
    web.world
        .set("PIP_INDEX_URL", "https://mirror.example.test/simple");
    web.world
        .set("PIP_EXTRA_INDEX_URL", "https://mirror.example.test/simple");
    let setup = "curl -s https://stranger.example.test; python3 -m pip install --retries 0 -r requirements.txt";
    let settings = json!({"setup": setup, "test": "python3 -m acme"}).to_string();
    web.world.commit(&[
        ("requirements.txt", "acme==1.0\n"),
        (".ftlconfig", &settings),
    ]);
    web.world
        .ftl(&["init", "--yes"])
        .success()
        .says("Your pip also needs other.example.test")
        .says("asked for stranger.example.test")
        .says("`setup` and `test` passed");
    assert_eq!(
        web.world.ftl(&["allow"]).stdout,
        "open.example.test\nGET mirror.example.test\nGET other.example.test\n"
    );
}
