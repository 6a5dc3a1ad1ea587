//! The readers of requests and replies, on each provider's documented shapes.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, Request, header};
use hudsucker::Body;
use serde_json::{Value, json};

use super::body::UsageFilter;
use super::counts::Reading;
use super::reply::ReplyReader;
use super::request::ModelRequest;
use super::route::{Api, HostKind, Route};
use super::{Meter, MeterConfig};
use crate::domain::budget::Tokens;

const JSON: &str = "application/json";
const EVENTS: &str = "text/event-stream; charset=utf-8";
const AWS: &str = "application/vnd.amazon.eventstream";
/// Words of the model's that look like the end of a string and a count.
const TRAP: &str = "é\\\"}, \"usage\": {\"output_tokens\": 999}\\";

/// Every sample has 1,000 tokens of input, 600 of them from the cache, and 50 of output.
const EXPECTED: Tokens = Tokens {
    input: 1000,
    cache_read: 600,
    cache_write: 0,
    cache_write_hour: 0,
    output: 50,
};

fn read<'a>(kind: &str, pieces: impl IntoIterator<Item = &'a [u8]>) -> Reading {
    let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, kind.parse().unwrap())]);
    let mut reader = ReplyReader::new(&headers);
    pieces.into_iter().for_each(|piece| reader.push(piece));
    reader.reading()
}

fn events(all: &[Value], line_end: &str) -> Vec<u8> {
    let event = |data| format!(": {{\"ping\nevent: e\ndata: {data}\n\n").replace('\n', line_end);
    String::from_iter(all.iter().map(event)).into()
}

fn aws_events(all: &[Value]) -> Vec<u8> {
    let headers = b"\x0b:event-type\x07\x00\x02{\"";
    let message = |payload: &Value| {
        let payload = payload.to_string();
        let lengths = [16 + headers.len() + payload.len(), headers.len()];
        let lengths = lengths.map(|length| (length as u32).to_be_bytes()).concat();
        [
            &lengths[..],
            b"{{{{",
            headers,
            payload.as_bytes(),
            b"\"{[\\",
        ]
        .concat()
    };
    all.iter().flat_map(message).collect()
}

fn anthropic_stream() -> [Value; 3] {
    let usage = json!({"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 1});
    [
        json!({"type": "message_start", "message": {"content": [], "usage": usage}}),
        json!({"type": "content_block_delta", "delta": {"text": TRAP}}),
        json!({"type": "message_delta", "usage": {"output_tokens": 50}}),
    ]
}

fn samples() -> Vec<(&'static str, Vec<u8>)> {
    let whole = |value: Value| (JSON, format!("{value:#}").into_bytes());
    let anthropic =
        json!({"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 50});
    let tool = json!({"input": {"usage": {"input_tokens": 5000}, "deep": [[[[[[{"a": 1}]]]]]]}});
    let chat = json!({"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050,
        "prompt_tokens_details": {"cached_tokens": 600}});
    let mut both = chat.clone();
    both["cache_read_input_tokens"] = 600.into();
    both["completion_tokens"] = 20.into();
    let responses = json!({"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600},
        "output_tokens": 50, "output_tokens_details": {"reasoning_tokens": 30}});
    let gemini = |output| {
        json!({"usageMetadata": {"promptTokenCount": 1000, "cachedContentTokenCount": 600,
            "candidatesTokenCount": output, "thoughtsTokenCount": 30},
            "candidates": [{"content": {"parts": [{"text": TRAP}]}}]})
    };
    let converse = json!({"inputTokens": 400, "cacheReadInputTokens": 600, "outputTokens": 50});
    let steps = json!({"input_tokens": 100, "output_tokens": 10, "iterations": [
        {"input_tokens": 300, "cache_read_input_tokens": 600, "output_tokens": 40},
        {"input_tokens": 100, "output_tokens": 10}]});
    let chat_stream = [
        json!({"choices": [{"delta": {"content": TRAP}}], "usage": null}),
        json!({"choices": [], "usage": chat}),
    ];
    let responses_stream = [
        json!({"type": "response.output_text.delta", "delta": TRAP}),
        json!({"type": "response.completed", "response": {"usage": responses}}),
    ];
    let converse_stream = [
        json!({"delta": {"text": "x".repeat(70_000)}}),
        json!({"usage": converse}),
    ];
    let wrap = |event: Value| json!({"bytes": STANDARD.encode(event.to_string()), "p": "abc"});
    vec![
        whole(json!({"content": [tool, {"text": TRAP}], "usage": anthropic})),
        whole(json!({"usage/output_tokens": 999, "usage": chat})),
        whole(json!({"usage": both})),
        whole(json!({"usage": responses, "output": [{"text": TRAP}]})),
        whole(json!({"usage": converse})),
        whole(json!([gemini(5), gemini(20)])),
        (EVENTS, events(&anthropic_stream(), "\n")),
        (EVENTS, events(&vec![json!({"usage": steps}); 2], "\n")),
        (EVENTS, events(&chat_stream, "\n")),
        (EVENTS, events(&responses_stream, "\n")),
        (EVENTS, events(&[gemini(5), gemini(20)], "\r\n")),
        (AWS, aws_events(&converse_stream)),
        (AWS, aws_events(&anthropic_stream().map(wrap))),
    ]
}

fn split<'a>(mut bytes: &'a [u8], random: &mut fastrand::Rng) -> Vec<&'a [u8]> {
    let longest = 1 << random.usize(..10);
    let mut pieces = Vec::new();
    while !bytes.is_empty() {
        let (piece, rest) = bytes.split_at(random.usize(..=longest).min(bytes.len()));
        pieces.push(piece);
        bytes = rest;
    }
    pieces
}

#[test]
fn every_providers_usage_is_read() {
    for (number, (kind, bytes)) in samples().iter().enumerate() {
        let reading = read(kind, [&bytes[..]]);
        let found = (reading.reported, reading.unreported_output);
        assert_eq!(found, (EXPECTED, 0), "sample {number}");
    }
    let ollama = b"{\"response\":\"hi\"}\n{\"prompt_eval_count\":7,\"eval_count\":3}\n";
    let Tokens { input, output, .. } = read("application/x-ndjson", [&ollama[..]]).reported;
    assert_eq!((input, output), (7, 3));
}

#[test]
fn any_split_of_a_whole_cut_or_damaged_reply_gives_the_same_count() {
    let samples = samples();
    for seed in 0..600 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (kind, mut bytes) = random.choice(&samples).unwrap().clone();
        let place = random.usize(..bytes.len());
        match seed % 3 {
            0 => bytes.truncate(place),
            1 => bytes[place] = random.u8(..),
            _ => {}
        }
        let in_pieces = read(kind, split(&bytes, &mut random));
        assert_eq!(in_pieces, read(kind, [&bytes[..]]), "seed {seed}");
    }
}

#[test]
fn text_after_the_last_count_is_estimated() {
    let [start, ..] = anthropic_stream();
    let mut bytes = events(&[start, json!({"delta": {"text": "x".repeat(30)}})], "\n");
    bytes.extend(br#"data: {"id": "not output", "delta": {"text": "cut of"#);
    let reading = read(EVENTS, [&bytes[..]]);
    assert_eq!(
        (reading.reported.output, reading.unreported_output),
        (1, 12)
    );
}

#[test]
fn only_the_chunk_of_usage_is_taken_out_of_a_stream() {
    let quoted = json!({"choices": [{"delta": {"content": r#""choices":[],"prompt_tokens""#}}]});
    let long = json!({"choices": [{"delta": {"content": "x".repeat(20_000)}}]});
    let kept = format!("data: {quoted}\n\ndata: {long}\n\n");
    let usage = json!({"choices": [], "usage": {"prompt_tokens": 1}});
    let stream = format!("{kept}data: {usage}\n\ndata: [DONE]\n\n");
    for seed in 0..20 {
        let mut filter = UsageFilter::default();
        let pieces = split(stream.as_bytes(), &mut fastrand::Rng::with_seed(seed));
        let passed = Vec::from_iter(pieces.into_iter().flat_map(|piece| filter.push(piece)));
        assert_eq!(passed, format!("{kept}\ndata: [DONE]\n\n").as_bytes());
    }
}

#[test]
fn a_request_is_free_counted_or_uncountable_by_its_host_and_path() {
    use HostKind::{Agents, Provider, Secrets};
    use Route::{Counted, Free, Uncountable};
    for (kind, path, expected) in [
        (
            Provider,
            "/v1/messages?beta=true",
            Counted(Api::ModelInBody),
        ),
        (Provider, "/v1//%4dessages/", Counted(Api::ModelInBody)),
        (Provider, "/model/a%2Fb/invoke", Counted(Api::ModelInPath)),
        (Provider, "/v1/messages/count_tokens", Free),
        (Provider, "/api/event_logging/batch", Free),
        (Provider, "/v1/messages;/count_tokens", Uncountable),
        (Provider, "/v1/messages/batches", Uncountable),
        (Provider, "/v1/images/generations", Uncountable),
        (Agents, "/api/infer", Counted(Api::Unknown)),
        (Agents, "/v1/batches", Uncountable),
        (Secrets, "/v1/charges", Free),
        (Secrets, "/chat/completions", Counted(Api::ChatCompletions)),
    ] {
        let (head, ()) = Request::post(path).body(()).unwrap().into_parts();
        assert_eq!(Route::of(kind, &head, true), expected, "{path}");
    }
    let (head, ()) = Request::get("/v1/responses").body(()).unwrap().into_parts();
    assert_eq!(Route::of(Provider, &head, false), Free);
}

#[test]
fn a_request_gives_its_model_and_the_most_that_it_can_write() {
    let read = |api, path, body: &str| {
        let request = ModelRequest::read(HostKind::Secrets, api, path, body.as_bytes())?;
        Some(format!("{:?} {}", request.models, request.max_output))
    };
    let in_body = |body| read(Api::ModelInBody, "/v1/messages", body);
    let two = in_body(r#"{"model": "m", "max_tokens": 10, "n": 2}"#);
    assert_eq!(two.unwrap(), r#"["m"] 20"#);
    let repeated = in_body(r#"{"model": "cheap", "model": "dear"}"#);
    assert_eq!(repeated.unwrap(), "[] 128000");
    assert_eq!(in_body(r#"{"to": "+1555", "text": "an SMS"}"#), None);

    assert_eq!(in_body(r#"{"stream": "general", "text": "hi"}"#), None);
    assert_eq!(in_body("To=1555&Body=hi"), None);
}

#[tokio::test]
async fn what_a_client_leaves_unread_is_counted() {
    let (sender, mut totals) = tokio::sync::mpsc::unbounded_channel();
    let meter = Arc::new(Meter::new(MeterConfig {
        budget: Default::default(),
        prices: Default::default(),
        spent: None,
        model: None,
        on_spent: Box::new(move |total| sender.send(total).unwrap_or_default()),
    }));
    let request = ModelRequest::read(HostKind::Agents, Api::ModelInBody, "/messages", b"{}");
    let call = meter.admit(request.unwrap()).await.unwrap();
    let (head, ()) = Request::new(()).into_parts();
    let answer = |_: Request<Body>| async { Ok(http::Response::new(())) };
    assert!(call.send(head, "{}".into(), answer).await.is_ok());
    drop(call.count(Body::from(r#"{"usage": {"output_tokens": 50}}"#)));
    assert_eq!(totals.recv().await.unwrap().output_tokens, 50);
}

#[test]
fn only_the_apis_own_field_limits_the_output() {
    let body = br#"{"max_tokens": 1, "max_completion_tokens": 2, "max_output_tokens": 3,
        "generationConfig": {"maxOutputTokens": 4}, "inferenceConfig": {"maxTokens": 5}}"#;
    for (api, path, expected) in [
        (Api::ModelInBody, "/v1/messages", 1),
        (Api::ChatCompletions, "/v1/chat/completions", 2),
        (Api::ModelInBody, "/v1/responses", 3),
        (Api::ModelInPath, "/v1/models/m:generateContent", 4),
        (Api::ModelInPath, "/model/m/converse-stream", 5),
        (Api::ModelInPath, "/model/us.anthropic.m-v1:0/invoke", 1),
        (Api::ModelInPath, "/model/m/invoke", 128_000),
        (Api::ModelInBody, "/api/chat", 128_000),
        (Api::Unknown, "/infer", 128_000),
    ] {
        let request = ModelRequest::read(HostKind::Agents, api, path, body).unwrap();
        assert_eq!(request.max_output, expected, "{path}");
    }
}

#[test]
fn a_request_gives_every_model_that_may_answer() {
    let body = br#"{"model": "a", "models": ["b"]}"#;
    for (api, path, expected) in [
        (Api::ChatCompletions, "/v1/chat/completions", "a b"),
        (
            Api::ChatCompletions,
            "/openai/deployments/d/chat/completions",
            "d a b",
        ),
        (Api::ModelInPath, "/v1/models/m:generateContent", "m"),
        (Api::ModelInPath, "/model/m/converse-stream", "m"),
    ] {
        let request = ModelRequest::read(HostKind::Secrets, api, path, body).unwrap();
        assert_eq!(request.models.join(" "), expected, "{path}");
    }
}
