use serde_json::{Value, json};

use super::Cloud;
use crate::support::{World, rows};

fn writes(cloud: &Cloud) -> Vec<String> {
    let mut actions = rows(&json!(cloud.seen("")), &["action"]);
    actions.retain(|action| action.contains(":Create") || action.contains(":Put"));
    actions
}

fn settings(world: &World) -> Value {
    serde_json::from_str(&world.read(".ftlconfig")).unwrap()
}

#[test]
fn the_wizard_shows_its_plan_makes_each_thing_once_and_leaves_settings_that_work() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    world.configure(json!({"timeout": 600, "dynamodb_table": "audit"}));
    let bucket = format!("ftl-{}-eu-west-1", cloud.number());
    world
        .ftl(&["config", "--aws"])
        .exits(2)
        .says(&format!("create  S3 bucket {bucket}"))
        .says("--yes");
    world.ftl_with_input(&["--config", "aws"], "n\n").exits(1);
    assert_eq!(writes(&cloud), [""; 0]);

    world
        .ftl(&["config", "--aws", "--yes", "--secrets-prefix", "/app/"])
        .success();
    let expected = json!({
        "timeout": 600, "dynamodb_table": "audit", "snapshot_backend": "s3", "s3_bucket": bucket,
        "cloudwatch_log_group": "/ftl/project", "guardrail_id": "made1", "guardrail_version": "1",
        "secrets_manager_prefix": "/app/",
    });
    assert_eq!(settings(&world), expected);
    let block = cloud.call("s3", "get_public_access_block", json!({"Bucket": bucket}));
    assert!(
        !block["PublicAccessBlockConfiguration"]
            .to_string()
            .contains("false")
    );
    assert!(
        cloud
            .call("s3", "get_bucket_encryption", json!({"Bucket": bucket}))
            .to_string()
            .contains("AES256")
    );

    // Without the settings, it finds all of that again.
    let made = writes(&cloud);
    world.configure(
        json!({"timeout": 600, "dynamodb_table": "audit", "secrets_manager_prefix": "/app/"}),
    );
    world
        .ftl_with_input(&["config", "--aws"], "y\n")
        .success()
        .says("keep    Bedrock guardrail");
    assert_eq!((writes(&cloud), settings(&world)), (made, expected));

    let ran = world
        .ftl(&[
            "run",
            "--",
            "sh",
            "-c",
            "printf 'glpat-%020d' 7 > token.txt",
        ])
        .success();
    assert!(!ran.stderr.contains("not reach"), "{}", ran.stderr);
    ran.says("the pattern gitlab-token");

    let payment = world.task("payment", "echo 4111 1111 1111 1111 > card.txt");
    assert_eq!(rows(&payment["findings"], &["rule"]), [""; 0]);
    let created = rows(&json!(cloud.seen("bedrock:CreateGuardrail")), &["body"]);
    assert!(created[0].contains("AWS_SECRET_KEY") && !created[0].contains("PASSWORD"));
}

#[test]
fn the_wizard_names_every_missing_permission_and_finishes_on_the_next_run() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    let deny = |actions: &[&str]| {
        cloud.fail(Value::from_iter(
            actions
                .iter()
                .map(|action| (*action, json!([403, "AccessDenied", null]))),
        ));
        let ran = world.ftl(&["config", "--aws", "--yes"]).exits(4);
        actions.iter().fold(ran, |ran, action| {
            ran.says(&format!("AWS denied {action} "))
        });
    };
    deny(&[
        "s3:ListBucket",
        "logs:DescribeLogGroups",
        "bedrock:ListGuardrails",
    ]);
    assert_eq!(writes(&cloud), [""; 0]);
    deny(&[
        "s3:PutBucketPublicAccessBlock",
        "bedrock:CreateGuardrailVersion",
    ]);
    assert_eq!(
        settings(&world),
        json!({"cloudwatch_log_group": "/ftl/project"})
    );

    cloud.fail(json!({}));
    let before = writes(&cloud).len();
    world.ftl(&["config", "--aws", "--yes"]).success();
    assert_eq!(
        writes(&cloud)[before..],
        [
            "s3:PutBucketPublicAccessBlock",
            "bedrock:CreateGuardrailVersion"
        ]
    );
    assert_eq!(settings(&world)["snapshot_backend"], "s3");
}
