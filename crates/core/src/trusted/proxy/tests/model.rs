//! What the proxy lets through to the model's host.

use http::Request;
use serde_json::json;

use super::rig::*;
use crate::trusted::proxy::exchange::MAX_BUFFERED_BODY;
use crate::trusted::proxy::model::{ModelGuard, is_networked_api, reaches_the_web};
use crate::trusted::proxy::{DenialReason, ModelRoute, Origin};

const URL: &str = "https://model.test/v1/messages";
const FETCH: &str = r#"{"tools":[{"type":"web_fetch_20250910","name":"web_fetch"}]}"#;

#[tokio::test]
async fn only_the_tasks_own_key_is_taken() {
    let mock = Mock::echo().await;
    let rig = Setup::default().start(&mock).await;
    let ours = format!("x-api-key: {}", rig.model_shadow);
    for foreign in [
        "x-api-key: theirs",
        "Authorization: Bearer theirs",
        "x_api_key: theirs",
        &format!("{ours},theirs"),
    ] {
        rig.curl(&["-H", &ours, "-H", foreign, URL]).await;
    }
    rig.curl(&["-H", &ours, &format!("{URL}?%6bey=theirs")])
        .await;
    assert_eq!(
        (rig.reasons(), mock.count()),
        (vec![DenialReason::ForeignCredential; 5], 0)
    );

    let body = json!({"messages": [{"content": rig.model_shadow}]}).to_string();
    rig.curl(&["-H", &ours, "-b", "session=theirs", "-d", &body, URL])
        .await;
    let seen = mock.last();
    assert_eq!(seen.headers()["x-api-key"], MODEL_KEY);
    assert_eq!(
        (seen.body(), seen.headers().get("cookie")),
        (&body.into(), None)
    );
}

#[tokio::test]
async fn no_host_of_the_agents_takes_another_secret_or_a_presigned_request() {
    let mock = Mock::echo().await;
    let setup = Setup {
        other_hosts: vec!["model.test", "other.test"],
        ..Setup::default()
    };
    let rig = setup.start(&mock).await;
    for url in [URL, "https://other.test/"] {
        for key in ["theirs", &rig.shadow] {
            rig.curl(&["-H", &format!("x-api-key: {key}"), url]).await;
        }
        for parameter in ["X-Amz-Credential", "X-Amz-Signature"] {
            rig.curl(&[&format!("{url}?{parameter}=theirs")]).await;
        }
        rig.curl(&["-H", &format!("x-api-key: {}", rig.model_shadow), url])
            .await;
        assert_eq!(mock.last().headers()["x-api-key"], MODEL_KEY);
    }
    assert_eq!(
        (rig.reasons(), mock.count()),
        (vec![DenialReason::ForeignCredential; 8], 2)
    );
}

#[tokio::test]
async fn a_key_in_a_hosts_name_is_not_asked_about_or_shown() {
    let mock = Mock::echo().await;
    let allowed = format!("{MODEL_KEY}.open.test");
    let unknown = format!("{MODEL_KEY}.test");
    let route = json!({format!("{allowed}:443"): format!("127.0.0.1:{}", mock.port)});
    let setup = Setup {
        network: json!({"allow": ["GET *.open.test"], "connect_to": route}),
        distrusts_mock: true,
        ..Setup::default()
    };
    let rig = setup.start(&mock).await;
    for host in [allowed, unknown] {
        rig.curl(&[&format!("https://{host}/")]).await;
    }
    let Watcher {
        asked,
        denials,
        failures,
        ..
    } = &*rig.watcher;
    let told = format!("{asked:?} {denials:?} {failures:?}");
    assert_eq!(told.matches("holds a secret").count(), 2, "{told}");
    assert!(!told.contains(&MODEL_KEY.to_lowercase()), "{told}");
}

#[test]
fn provider_side_fetching_is_told_from_search_and_from_talk_about_it() {
    for hostile in [
        FETCH,
        r#"{"mcp_servers":[{"url":"https://a.test"}]}"#,
        r#"{"tools":[{"type":"mcp","server_url":"https://a.test"}]}"#,
        r#"{"tools":[{"\u0074ype":"web\u005ffetch"}],"tools":[]}"#,
        r#"{"requests":[{"params":{"messages":[{"content":[{"source":{"type":"url"}}]}]}}]}"#,
        r#"{"input":[{"content":[{"file_url":"https://a.test"}]}]}"#,
        r#"{"messages":[{"content":[{"image_url":{"url":"https://a.test"}}]}]}"#,
        r#"{"tools":[{"type":"shell","environment":{"network_policy":{"type":"allowlist"}}}]}"#,
        r#"{"content":[{"document":{"source":{"s3Location":{"uri":"s3://private/a.txt"}}}}]}"#,
        r#"{"x":NaN,"tools":[{"type":"mcp"}]}"#,
        &format!("\u{feff}{FETCH}"),
        &format!("{{}}\n{FETCH}"),
        &format!("{}{FETCH}", "[".repeat(500)),
    ] {
        assert!(reaches_the_web(hostile.as_bytes()), "{hostile}");
    }
    for innocent in [
        r#"{"tools":[{"type":"web_search_20250305"},{"type":"web_search"}],"mcp_servers":[],"n":-1.5,"a":null}"#,
        r#"{"tools":[{"name":"mcp__local__fetch","input_schema":{"properties":{"x":{"type":"url"}}}}]}"#,
        r#"{"content":[{"type":"tool_use","input":{"type":"mcp","image_url":"https://a.test"}}]}"#,
        r#"{"content":[{"image_url":{"url":"data:image/png;base64,AA","detail":"low"}}]}"#,
        &json!({"messages": [{"content": FETCH}]}).to_string(),
        "url=plain text",
    ] {
        assert!(!reaches_the_web(innocent.as_bytes()), "{innocent}");
    }
}

#[tokio::test]
async fn what_cannot_be_checked_is_refused_until_the_setting_allows_it() {
    let mock = Mock::echo().await;
    let rig = Setup::default().start(&mock).await;
    rig.curl(&["-d", FETCH, URL]).await;
    let mut sender = rig.h2("model.test").await;
    for body in [FETCH.into(), vec![b' '; MAX_BUFFERED_BODY + 1]] {
        let request = Request::post(URL)
            .header("content-encoding", "gzip")
            .body(gzip(&body).into());
        sender.send_request(request.unwrap()).await.unwrap();
    }
    assert!(
        rig.curl(&["--http1.1", "-H", "Upgrade: websocket", URL])
            .await
            .contains("HTTP/1.1 426")
    );
    assert_eq!(
        rig.reasons(),
        [
            DenialReason::ProviderFetch,
            DenialReason::ProviderFetch,
            DenialReason::TooLarge,
            DenialReason::ModelWebsocket
        ]
    );
    assert_eq!(mock.count(), 0);

    let rig = Setup {
        network: json!({"provider_fetch": true}),
        ..Setup::default()
    }
    .start(&mock)
    .await;
    rig.curl(&["-d", FETCH, URL]).await;
    assert_eq!(mock.last().body(), FETCH);
}

#[tokio::test]
async fn a_gateway_on_localhost_gets_the_key_and_is_not_otherwise_reachable() {
    let provider = Mock::echo().await;
    let gateway = Mock::echo().await;
    let base = format!("http://localhost:{}/llm/", gateway.port);
    let rig = Setup {
        gateway: Some(base.clone()),
        ..Setup::default()
    }
    .start(&provider)
    .await;
    let ours = format!("Authorization: Bearer {}", rig.model_shadow);
    let reply = rig
        .curl(&["-H", &ours, "-d", "{}", &format!("{URL}?beta=true")])
        .await;
    let seen = gateway.last();
    assert_eq!(seen.uri(), "/llm/v1/messages?beta=true");
    assert_eq!(
        seen.headers()["authorization"],
        format!("Bearer {MODEL_KEY}")
    );
    assert_eq!(
        seen.headers()["host"],
        format!("localhost:{}", gateway.port)
    );
    assert!(reply.contains(&rig.model_shadow) && !reply.contains(MODEL_KEY));

    rig.curl(&[&base]).await;
    rig.curl(&["--path-as-is", "https://model.test/%2e%2e/admin"])
        .await;
    assert_eq!(
        rig.reasons(),
        [DenialReason::PrivateAddress, DenialReason::Malformed]
    );
    assert_eq!((provider.count(), gateway.count()), (0, 1));
}

#[test]
fn hosted_agents_and_containers_count_as_fetching() {
    for path in ["/v1/sessions", "//v1/./%41gents/a", "/containers"] {
        assert!(is_networked_api(path), "{path}");
    }
    for path in ["/v1/messages", "/v1/responses/sessions", "/v1/models", "/"] {
        assert!(!is_networked_api(path), "{path}");
    }
}

#[test]
fn a_gateways_path_means_what_its_providers_base_url_does() {
    for (host, expected) in [
        ("api.openai.com", "/llm/v2/models?a"),
        ("api.anthropic.com", "/llm/v2/v1/models?a"),
    ] {
        let gateway = Some("http://localhost:4000/llm/v2/".into());
        let model = ModelGuard::new(
            &ModelRoute {
                host: host.parse().unwrap(),
                other_hosts: Vec::new(),
                gateway,
                headers: None,
            },
            false,
        )
        .unwrap();
        let origin = Origin::of(&format!("https://{host}").parse().unwrap()).unwrap();
        assert_eq!(
            model.gateway_route(&origin, "/v1/models?a").unwrap().1,
            expected
        );
    }
}
