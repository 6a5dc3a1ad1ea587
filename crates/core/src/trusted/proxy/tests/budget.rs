//! Calls to a model, as the proxy counts them and holds them to a budget.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use hudsucker::Body;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::rig::*;
use crate::domain::budget::Prices;
use crate::domain::task::Usage;
use crate::trusted::proxy::{DenialReason, Meter, MeterConfig, Refusal};

const URL: &str = "https://model.test/v1/messages";
const CALL: &str = r#"{"model": "claude-haiku-4-5", "max_tokens": 100, "stream": true}"#;
const USAGE: &str = r#"{"usage": {"input_tokens": 30, "output_tokens": 20}}"#;
const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];

struct Metered {
    rig: Rig,
    meter: Arc<Meter>,
    totals: mpsc::UnboundedReceiver<Usage>,
}

async fn start(mock: &Mock, budget: Value) -> Metered {
    let (sender, totals) = mpsc::unbounded_channel();
    let meter = Arc::new(Meter::new(MeterConfig {
        budget: serde_json::from_value(budget).unwrap(),
        prices: Prices::default(),
        spent: None,
        model: None,
        on_spent: Box::new(move |total| sender.send(total).unwrap_or_default()),
    }));
    let setup = Setup {
        network: json!({"provider_fetch": true}),
        meter: Some(meter.clone()),
        ..Setup::default()
    };
    let rig = setup.start(mock).await;
    Metered { rig, meter, totals }
}

impl Metered {
    fn tokens(&self) -> Option<(u64, u64)> {
        let total = self.meter.total()?;
        Some((total.input_tokens, total.output_tokens))
    }
}

async fn answering(body: &'static str) -> Mock {
    Mock::start(move |_| Response::new(Body::from(body))).await
}

fn event(data: &str) -> Result<Frame<Bytes>, hudsucker::Error> {
    Ok(Frame::data(format!("data: {data}\n\n").into()))
}

#[tokio::test]
async fn a_compressed_reply_is_counted_and_the_next_call_is_refused_for_good() {
    let mock = Mock::start(|_| {
        let reply = Response::builder().header("content-encoding", "gzip");
        reply.body(Body::from(gzip(USAGE.as_bytes()))).unwrap()
    });
    let mock = mock.await;
    let metered = start(&mock, json!({"dollars": 0.00013})).await;
    assert!(metered.rig.curl(&["-d", CALL, URL]).await.ends_with(USAGE));
    assert_eq!(metered.tokens(), Some((30, 20)));
    assert_eq!(metered.meter.refusal(), None);

    let refused = metered.rig.curl(&["-d", CALL, URL]).await;
    for part in ["HTTP/2 400", "over-budget", "x-should-retry: false"] {
        assert!(refused.contains(part), "{refused}");
    }
    assert!(matches!(metered.meter.refused().await, Refusal::Reached(_)));
    assert_eq!(mock.count(), 1);
}

#[tokio::test]
async fn a_stream_is_passed_on_at_once_and_counts_when_it_is_cut_off() {
    let (mock, mut feeds) = fed_mock(EVENTS).await;
    let mut metered = start(&mock, json!({})).await;
    let mut client = metered.rig.h2("model.test").await;
    let request = Request::post(URL).body(Body::from(CALL)).unwrap();
    let mut body = client.send_request(request).await.unwrap().into_body();
    let feed = feeds.recv().await.unwrap();
    for data in [
        r#"{"message": {"usage": {"input_tokens": 30, "output_tokens": 1}}}"#,
        r#"{"delta": {"text": "twelve bytes"}}"#,
    ] {
        feed.send(event(data)).unwrap();
        let frame = body.frame().await.unwrap().unwrap();
        assert_eq!(frame.into_data().unwrap(), format!("data: {data}\n\n"));
    }
    assert_eq!(metered.tokens(), Some((30, 5)));
    drop(body);
    assert_eq!(metered.totals.recv().await, metered.meter.total());
    assert_eq!(metered.tokens(), Some((30, 5)));
}

#[tokio::test]
async fn parallel_calls_pass_the_budget_by_at_most_one() {
    let mock = answering(USAGE).await;
    let metered = start(&mock, json!({"tokens": 420})).await;
    let calls = (0..24).map(|_| metered.rig.curl(&["-d", CALL, URL]));
    futures_util::future::join_all(calls).await;
    assert_eq!((mock.count(), metered.tokens()), (9, Some((270, 180))));
    assert_eq!(metered.rig.reasons(), [DenialReason::OverBudget; 15]);
    assert!(metered.rig.proxy.denied().is_empty());
}

#[tokio::test]
async fn calls_run_together_while_the_budget_has_room_and_then_wait() {
    let (mock, mut feeds) = fed_mock(EVENTS).await;
    let metered = start(&mock, json!({"tokens": 300})).await;
    let mut client = metered.rig.h2("model.test").await;
    let mut call = || client.send_request(Request::post(URL).body(Body::from(CALL)).unwrap());
    let open = [call().await.unwrap(), call().await.unwrap()];
    let mut third = Box::pin(call());
    // A whole other request has time to pass, and the third call has still not been sent.
    metered.rig.curl(&["-I", URL]).await;
    assert!((&mut third).now_or_never().is_none());
    assert_eq!(mock.count(), 3);

    feeds.recv().await.unwrap().send(event(USAGE)).unwrap();
    assert!(third.await.unwrap().status().is_success());
    drop(open);
}

#[tokio::test]
async fn a_reply_without_usage_is_estimated_and_an_error_costs_nothing() {
    let mock = Mock::start(|seen| match seen.uri().query() {
        Some("error") => Response::builder().status(529).body(Body::empty()).unwrap(),
        _ => Response::new(Body::from(r#"{"content": [{"text": "twelve bytes"}]}"#)),
    });
    let metered = start(&mock.await, json!({"tokens": 1000})).await;
    let failing = format!("{URL}?error");
    metered.rig.curl(&["-d", CALL, &failing]).await;
    assert_eq!(metered.tokens(), None);
    metered.rig.curl(&["-d", CALL, URL]).await;
    assert_eq!(metered.tokens(), Some((CALL.len().div_ceil(3) as u64, 4)));
}

#[tokio::test]
async fn an_unknown_api_is_estimated_only_under_a_budget() {
    let mock = answering("twelve bytes").await;
    for (budget, expected) in [(json!({}), None), (json!({"tokens": 99}), Some((2, 4)))] {
        let metered = start(&mock, budget).await;
        let request = ["-d", "hello", "https://model.test/infer"];
        metered.rig.curl(&request).await;
        assert_eq!(metered.tokens(), expected);
    }
}

#[tokio::test]
async fn a_budget_refuses_what_it_cannot_count_or_price_before_it_is_sent() {
    let mock = answering(USAGE).await;
    let batches = format!("{URL}/batches");
    let requests: [&[&str]; 4] = [
        &["--http1.1", "-H", "Upgrade: websocket", URL],
        &["-d", CALL, &batches],
        &["-d", r#"{"model": "gpt-5", "background": true}"#, URL],
        &["-d", r#"{"model": "mine"}"#, URL],
    ];
    let limited = start(&mock, json!({"dollars": 5})).await;
    for request in requests {
        limited.rig.curl(request).await;
    }
    let expected = [
        DenialReason::ModelWebsocket,
        DenialReason::Uncountable,
        DenialReason::Uncountable,
        DenialReason::UnknownPrice,
    ];
    assert_eq!((limited.rig.reasons(), mock.count()), (expected.into(), 0));

    let unlimited = start(&mock, json!({})).await;
    for request in requests {
        unlimited.rig.curl(request).await;
    }
    assert_eq!(mock.count(), 4);
    assert_eq!(Vec::from_iter(unlimited.meter.take_unpriced()), ["mine"]);
}

#[tokio::test]
async fn a_chat_stream_is_asked_for_its_usage_which_the_client_never_sees() {
    let mock = Mock::start(|seen| {
        let request: Value = serde_json::from_slice(seen.body()).unwrap();
        assert_eq!(request["stream_options"], json!({"include_usage": true}));
        let usage = json!({"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 3}});
        let reply = Response::builder().header(EVENTS[0].0, EVENTS[0].1);
        let stream = format!("data: {usage}\n\ndata: [DONE]");
        reply.body(Body::from(stream)).unwrap()
    });
    let metered = start(&mock.await, json!({"tokens": 1000})).await;
    let url = "https://api.test/v1/chat/completions";
    let unasked = metered.rig.curl(&["-d", CALL, url]).await;
    assert!(unasked.ends_with("\r\n\r\n\ndata: [DONE]"), "{unasked}");
    let asking = r#"{"stream": true, "stream_options": {"include_usage": true}}"#;
    let asked = metered.rig.curl(&["-d", asking, url]).await;
    assert!(asked.contains("prompt_tokens"), "{asked}");
    assert_eq!(metered.tokens(), Some((14, 6)));
}

#[tokio::test]
async fn a_server_that_refuses_the_option_for_usage_gets_the_request_as_it_was() {
    let mock = Mock::start(|seen| {
        let status = if seen.body() == CALL { 200 } else { 422 };
        let reply = Response::builder().status(status);
        reply.body(Body::from(USAGE)).unwrap()
    });
    let mock = mock.await;
    let metered = start(&mock, json!({})).await;
    let request = ["-d", CALL, "https://model.test/v1/chat/completions"];
    assert!(metered.rig.curl(&request).await.contains("HTTP/2 200"));
    assert_eq!((mock.count(), metered.tokens()), (2, Some((30, 20))));
}

#[tokio::test]
async fn a_reply_that_is_not_streamed_and_is_cut_off_counts_all_that_it_could_write() {
    let (mock, mut feeds) = fed_mock(&[]).await;
    let mut metered = start(&mock, json!({"tokens": 1000})).await;
    let mut client = metered.rig.h2("model.test").await;
    let call = Body::from(r#"{"model": "m", "max_tokens": 100}"#);
    let request = Request::post(URL).body(call).unwrap();
    let mut body = client.send_request(request).await.unwrap().into_body();
    let feed = feeds.recv().await.unwrap();
    feed.send(event(r#"{"text": "the start"#)).unwrap();
    body.frame().await.unwrap().unwrap();
    drop(body);
    assert_eq!(metered.totals.recv().await.unwrap().output_tokens, 100);
}

#[tokio::test]
async fn a_budget_refuses_a_call_that_does_not_parse() {
    let mock = answering(USAGE).await;
    let metered = start(&mock, json!({"tokens": 1000})).await;
    for body in [
        r#"{"model": "a", "model": "b"}"#,
        r#"{"\u006dodel": "a", "stream": 1}"#,
        r#"{"\u006dodel": "a", "top_p": NaN}"#,
    ] {
        let request = ["-d", body, "https://api.test/v1/responses"];
        metered.rig.curl(&request).await;
    }
    assert_eq!(metered.rig.reasons(), [DenialReason::Uncountable; 3]);
    assert_eq!(mock.count(), 0);
}

#[tokio::test]
async fn a_deployment_needs_a_price_and_the_dearer_model_counts() {
    let mock = answering(USAGE).await;
    let metered = start(&mock, json!({"dollars": 5})).await;
    for name in ["claude-haiku-4-5", "mine"] {
        let url = format!("https://api.test/openai/deployments/{name}/chat/completions");
        let request = ["-d", r#"{"model": "gpt-4o-mini"}"#, &url];
        metered.rig.curl(&request).await;
    }
    let dollars = metered.meter.total().unwrap().dollars.unwrap();
    assert!((dollars - 0.00013).abs() < 1e-9, "{dollars}");
    let refusal = Refusal::UnknownPrice(Some("mine".into()));
    assert_eq!(metered.meter.refusal(), Some(refusal));
}

#[tokio::test]
async fn an_upload_to_a_secrets_host_passes_as_it_is() {
    let mock = answering("stored").await;
    for (budget, option, value) in [
        (json!({}), "-X", "POST"),
        (json!({"tokens": 9}), "-X", "PUT"),
        (json!({"tokens": 9}), "-H", "content-type: multipart/mixed"),
    ] {
        let metered = start(&mock, budget).await;
        let url = "https://api.test/v3/messages";
        let request = [
            option,
            value,
            "-H",
            "content-encoding: own",
            "-d",
            CALL,
            url,
        ];
        assert!(metered.rig.curl(&request).await.ends_with("stored"));
        assert_eq!(mock.last().headers()["content-encoding"], "own");
        assert_eq!(metered.tokens(), None);
    }
}

#[tokio::test]
async fn a_call_that_fails_is_free_only_if_it_never_left() {
    use tokio::io::AsyncReadExt;

    let mock = answering(USAGE).await;
    let (listener, port) = listen().await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let _ = stream.read_u8().await;
        }
    });
    let meter = start(&mock, json!({})).await.meter;
    let server = format!("127.0.0.1:{port}");
    let setup = Setup {
        network: json!({
            "allow": ["api.test:80"],
            "connect_to": {"api.test:443": server, "api.test:80": server},
        }),
        meter: Some(meter.clone()),
        ..Setup::default()
    };
    let rig = setup.start(&mock).await;
    // Over TLS the server hangs up in the handshake, and otherwise once the request arrives.
    for (scheme, is_counted) in [("https", false), ("http", true)] {
        let url = format!("{scheme}://api.test/v1/messages");
        assert!(rig.curl(&["-d", CALL, &url]).await.contains("502"));
        assert_eq!(meter.total().is_some(), is_counted, "{scheme}");
    }
}

#[tokio::test]
async fn small_compressed_calls_that_wait_do_not_use_up_the_buffer() {
    let (mock, _feeds) = fed_mock(EVENTS).await;
    let metered = start(&mock, json!({"tokens": 1})).await;
    let mut client = metered.rig.h2("model.test").await;
    let mut call = |body: &str| {
        let request = Request::post(URL).header("content-encoding", "gzip");
        client.send_request(request.body(Body::from(gzip(body.as_bytes()))).unwrap())
    };
    let _open = call(CALL).await.unwrap();
    let _waiting = Vec::from_iter((0..16).map(|_| call(CALL)));
    // This one is refused only once its body has been read.
    let last = call(r#"{"model": "m", "background": true}"#);
    let reply = tokio::time::timeout(std::time::Duration::from_secs(60), last).await;
    assert_eq!(reply.unwrap().unwrap().status(), 403);
}
