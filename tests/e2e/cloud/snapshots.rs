use serde_json::{Value, json};

use super::{Cloud, python, troubles};
use crate::support::{World, changes, made_up, rows};

const ORIGIN: &str = "https://git.example.test/Team/app.git";
const MULTIPART: usize = 8_500_000;

struct Store {
    cloud: Cloud,
    bucket: String,
}

impl Store {
    fn for_world(world: &mut World) -> Self {
        let cloud = Cloud::for_world(world);
        let bucket = cloud.bucket();
        world.configure(json!({"snapshot_backend": "s3", "s3_bucket": bucket}));
        world.commit(&[]);
        Self { cloud, bucket }
    }

    /// Another machine: its own home, and a clone with none of the snapshots' objects.
    fn clone_of(&self, first: &World, options: &[&str]) -> World {
        let mut world = World::without_repository();
        let url = format!("file://{}", first.cwd.display());
        world.git(&[&["clone", "--quiet"], options, &[&url, "."]].concat());
        self.cloud.admit(&mut world);
        world.ftl(&["trust", "--yes"]).success();
        world
    }

    /// Each object's key and size, oldest bundle first.
    fn objects(&self) -> Vec<(String, u64)> {
        let listing = self
            .cloud
            .call("s3", "list_objects_v2", json!({"Bucket": self.bucket}));
        let entry = |object: &Value| {
            (
                object["Key"].as_str().unwrap().to_owned(),
                object["Size"].as_u64().unwrap(),
            )
        };
        let mut objects: Vec<_> = listing["Contents"]
            .as_array()
            .into_iter()
            .flatten()
            .map(entry)
            .collect();
        objects.sort_by_key(|(key, _)| key.split_once("__").map(|(_, rest)| rest.to_owned()));
        objects
    }
}

fn ids(world: &World) -> Vec<String> {
    rows(
        &world.ftl(&["snapshots", "--json"]).success().json(),
        &["id"],
    )
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn a_snapshot_made_in_one_clone_is_restored_in_another() {
    let mut first = World::new();
    first.git(&["remote", "add", "origin", ORIGIN]);
    let store = Store::for_world(&mut first);
    first.write(".env", format!("API_KEY={}\n", made_up("api")));
    first.write("kept.bin", noise(50_000));
    first.write("large.bin", noise(MULTIPART));
    for draft in ["one", "two", "three"] {
        first.write("draft.txt", draft);
        first.task(draft, "true");
        first.shell("rm -f large.bin");
    }
    let mut bundles = store.objects();
    bundles.retain(|(key, _)| key.starts_with("snapshots/") && key.ends_with(".bundle"));
    assert!(
        bundles.len() == 3 && bundles[0].1 > MULTIPART as u64 && bundles[2].1 < 2000,
        "{bundles:?}"
    );
    let puts = rows(&json!(store.cloud.seen("s3:PutObject")), &["path"]);
    assert_eq!(
        puts.iter()
            .filter(|path| path.contains("partNumber"))
            .count(),
        2
    );

    let other = store.clone_of(&first, &[]);
    assert_eq!(ids(&other), ids(&first));
    other
        .ftl(&["snapshots", "restore", &ids(&first)[1], "-y"])
        .success();
    assert_eq!(other.read("draft.txt"), "two");
    assert!(std::fs::read(other.path("kept.bin")).unwrap() == noise(50_000));
    assert!(!other.path(".env").exists());
    other.git(&["fsck", "--strict"]);

    let shallow = store.clone_of(&first, &["--depth=1"]);
    shallow.git(&[
        "remote",
        "set-url",
        "origin",
        "git@git.example.test:team/app",
    ]);
    assert_eq!(ids(&shallow), ids(&first));

    let mut stranger = World::with(&[("other.txt", "another project")]);
    store.cloud.admit(&mut stranger);
    stranger.configure(json!({"snapshot_backend": "s3", "s3_bucket": store.bucket}));
    assert_eq!(ids(&stranger), [""; 0]);
    assert_eq!(
        rows(
            &stranger.ftl(&["snapshots", "--all", "--json"]).json(),
            &["id"]
        ),
        ids(&first)
    );
}

#[test]
fn cleaning_a_whole_bundle_strands_none_that_depend_on_it() {
    let mut first = World::new();
    let store = Store::for_world(&mut first);
    // The whole bundle is made to be the newest, which is what `--last` removes.
    first.write("draft.txt", "base");
    first.task("base", "true");
    for draft in ["one", "two"] {
        first.write("draft.txt", draft);
        first.task(draft, "true");
    }
    let all = ids(&first);
    let (whole, _) = store.objects().remove(0);
    let later = whole.replacen("__v1_1", "__v1_2", 1);
    let source = format!("{}/{whole}", store.bucket);
    store.cloud.call(
        "s3",
        "copy_object",
        json!({"Bucket": store.bucket, "Key": later, "CopySource": source}),
    );
    store.cloud.call(
        "s3",
        "delete_object",
        json!({"Bucket": store.bucket, "Key": whole}),
    );

    let cleaner = store.clone_of(&first, &[]);
    store
        .cloud
        .fail(json!({"s3:DeleteObject": [403, "AccessDenied", null]}));
    cleaner
        .ftl(&["snapshots", "clean", "--last", "1", "-y"])
        .exits(4)
        .says("s3:DeleteObject");
    store.cloud.fail(json!({}));
    cleaner
        .ftl(&["snapshots", "clean", "--last", "1", "-y"])
        .success();
    assert_eq!(store.objects().len(), 2, "{:?}", store.objects());

    let other = store.clone_of(&first, &[]);
    assert_eq!(ids(&other), all[1..]);
    for (id, draft) in [(&all[2], "two"), (&all[1], "one")] {
        other.ftl(&["snapshots", "restore", id, "-y"]).success();
        assert_eq!(other.read("draft.txt"), draft);
    }
    other.ftl(&["snapshots", "clean", "--all", "-y"]).success();
    assert_eq!(store.objects(), []);
}

#[test]
fn a_failed_upload_is_reported_and_goes_later() {
    let mut world = World::new();
    let store = Store::for_world(&mut world);
    for (faults, words) in troubles("s3:PutObject") {
        store.cloud.fail(faults);
        let ran = world.ftl(&["run", "--", "touch", "a.txt"]).success();
        ran.says("did not reach S3").says(&words);
    }
    assert_eq!((ids(&world).len(), store.objects().len()), (3, 0));
    store.cloud.fail(json!({}));
    let task = world.task("next", "echo x >> app.py");
    assert_eq!(changes(&task), ["modified app.py"]);
    assert_eq!(store.objects().len(), 4);
    world.approve_and_apply("next");

    world.configure(json!({"snapshot_backend": "s3"}));
    world
        .ftl(&["run", "--", "true"])
        .exits(2)
        .says("`s3_bucket` is not set");
}

#[test]
fn the_python_ftls_archives_are_listed_and_restored_safely() {
    let mut world = World::with(&[("app.py", "new\n"), ("added.py", ""), ("dist/kept.js", "")]);
    let store = Store::for_world(&mut world);
    let script = r#"
import base64, boto3, hashlib, io, os, tarfile
path = os.getcwd().encode()
def upload(name, *entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for file, kind, text in [(".", tarfile.DIRTYPE, ""), *entries]:
            entry = tarfile.TarInfo(file)
            entry.type, entry.mode = kind, 0o755 if file.endswith(".sh") else 0o644
            entry.size, entry.linkname = (len(text), "") if kind == tarfile.REGTYPE else (0, text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    key = f"snapshots/{hashlib.md5(path).hexdigest()[:12]}/{name}.tar.gz"
    boto3.client("s3", "eu-west-1").put_object(Bucket="BUCKET", Key=key, Body=buffer.getvalue())
FILE, LINK = tarfile.REGTYPE, tarfile.SYMTYPE
named = "__" + base64.urlsafe_b64encode(path).decode().rstrip("=")
upload("aaaaaaaa" + named, ("./app.py", FILE, "old\n"), ("./run.sh", FILE, ""), ("./link", LINK, "app.py"),
       ("./.ftlconfig", FILE, open(".ftlconfig").read()), ("./.ftl_meta", FILE, ""), ("./.env.local", FILE, "A=1"),
       ("./.git/hooks/pre-commit", FILE, ""), ("./pipe", tarfile.FIFOTYPE, ""))
upload("bbbbbbbb", ("./../escaped", FILE, ""))
upload("cccccccc" + named, ("./out", LINK, ".."), ("./out/escaped", FILE, ""))
upload("dddddddd", ("a/" * 3000 + "deep", FILE, ""))
"#;
    python(&world, &script.replace("BUCKET", &store.bucket));
    assert_eq!(
        ids(&world),
        ["aaaaaaaa", "bbbbbbbb", "cccccccc", "dddddddd"]
    );
    world
        .ftl(&["snapshots", "restore", "dddddddd", "-y"])
        .exits(1)
        .says("4,096 bytes");
    world
        .ftl(&["snapshots", "restore", "bbbbbbbb", "-y"])
        .exits(1)
        .says("leads out of the project");
    world
        .ftl(&["snapshots", "restore", "cccccccc", "-y"])
        .exits(1)
        .says("both as a folder");
    world
        .ftl(&["snapshots", "restore", "aaaaaaaa", "-y"])
        .success();
    assert_eq!(
        world.git(&["status", "--short"]),
        " D added.py\n M app.py\n?? link\n?? run.sh\n"
    );
    world.shell(
        "test -x run.sh; test -L link; test ! -e ../escaped; test ! -e .git/hooks/pre-commit",
    );
}

/// Cleaning stores bundles anew, and would upload all the history behind such a commit.
#[test]
fn a_key_that_names_a_commit_with_history_is_no_snapshot() {
    let mut world = World::new();
    let store = Store::for_world(&mut world);
    world.task("t", "true");
    let (whole, _) = store.objects().remove(0);
    let (folder, name) = whole.rsplit_once('/').unwrap();
    let base = name.trim_end_matches(".bundle").rsplit('_').next().unwrap();
    let head = world.git(&["rev-parse", "HEAD"]);
    let planted = format!("{folder}/aaaaaaaa__v1_1_{}_{base}.bundle", head.trim());
    let source = format!("{}/{whole}", store.bucket);
    store.cloud.call(
        "s3",
        "copy_object",
        json!({"Bucket": store.bucket, "Key": planted, "CopySource": source}),
    );
    for words in [&["restore", "aaaaaaaa"][..], &["clean", "--last", "1"]] {
        let ran = world.ftl(&[&["snapshots"], words, &["-y"]].concat());
        ran.exits(1).says("lacks the snapshot");
    }
    let mut bundles = store.objects();
    bundles.retain(|(key, _)| key.ends_with(".bundle"));
    assert_eq!(bundles.len(), 2, "{bundles:?}");
}

#[test]
fn a_bucket_in_another_region_is_followed_there() {
    let mut world = World::new();
    let store = Store::for_world(&mut world);
    world.set("AWS_REGION", "us-west-2");
    world.task("t", "touch new.txt");
    assert_eq!(store.objects().len(), 1);
    let mut teammate = store.clone_of(&world, &[]);
    teammate.environment.remove("AWS_REGION");
    assert_eq!(ids(&teammate), ids(&world));
}
