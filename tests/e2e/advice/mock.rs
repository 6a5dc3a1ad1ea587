//! A model on loopback whose replies a test chooses. It speaks the API that a request's path names.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn is_testers(&self) -> bool {
        self.body.contains("You write adversarial tests")
    }
}

#[derive(Clone)]
pub enum Answer {
    Text(String),
    /// A status, more headers, and a body.
    Raw(u16, String, String),
    /// Nothing, until the client leaves.
    Silence,
}

pub struct Mock {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    pub fn start(answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mock = Self {
            port: listener.local_addr().unwrap().port(),
            requests: Arc::default(),
        };
        let answer = Arc::new(answer);
        let requests = mock.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let answer = answer.clone();
                let requests = requests.clone();
                std::thread::spawn(move || {
                    let request = read(&stream)?;
                    requests.lock().unwrap().push(request.clone());
                    let (status, headers, body) = match answer(&request) {
                        Answer::Text(text) => wrap(&request, &text),
                        Answer::Raw(status, headers, body) => (status, headers, body),
                        Answer::Silence => return stream.read(&mut [0]).ok().map(drop),
                    };
                    let length = body.len();
                    write!(stream, "HTTP/1.1 {status} Mock\r\n{headers}content-length: {length}\r\nconnection: close\r\n\r\n{body}").ok()
                });
            }
        });
        mock
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    pub fn testers_prompts(&self) -> Vec<String> {
        let requests = self.requests().into_iter().filter(Request::is_testers);
        requests.map(|request| request.body).collect()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader
        .by_ref()
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty());
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let pair = |line: String| {
        line.split_once(": ")
            .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: BTreeMap<_, _> = lines.filter_map(pair).collect();
    let mut body = vec![
        0;
        headers
            .get("content-length")
            .map_or(0, |length| length.parse().unwrap())
    ];
    reader.read_exact(&mut body).ok()?;
    Some(Request {
        path,
        headers,
        body: String::from_utf8(body).unwrap(),
    })
}

pub const JSON: &str = "content-type: application/json\r\n";

fn wrap(request: &Request, text: &str) -> (u16, String, String) {
    let path = request.path.as_str();
    let asked: Value = serde_json::from_str(&request.body).unwrap_or_default();
    if asked["stream"] == true || path.contains(":streamGenerateContent") {
        return stream(path, text);
    }
    let body = match () {
        () if path.ends_with("/messages") => json!({
            "type": "message", "role": "assistant", "model": asked["model"], "stop_reason": "end_turn",
            "content": [{"type": "text", "text": text}], "usage": {"input_tokens": 7, "output_tokens": 3},
        }),
        () if path.ends_with("/chat/completions") => json!({
            "model": asked["model"], "usage": {"prompt_tokens": 7, "completion_tokens": 3},
            "choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}],
        }),
        () if path.ends_with(":generateContent") => gemini(text, Some("STOP")),
        () => ollama(text, true),
    };
    (200, JSON.into(), body.to_string())
}

fn gemini(text: &str, end: Option<&str>) -> Value {
    let mut reply = json!({"candidates": [{"content": {"role": "model", "parts": [{"text": text}]}}], "usageMetadata": {"promptTokenCount": 7}});
    end.into_iter()
        .for_each(|end| reply["candidates"][0]["finishReason"] = end.into());
    reply
}

fn ollama(text: &str, is_done: bool) -> Value {
    json!({"model": "mock", "message": {"role": "assistant", "content": text}, "done": is_done})
}

/// Sends `text` word by word.
fn stream(path: &str, text: &str) -> (u16, String, String) {
    let words = text.split_inclusive(' ');
    if path.ends_with("/api/chat") {
        let lines = words
            .map(|word| ollama(word, false))
            .chain([ollama("", true)]);
        return (
            200,
            "content-type: application/x-ndjson\r\n".into(),
            lines.map(|line| format!("{line}\n")).collect(),
        );
    }
    let data = |event: Value| format!("data: {event}\n\n");
    let body = if path.ends_with("/messages") {
        let start = [
            json!({"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 0}}}),
            json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
        ];
        let words = words.map(|word| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}}));
        let end = [
            json!({"type": "content_block_stop", "index": 0}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}),
            json!({"type": "message_stop"}),
        ];
        let events = start.into_iter().chain(words).chain(end);
        events
            .map(|event| {
                format!(
                    "event: {}\n{}",
                    event["type"].as_str().unwrap(),
                    data(event.clone())
                )
            })
            .collect()
    } else if path.ends_with("/chat/completions") {
        let words =
            words.map(|word| json!({"choices": [{"index": 0, "delta": {"content": word}}]}));
        let end = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
        words
            .chain([end])
            .map(data)
            .chain(["data: [DONE]\n\n".into()])
            .collect()
    } else {
        words
            .map(|word| gemini(word, None))
            .chain([gemini("", Some("STOP"))])
            .map(data)
            .collect()
    };
    (200, "content-type: text/event-stream\r\n".into(), body)
}
