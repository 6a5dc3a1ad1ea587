use serde_json::{Value, json};

use super::{Cloud, troubles};
use crate::support::{World, made_up, rows};

fn cloudwatch(cloud: &Cloud) -> Value {
    let found = cloud.call(
        "logs",
        "filter_log_events",
        json!({"logGroupName": "/ftl/app"}),
    );
    let parse = |event: &Value| {
        let message: Value = serde_json::from_str(event["message"].as_str().unwrap()).unwrap();
        let day = message["timestamp"].as_str().unwrap()[..10].replace('-', "/");
        assert_eq!(
            event["logStreamName"],
            format!("{day}/{}", message["trace_id"].as_str().unwrap())
        );
        message
    };
    found["events"]
        .as_array()
        .unwrap()
        .iter()
        .map(parse)
        .collect()
}

/// Each span's attributes, with its own fields beside them.
pub fn spans(cloud: &Cloud) -> Vec<Value> {
    let flatten = |request: &Value| {
        let mut span = request["body"].clone();
        for attribute in request["body"]["attributes"].as_array().unwrap() {
            let key = attribute["key"]
                .as_str()
                .unwrap()
                .replace("langfuse.", "")
                .replace("observation.", "");
            span[key] = attribute["value"]["stringValue"].clone();
        }
        span
    };
    cloud.seen("langfuse").iter().map(flatten).collect()
}

pub fn use_langfuse(world: &mut World, cloud: &Cloud) {
    world.set("LANGFUSE_HOST", &format!("{}/", cloud.url()));
    world
        .ftl(&["auth", "LANGFUSE_PUBLIC_KEY", "pk-lf-test"])
        .success();
    world
        .ftl(&["auth", "LANGFUSE_SECRET_KEY", &made_up("langfuse")])
        .success();
}

#[test]
fn cloudwatch_gets_each_event_once_even_after_trouble() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    world.configure(json!({"cloudwatch_log_group": "/ftl/app"}));
    for (number, (faults, words)) in troubles("logs:PutLogEvents").into_iter().enumerate() {
        cloud.fail(faults);
        let ran = world
            .ftl(&[
                "run",
                "--name",
                &format!("t{number}"),
                "--",
                "touch",
                "a.txt",
            ])
            .success();
        ran.says("have not reached CloudWatch").says(&words);
    }
    cloud.fail(json!({}));
    let before = cloud.seen("logs:PutLogEvents").len();
    assert!(
        !world
            .ftl(&["approve", "t0"])
            .success()
            .stderr
            .contains("CloudWatch")
    );
    // Two for each stream, the first of which finds it missing, and more only across midnight.
    assert!(cloud.seen("logs:PutLogEvents").len() - before <= 10);

    let events = cloudwatch(&cloud);
    let local = world.log(&[]);
    let own = events
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["trace_id"] == local[0]["trace_id"]);
    let own = Value::from_iter(own.cloned());
    let mut names = rows(&own, &["span_type", "name"]);
    names.sort();
    let sessions =
        ["review", "session_end", "session_start", "start"].map(|name| format!("session {name}"));
    let stages = ["agent", "boot", "collect", "snapshot"].map(|name| format!("stage {name}"));
    assert_eq!(names, [sessions, stages].concat());
    for event in own.as_array().unwrap() {
        assert_eq!(event["elapsed_ms"].is_u64(), event["span_type"] == "stage");
        assert_eq!(
            event["task"] == "touch a.txt",
            event["span_type"] == "session"
        );
    }
}

#[test]
fn another_clone_reads_the_audit_log_from_dynamodb() {
    let mut first = World::new();
    let cloud = Cloud::for_world(&mut first);
    first.configure(json!({"dynamodb_table": "audit", "test": "test -e a.txt"}));
    first.commit(&[]);
    cloud.fail(
        json!({"dynamodb:BatchWriteItem": [400, "ProvisionedThroughputExceededException", null]}),
    );
    let ran = first
        .ftl(&["run", "--name", "t", "--", "touch", "a.txt", ".envrc"])
        .success();
    ran.says("have not reached DynamoDB")
        .says("kept throttling");
    cloud.fail(json!({"unprocessed": true}));
    first.ftl(&["approve", "t"]).exits(1);
    first.ftl(&["approve", "t", "--allow", ".envrc"]).success();
    let local = first.log(&["--local"]);
    let expected = [
        "session_start null",
        "gate held",
        "session_end ok",
        "tests passed",
        "review refused",
        "review approved",
    ];
    assert_eq!(rows(&local, &["event", "result"]), expected);
    assert_eq!(
        rows(&local[1]["findings"], &["level", "path"]),
        ["hold .envrc"]
    );
    assert_eq!(local[5]["allowed"], json!([".envrc"]));
    assert_eq!(
        cloud.call("dynamodb", "scan", json!({"TableName": "audit"}))["Count"],
        6
    );
    assert_eq!(first.log(&[]), local);

    let mut other = World::without_repository();
    other.git(&["clone", "--quiet", first.cwd.to_str().unwrap(), "."]);
    cloud.admit(&mut other);
    other.ftl(&["trust", "--yes"]).success();
    assert_eq!(
        [other.log(&[]), other.log(&["--all"])],
        [local.clone(), local.clone()]
    );
    assert_eq!(
        other.log(&["-n", "3"]),
        json!(local.as_array().unwrap()[3..])
    );

    cloud.fail(json!({"dynamodb:Query": [400, "AccessDeniedException", null]}));
    let ran = first
        .ftl(&["logs"])
        .exits(4)
        .says("AWS denied dynamodb:Query");
    assert!(ran.stdout.contains("approved"));
}

#[test]
fn a_task_and_its_follow_up_are_one_trace_in_langfuse() {
    let mut world = World::new();
    let cloud = Cloud::for_world(&mut world);
    use_langfuse(&mut world, &cloud);
    world.set("LANGFUSE_SECRET_KEY", &made_up("wrong"));
    let ran = world
        .ftl(&["run", "--name", "t", "--", "touch", "a.txt"])
        .success();
    ran.says("Langfuse does not accept the keys");
    world.set("LANGFUSE_SECRET_KEY", "");
    cloud.fail(json!({"langfuse": [429, "TooMany", 2]}));
    let ran = world
        .ftl(&["run", "--continue", "t", "--", "false"])
        .exits(3);
    assert!(!ran.stderr.contains("Langfuse"), "{}", ran.stderr);

    let spans = spans(&cloud);
    let (roots, others): (Vec<_>, Vec<_>) = spans
        .iter()
        .cloned()
        .partition(|span| span["parentSpanId"].is_null());
    assert_eq!(
        rows(&json!(roots), &["trace.name", "input"]),
        ["t touch a.txt"]
    );
    for span in &others {
        assert_eq!(
            [&span["traceId"], &span["parentSpanId"]],
            [&roots[0]["traceId"], &roots[0]["spanId"]]
        );
    }
    let names = rows(&json!(others), &["name", "level"]);
    assert_eq!(names[..4], ["snapshot", "boot", "agent", "collect"]);
    assert_eq!(names.last().unwrap(), "follow-up ERROR");
    assert_eq!(
        cloud.seen("").len(),
        spans.len(),
        "AWS was called without a setting"
    );
}
