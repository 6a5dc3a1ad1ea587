use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::events::{spans, use_langfuse};
use super::{Cloud, python};
use crate::support::{World, changes, made_up, rows, tool};

fn bind(world: &World, cloud: &Cloud, hosts: &[&str]) {
    world.configure(json!({
        "network": cloud.network(),
        "mounts": [tool("moto/lib").canonicalize().unwrap()],
        "secrets": {"AWS_SECRET_ACCESS_KEY": {"hosts": hosts}},
    }));
}

/// Runs Python in a sandbox, with the real boto3.
fn inside(world: &World, script: &str) -> String {
    let packages = python(world, "import site; print(site.getsitepackages()[0])");
    let packages = std::fs::canonicalize(packages.trim()).unwrap();
    let script = format!("import sys; sys.path.append({packages:?})\nimport boto3, os\n{script}");
    world
        .ftl(&["run", "--", "python3", "-B", "-c", &script])
        .success()
        .stdout
}

fn callers(cloud: &Cloud) -> Vec<String> {
    let mut callers = rows(&json!(cloud.seen("")), &["caller"]);
    callers.retain(|caller| !caller.is_empty());
    callers.dedup();
    callers
}

#[test]
fn boto3_works_with_the_shadows_of_the_projects_keys() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    let keys = [
        ("ACCESS_KEY_ID", "id-session"),
        ("SECRET_ACCESS_KEY", "secret-session"),
        ("SESSION_TOKEN", "token"),
    ];
    world.write(
        ".env",
        keys.map(|(name, value)| format!("AWS_{name}={}\n", made_up(value)))
            .concat(),
    );
    bind(&world, &cloud, &["*.amazonaws.com"]);
    let script = r#"
import botocore, urllib.request
from botocore.config import Config
print(os.environ["AWS_SECRET_ACCESS_KEY"][:10])
def refusal(call):
    try:
        call()
    except botocore.exceptions.ClientError as error:
        return error.response["ResponseMetadata"]["HTTPHeaders"].get("x-ftl-reason") or str(error)
    except urllib.error.HTTPError as error:
        return error.headers["x-ftl-reason"]
    except botocore.parsers.ResponseParserError as error:
        return "aws-not-signed" if "binds this exact host" in str(error) else str(error)
def client(region="eu-west-1", **options):
    style = {"addressing_style": "path", "payload_signing_enabled": options.pop("signs", None)}
    config = Config(s3={k: v for k, v in style.items() if v}, signature_version="s3v4", **options)
    return boto3.client("s3", region, endpoint_url="https://s3.eu-west-1.amazonaws.com", config=config)

# A streamed body with a trailing checksum, then one with its hash.
for s3 in client(), client(signs=True, request_checksum_calculation="when_required"):
    key = "a b/é+%41=//x~.txt"
    s3.put_object(Bucket="BUCKET", Key=key, Body=b"0123456789" * 100_000, Metadata={"note": "two  spaces"})
    part = s3.get_object(Bucket="BUCKET", Key=key, Range="bytes=2-4")
    listed = s3.list_objects_v2(Bucket="BUCKET", Prefix="a b/é+")["KeyCount"]
    print(part["Body"].read().decode(), part["ContentLength"], listed)
print(boto3.client("dynamodb").list_tables()["TableNames"])
print(refusal(lambda: boto3.client("sts").get_session_token()))
print(refusal(lambda: urllib.request.urlopen(s3.generate_presigned_url("get_object", {"Bucket": "BUCKET", "Key": "k"}))))
# The mock takes another region for a bad signature, and quotes the request as S3 does.
quoted = refusal(lambda: client("us-west-2").get_object(Bucket="BUCKET", Key="k"))
print("x-amz-security-token:ftl_shadow" in quoted, "made-up" in quoted, b"made-up".hex(" ") in quoted)
"#;
    let printed = inside(&world, &script.replace("BUCKET", &cloud.bucket()));
    assert_eq!(
        printed,
        "ftl_shadow\n234 3 1\n234 3 1\n[]\naws-not-signed\naws-unsignable\nTrue False False\n"
    );
    assert_eq!(callers(&cloud), ["session"]);
    assert_eq!(cloud.seen("sts"), [Value::Null; 0]);
}

#[test]
fn a_host_bound_by_name_is_signed_for_with_the_users_profile_and_no_other_host_is() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    world
        .environment
        .retain(|name, _| !name.contains("ACCESS_KEY") && name != "AWS_REGION");
    let id = made_up("id-profile");
    let secret = made_up("secret-profile");
    world.write(
        "../home/.aws/credentials",
        format!("[default]\naws_access_key_id={id}\naws_secret_access_key={secret}\n"),
    );
    world.write("../home/.aws/config", "[default]\nregion=eu-west-1\n");
    bind(&world, &cloud, &[]);
    world
        .ftl(&[
            "allow",
            "--secret",
            "AWS_SECRET_ACCESS_KEY",
            "sts.eu-west-1.amazonaws.com",
        ])
        .success();
    world
        .ftl(&["allow", "POST dynamodb.eu-west-1.amazonaws.com"])
        .success();
    let script = r#"
print(boto3.client("sts").get_caller_identity()["Account"], "made-up" in str(os.environ))
try:
    boto3.client("dynamodb").list_tables()
except Exception as error:
    print(error.response["Error"]["Code"])
"#;
    assert_eq!(
        inside(&world, script),
        format!("{} False\nInvalidClientTokenId\n", cloud.number())
    );
    assert_eq!(callers(&cloud), ["profile"]);
    let log = world.ftl(&["logs"]).success().stdout;
    assert_eq!(
        log.matches("sts.eu-west-1.amazonaws.com allowed").count(),
        1,
        "{log}"
    );
}

#[test]
fn claude_code_edits_through_bedrock_by_signature_and_by_token() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    symlink(tool("claude"), world.outside("bin/claude")).unwrap();
    world.set("CLAUDE_CODE_USE_BEDROCK", "1");
    world.configure(
        json!({"network": cloud.network(), "tester": "bedrock/eu.amazon.nova-lite-v1:0"}),
    );
    let edits = |world: &World| {
        let task = world
            .ftl(&["code", "--json", "--timeout", "300", "say hello"])
            .success()
            .json();
        assert_eq!(
            (changes(&task), &task["denied"]),
            (vec!["added hello.txt".into()], &json!([]))
        );
    };
    use_langfuse(&mut world, &cloud);
    edits(&world);
    let traced = rows(&json!(spans(&cloud)), &["type", "name"]);
    for span in [
        "tool Write hello.txt",
        "generation agent",
        "generation tester",
    ] {
        assert!(
            traced.iter().any(|own| own == span),
            "no {span} in {traced:?}"
        );
    }
    world.configure(json!({"network": cloud.network()}));
    world
        .environment
        .retain(|name, _| !name.contains("ACCESS_KEY"));
    world
        .ftl(&["code", "hello"])
        .exits(4)
        .says("no AWS credentials")
        .says("AWS_BEARER_TOKEN_BEDROCK");
    world.set("AWS_BEARER_TOKEN_BEDROCK", &made_up("bedrock"));
    edits(&world);
    assert_eq!(callers(&cloud), ["host", "bearer"]);
}
