//! The decisions that need no connection.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bstr::ByteSlice;
use bytes::Bytes;
use http::Method;
use serde_json::json;

use super::rig::{Mock, REAL, Setup};
use crate::trusted::proxy::address::{Scope, scope};
use crate::trusted::proxy::scrub::{ScrubTable, Scrubber, spellings};
use crate::trusted::proxy::*;

#[test]
fn addresses_are_told_apart_in_every_notation() {
    for (expected, addresses) in [
        (
            Scope::Public,
            "1.1.1.1 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101",
        ),
        (
            Scope::Private,
            "127.9.9.9 10.0.0.1 172.16.0.1 192.168.1.1 100.64.0.1 ::1 fd12::1 ::ffff:127.0.0.1 2002:a00:1::",
        ),
        (
            Scope::Special,
            "0.0.0.0 169.254.1.1 224.0.0.1 255.255.255.255 :: fe80::1 ff02::1 ::7f00:1 64:ff9b::a9fe:101",
        ),
    ] {
        for address in addresses.split(' ') {
            assert_eq!(scope(address.parse().unwrap()), expected, "{address}");
        }
    }
}

#[tokio::test]
async fn a_name_leads_to_a_private_address_only_if_a_setting_says_so() {
    let network = json!({"allow": ["*.corp.test", "10.0.0.7"], "private": ["mirror.corp.test"]});
    let (proxy, _) = Setup {
        network,
        ..Setup::default()
    }
    .proxy(&Mock::echo().await)
    .unwrap();
    let permits = |target, address: &str| {
        proxy.0.dialer.permits(
            &Target::parse(target, None).unwrap(),
            address.parse().unwrap(),
        )
    };
    assert!(permits("wiki.corp.test:443", "1.1.1.1"));
    assert!(!permits("wiki.corp.test:443", "127.0.0.1"));
    assert!(!permits("wiki.corp.test:443", "10.0.0.8"));
    assert!(permits("wiki.corp.test:443", "10.0.0.7"));
    assert!(!permits("wiki.corp.test:22", "10.0.0.7"));
    assert!(permits("mirror.corp.test:443", "10.0.0.8"));
    assert!(!permits("mirror.corp.test:443", "169.254.1.1"));
}

#[test]
fn rules_are_read_as_typed_or_refused_with_a_message() {
    let rule: NetworkRule = " get, Post  *.Example.test:8443/A/* ".parse().unwrap();
    assert_eq!(rule.to_string(), "GET,POST *.example.test:8443/A/*");
    for (network, words) in [
        (json!({"allow": ["https://a.test"]}), "has a scheme"),
        (json!({"allow": ["a.test b.test"]}), "is not a rule"),
        (json!({"allow": [""]}), "is not a rule"),
        (json!({"allow": ["*"]}), "is not a host"),
        (json!({"allow": ["a.test:99999"]}), "is not a port"),
        (json!({"connect_to": {"a.test": "b.test:1"}}), "has no port"),
        (json!({"forward": [0]}), "nonzero"),
    ] {
        let message = serde_json::from_value::<NetworkSettings>(network)
            .unwrap_err()
            .to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_path_cannot_climb_out_of_its_rule() {
    let admits = |rule: &str, path| {
        rule.parse::<NetworkRule>()
            .unwrap()
            .admits(&Method::GET, path, false)
    };
    for inside in ["/a/", "/a/b/c", "/a/@scope%2fname", "/a/b..c"] {
        assert!(admits("x.test/a/*", inside), "{inside}");
    }
    for outside in [
        "/a",
        "/ab",
        "/a/../b",
        "/a/%2E%2e/b",
        "/a/..%2fb",
        "/a/%252e%252e/b",
        "/a/..;/b",
        "/a/..\\b",
    ] {
        assert!(!admits("x.test/a/*", outside), "{outside}");
    }
    assert!(
        admits("x.test/*/dl/*.tgz", "/a/dl/b.tgz") && !admits("x.test/*/dl/*.tgz", "/a/up/b.tgz")
    );
    assert!(!admits("x.test/a", "/a/b") && !admits("x.test/ab*ba", "/aba"));
}

#[test]
fn however_a_reply_is_split_it_is_scrubbed_as_if_whole() {
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..500 {
        let mut text =
            |length| Vec::from_iter((0..random.usize(1..length)).map(|_| random.u8(b'a'..=b'c')));
        let pairs: Vec<_> = (b'X'..=b'Z').map(|mark| (text(7), vec![mark])).collect();
        let reply = text(80);
        let mut scrub = Scrubber::new([ScrubTable::new(pairs.clone())]);
        let mut streamed = Vec::new();
        for chunk in reply.chunks(random.usize(1..9)) {
            streamed.extend(scrub.push(Bytes::copy_from_slice(chunk), false));
        }
        streamed.extend(scrub.push(Bytes::new(), true));
        assert_eq!(streamed, scrub.whole(&reply));
        assert!(
            pairs
                .iter()
                .all(|(sought, _)| !streamed.contains_str(sought))
        );
    }
}

#[test]
fn a_login_stored_earlier_is_scrubbed_at_any_base64_offset() {
    let scrub = Scrubber::new([ScrubTable::new(spellings(REAL, "a-shadow-of-some-length"))]);
    for user in ["", "a", "ab"] {
        let login = STANDARD.encode(format!("{user}:{REAL}"));
        assert!(!scrub.whole(login.as_bytes()).contains_str(&login[8..16]));
    }
}
