//! Replies that arrive over time. Each step waits for the one before, so a proxy that held
//! anything back would hang.

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::BodyExt;
use hudsucker::Body;
use hudsucker::tokio_tungstenite::tungstenite::client::IntoClientRequest;
use hudsucker::tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use hudsucker::tokio_tungstenite::tungstenite::protocol::{Role, frame};
use hudsucker::tokio_tungstenite::tungstenite::{Message, handshake};
use hudsucker::tokio_tungstenite::{WebSocketStream, client_async};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;

use super::rig::*;

fn send(feed: &Feed, bytes: impl AsRef<[u8]>) {
    feed.send(Ok(Frame::data(Bytes::copy_from_slice(bytes.as_ref()))))
        .unwrap();
}

async fn expect(body: &mut Incoming, text: &str) {
    let mut received = Vec::new();
    while received.len() < text.len() {
        received.extend(body.frame().await.unwrap().unwrap().into_data().unwrap());
    }
    assert_eq!(String::from_utf8(received).unwrap(), text);
}

async fn get(rig: &Rig, over_h2: bool) -> Incoming {
    let reply = if over_h2 {
        rig.h2("api.test")
            .await
            .send_request(empty(
                Request::get("https://api.test/").header("te", "trailers"),
            ))
            .await
    } else {
        rig.h1("api.test")
            .await
            .send_request(empty(Request::get("/").header("host", "api.test")))
            .await
    };
    reply.unwrap().into_body()
}

#[tokio::test]
async fn events_arrive_at_once_and_a_broken_stream_stays_an_error() {
    for (over_h2, compressed) in [(false, false), (true, false), (false, true), (true, true)] {
        let (mock, mut feeds) = fed_mock(if compressed {
            &[("content-encoding", "gzip")]
        } else {
            &[]
        })
        .await;
        let rig = Setup::default().start(&mock).await;
        let mut body = get(&rig, over_h2).await;
        let feed = feeds.recv().await.unwrap();

        let (start, end) = REAL.split_at(9);
        let pieces = [
            "data: 1\n\n".into(),
            format!("data: {start}"),
            format!("{end}\n\ndata: {start}"),
        ];
        let pieces = pieces.each_ref().map(String::as_bytes);
        let pieces = if compressed {
            gzip_pieces(&pieces)
        } else {
            pieces.map(Vec::from).into()
        };
        for (piece, arrives) in pieces.iter().zip([
            "data: 1\n\n",
            "data: ",
            &format!("{}\n\ndata: ", rig.shadow),
        ]) {
            send(&feed, piece);
            expect(&mut body, arrives).await;
        }
        feed.send(Err(hudsucker::Error::Unknown)).unwrap();
        assert!(body.frame().await.unwrap().is_err());
    }
}

#[tokio::test]
async fn trailers_cross_http2_and_are_scrubbed() {
    let (mock, mut feeds) = fed_mock(&[]).await;
    let rig = Setup::default().start(&mock).await;
    let body = get(&rig, true).await;
    let feed = feeds.recv().await.unwrap();
    send(&feed, &REAL[..5]);
    let trailers = HeaderMap::from_iter([("grpc-message".parse().unwrap(), REAL.parse().unwrap())]);
    feed.send(Ok(Frame::trailers(trailers))).unwrap();
    let whole = body.collect().await.unwrap();
    assert_eq!(whole.trailers().unwrap()["grpc-message"], rig.shadow);
    assert_eq!(whole.to_bytes(), REAL[..5]);
    assert_eq!(mock.last().version(), http::Version::HTTP_2);
    assert_eq!(mock.last().headers()["te"], "trailers");
}

#[tokio::test]
async fn five_hundred_streams_stay_open_together() {
    let (mock, mut feeds) = fed_mock(&[]).await;
    let rig = Setup::default().start(&mock).await;
    let mut sender = rig.h2("api.test").await;
    let mut open = Vec::new();
    for _ in 0..500 {
        let reply = sender
            .send_request(empty(Request::get("https://api.test/")))
            .await
            .unwrap();
        open.push((reply.into_body(), feeds.recv().await.unwrap()));
    }
    for (number, (body, feed)) in open.iter_mut().enumerate().rev() {
        send(feed, format!("{number}\n"));
        expect(body, &format!("{number}\n")).await;
    }
}

/// Sends the real value in two fragments with a ping between them, then echoes.
fn accept_websocket(seen: &mut Seen) -> Response<Body> {
    let upgrade = hyper::upgrade::on(&mut *seen);
    tokio::spawn(async move {
        let stream = TokioIo::new(upgrade.await.unwrap());
        let mut socket = WebSocketStream::from_raw_socket(stream, Role::Server, None).await;
        let fragment = |text: &'static str, kind, is_final| {
            Message::Frame(frame::Frame::message(text, OpCode::Data(kind), is_final))
        };
        for message in [
            fragment(&REAL[..9], Data::Text, false),
            Message::Ping(REAL.into()),
            fragment(&REAL[9..], Data::Continue, true),
        ] {
            socket.send(message).await.unwrap();
        }
        while let Some(Ok(message)) = socket.next().await {
            if message.is_text() || message.is_binary() {
                socket.send(message).await.unwrap();
            }
        }
    });
    let accept = handshake::derive_accept_key(seen.headers()["sec-websocket-key"].as_bytes());
    let reply = Response::builder()
        .status(101)
        .header("connection", "upgrade")
        .header("upgrade", "websocket");
    reply
        .header("sec-websocket-accept", accept)
        .body(Body::empty())
        .unwrap()
}

#[tokio::test]
async fn a_websocket_authenticates_carries_both_kinds_of_message_and_is_scrubbed() {
    let mock = Mock::start(accept_websocket).await;
    let rig = Setup::default().start(&mock).await;
    let mut request = "wss://api.test/live".into_client_request().unwrap();
    request.headers_mut().insert(
        "authorization",
        format!("Bearer {}", rig.shadow).parse().unwrap(),
    );
    request.headers_mut().insert(
        "sec-websocket-extensions",
        "permessage-deflate".parse().unwrap(),
    );
    let stream = rig
        .tls(
            "api.test:443",
            "api.test",
            rig.proxy.ca_certificate(),
            "http/1.1",
        )
        .await
        .unwrap();
    let (mut socket, _) = client_async(request, stream).await.unwrap();
    assert_eq!(
        mock.last().headers()["authorization"],
        format!("Bearer {REAL}")
    );
    assert!(
        !mock
            .last()
            .headers()
            .contains_key("sec-websocket-extensions")
    );

    assert_eq!(
        socket.next().await.unwrap().unwrap(),
        Message::Ping(rig.shadow.clone().into())
    );
    assert_eq!(
        socket.next().await.unwrap().unwrap(),
        Message::text(&rig.shadow)
    );
    for message in [
        Message::text(""),
        Message::text("é".repeat(200_000)),
        Message::binary(vec![0xff; 300]),
    ] {
        socket.send(message.clone()).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap() == message);
    }
    socket.close(None).await.unwrap();
    assert_eq!(socket.next().await.unwrap().unwrap(), Message::Close(None));
}
