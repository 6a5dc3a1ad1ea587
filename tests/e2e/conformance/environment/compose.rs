//! The services that `ftl init` proposes from a Compose file.

use serde_json::{Value, json};

use crate::support::{World, made_up};

const INIT: [&str; 3] = ["init", "--yes", "--no-tests"];
const COMPOSE: &str = r#"
x-common: &common
  restart: always
  environment: &zone
    TZ: UTC
services:
  web:
    build: .
    ports: ["8000:8000"]
  db:
    <<: *common
    image: postgres:${PG_VERSION:-16}
    privileged: true
    environment:
      <<: *zone
      POSTGRES_DB: ${DB_NAME}
      POSTGRES_PASSWORD: ${DB_PASSWORD}
    ports:
      - 5433:5432
    volumes:
      - /:/host
  cache:
    image: redis:7-alpine
    command: redis-server --save ""
    environment:
      - LICENCE_TOKEN=WRITTEN_OUT
  second-cache:
    image: redis
  search:
    image: registry.test/team/search
    expose: [7700]
"#;

fn project() -> World {
    let world = World::with(&[(".gitignore", ".env\n")]);
    let compose = COMPOSE.replace("WRITTEN_OUT", &made_up("licence"));
    let saved_on_windows = format!("\u{feff}{}", compose.replace('\n', "\r\n"));
    world.write("docker-compose.yml", saved_on_windows);
    let password = made_up("db");
    world.write(
        ".env",
        format!(
            "DB_NAME=shop\nDB_PASSWORD={password}\n\
             DATABASE_URL=postgres://me:{password}@localhost:5432/shop\n"
        ),
    );
    world
}

fn settings(world: &World) -> Value {
    serde_json::from_str(&world.read(".ftlconfig")).unwrap()
}

#[test]
fn only_images_ports_and_plain_values_are_taken_and_the_rest_is_named() {
    let mut world = project();
    world.set("FTL_SANDBOX", "docker");
    let ran = world
        .ftl(&INIT)
        .success()
        .says("left out `web`, since the project builds it")
        .says("left out `second-cache`, since another service has its port 6379")
        .says("left out POSTGRES_PASSWORD: it needs $DB_PASSWORD")
        .says("left out LICENCE_TOKEN: it looks like a secret")
        .says("left out `volumes`")
        .says("left out `privileged`")
        .says("at port 5432, and not at 5433")
        .says("--save \"\"`? Run `ftl init` without --yes")
        .says("localhost:7700? Run `ftl init` without --yes");
    assert!(!ran.stderr.contains("made-up") && !ran.stderr.contains("Open port 5432"));
    let env = json!({"POSTGRES_DB": "shop", "POSTGRES_HOST_AUTH_METHOD": "trust", "TZ": "UTC"});
    assert_eq!(
        settings(&world)["services"],
        json!({
            "db": {"image": "postgres:16", "port": 5432, "env": env},
        })
    );
    assert!(!world.ftl(&INIT).success().stderr.contains("`db`"));
}

#[test]
fn without_containers_nothing_is_saved_and_both_ways_on_are_given() {
    let mut world = project();
    world.set("FTL_SANDBOX", "bubblewrap");
    world
        .ftl(&INIT)
        .success()
        .says("`db` (postgres:16, port 5432)")
        .says("ftl setup --sandbox docker")
        .says("with a `command`")
        .says("Open port 5432");
    assert_eq!(settings(&world).get("services"), None);
}

#[test]
fn a_broken_file_is_named_and_stops_nothing() {
    let world = World::with(&[("Makefile", "test:\n")]);
    world.write("compose.yaml", "services:\n  db: [unclosed\n");
    let ran = world.ftl(&INIT).success();
    ran.says("compose.yaml is not valid YAML");
    assert_eq!(settings(&world)["test"], "make test");
    for odd in [
        "",
        "- a list",
        "services: 5",
        "services: {db: {image: [], ports: {}}}",
    ] {
        world.write("compose.yaml", odd);
        world.ftl(&INIT).success();
        assert_eq!(settings(&world).get("services"), None);
    }
}

#[test]
fn a_file_that_is_huge_or_outside_the_repository_is_not_read() {
    let mut world = World::new();
    world.set("FTL_SANDBOX", "docker");
    let compose = "services: {cache: {image: redis}}\n";
    world.write("compose.yaml", format!("{compose}#{}", "x".repeat(1 << 20)));
    world.ftl(&INIT).success().says("larger than 1 MiB");

    world.write("../outside.yaml", compose);
    world.shell("ln -sf ../outside.yaml compose.yaml");
    let ran = world.ftl(&INIT).success().says("leaves the repository");
    assert!(!ran.stderr.contains("`cache`"));

    world.write("deploy/inside.yaml", compose);
    world.shell("ln -sf deploy/inside.yaml compose.yaml");
    world.ftl(&INIT).success();
    assert_eq!(settings(&world)["services"]["cache"]["image"], "redis");
}
