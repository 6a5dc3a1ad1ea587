//! Where a shadow is swapped, and that the real value never comes back.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Response;
use hudsucker::Body;

use super::rig::*;
use crate::trusted::proxy::swap::url_encoded;

#[tokio::test]
async fn by_default_only_authentication_headers_are_swapped() {
    let mock = Mock::echo().await;
    let rig = Setup::default().start(&mock).await;
    let shadow = &rig.shadow;
    let bearer = format!("Authorization: Bearer {shadow}");
    let note = format!("X-Note: {shadow}");
    let url = format!("https://api.test/?k={shadow}");
    for version in ["--http1.1", "--http2"] {
        let reply = rig
            .curl(&[version, "-H", &bearer, "-H", &note, "-d", shadow, &url])
            .await;
        let seen = mock.last();
        assert_eq!(seen.headers()["authorization"], format!("Bearer {REAL}"));
        assert_eq!(seen.headers()["x-note"], shadow);
        assert_eq!(
            (seen.uri().query().unwrap(), &seen.body()[..]),
            (&*format!("k={shadow}"), shadow.as_bytes())
        );
        assert!(
            !reply.contains(REAL) && reply.matches(&format!("Bearer {shadow}")).count() == 2,
            "{reply}"
        );
    }
    assert_eq!(
        *mock.connections.lock().unwrap(),
        1,
        "the upstream connection is reused"
    );
}

#[tokio::test]
async fn a_shadow_stays_a_shadow_on_other_hosts_and_without_tls() {
    let mock = Mock::echo().await;
    let rig = Setup::allowing(&["open.test", "GET other.test"])
        .start(&mock)
        .await;
    let header = format!("X-Api-Key: {}", rig.shadow);
    for (count, url) in (1..).zip([
        "https://open.test/",
        "https://other.test/",
        "http://api.test/",
    ]) {
        rig.curl(&["-H", &header, url]).await;
        assert_eq!(
            (
                mock.count(),
                mock.last().headers()["x-api-key"].to_str().unwrap()
            ),
            (count, &*rig.shadow)
        );
    }
    rig.curl(&[
        "-H",
        &format!("X-Api-Key: {}", rig.model_shadow),
        "https://api.test/",
    ])
    .await;
    assert_eq!(mock.last().headers()["x-api-key"], rig.model_shadow);
}

#[tokio::test]
async fn basic_logins_are_swapped_and_echoed_as_they_were_written() {
    let mock = Mock::echo().await;
    let rig = Setup::default().start(&mock).await;
    for login in ["@:", "git:@", "me:@", "u:@"] {
        let written = login.replace('@', &rig.shadow);
        let reply = rig.curl(&["-u", &written, "https://api.test/"]).await;
        let sent = format!("Basic {}", STANDARD.encode(login.replace('@', REAL)));
        assert_eq!(mock.last().headers()["authorization"], sent);
        assert_eq!(
            reply.matches(&STANDARD.encode(written)).count(),
            2,
            "{reply}"
        );
    }
}

#[tokio::test]
async fn other_places_are_swapped_by_opt_in_in_their_own_encoding() {
    let mock = Mock::echo().await;
    let rig = Setup {
        places: vec!["query", "body", "header:X-Note"],
        ..Setup::default()
    }
    .start(&mock)
    .await;
    let shadow = &rig.shadow;
    let note = format!("X-Note: {shadow}");
    let url = format!("https://api.test/{shadow}?k={shadow}");
    for (header, body, expected) in [
        (
            "Content-Type: application/json",
            format!("\"{shadow}\""),
            serde_json::json!(REAL).to_string(),
        ),
        (
            "Transfer-Encoding: chunked",
            format!("k={shadow}"),
            format!("k={}", url_encoded(REAL)),
        ),
        ("Content-Type: text/plain", shadow.clone(), REAL.into()),
    ] {
        let reply = rig
            .curl(&["--http1.1", "-H", header, "-H", &note, "-d", &body, &url])
            .await;
        let seen = mock.last();
        assert_eq!(seen.body(), &expected);
        assert_eq!(seen.headers()["content-length"], expected.len().to_string());
        assert_eq!(seen.headers()["x-note"], REAL);
        assert_eq!(
            seen.uri().path_and_query().unwrap(),
            &*format!("/{shadow}?k={}", url_encoded(REAL))
        );
        assert!(
            reply.ends_with(&body) && !reply.contains(&REAL[..4]),
            "{reply}"
        );
    }
}

#[tokio::test]
async fn compressed_replies_are_searched_and_unknown_encodings_refused() {
    let mock = Mock::start(|seen| {
        let reply = Response::builder().header("content-encoding", &seen.uri().path()[1..]);
        reply
            .body(Body::from(gzip(format!("<{REAL}>").repeat(3).as_bytes())))
            .unwrap()
    });
    let mock = mock.await;
    let rig = Setup::default().start(&mock).await;
    let reply = rig
        .curl(&["--compressed", "-r", "0-9", "https://api.test/gzip"])
        .await;
    assert!(
        reply.ends_with(&format!("<{}>", rig.shadow).repeat(3)),
        "{reply}"
    );
    assert!(!mock.last().headers().contains_key("range"));
    assert!(
        rig.curl(&["https://api.test/lzma"])
            .await
            .contains("HTTP/2 502")
    );
}

#[tokio::test]
async fn a_status_line_cannot_carry_the_value() {
    let mock = Mock::start(|_| {
        let phrase = hyper::ext::ReasonPhrase::try_from(REAL.to_owned()).unwrap();
        Response::builder()
            .status(429)
            .extension(phrase)
            .header("retry-after", "7")
            .body(Body::empty())
            .unwrap()
    });
    let rig = Setup::default().start(&mock.await).await;
    let reply = rig.curl(&["http://api.test/"]).await;
    assert!(
        reply.starts_with("HTTP/1.1 429 Too Many Requests") && reply.contains("retry-after: 7"),
        "{reply}"
    );
}
