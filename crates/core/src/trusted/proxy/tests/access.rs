//! What may be reached, and by which way.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::rig::*;
use crate::trusted::proxy::*;

#[tokio::test]
async fn an_unlisted_host_is_denied_with_a_reason_and_counted() {
    let mock = Mock::echo().await;
    let rig = Setup::allowing(&["open.test"]).start(&mock).await;
    assert!(
        rig.curl(&["https://other.test/"])
            .await
            .contains("403 FTL denied other.test:443: no rule allows")
    );
    assert!(
        rig.curl(&["http://other.test/"])
            .await
            .contains("x-should-retry: false")
    );
    rig.curl(&["https://open.test:8443/"]).await;
    let counts: Vec<_> = rig
        .proxy
        .denied()
        .into_iter()
        .map(|one| (one.host, one.count))
        .collect();
    assert_eq!(counts, [("other.test".into(), 2), ("open.test".into(), 1)]);
    assert_eq!(*lock(&mock.connections), 0);
}

#[tokio::test]
async fn a_host_with_no_secret_is_tunnelled_once_the_server_name_matches() {
    let mock = Mock::echo().await;
    let rig = Setup::allowing(&["open.test"]).start(&mock).await;
    assert!(
        rig.curl(&["https://OPEN.test/page"])
            .await
            .contains("\n/page\n")
    );
    assert!(
        rig.tls("open.test:443", "open.test", &mock.ca, "h2")
            .await
            .is_ok()
    );
    for name in ["other.test", "127.0.0.1"] {
        assert!(
            rig.tls("open.test:443", name, &mock.ca, "h2")
                .await
                .is_err()
        );
    }
    assert_eq!(rig.reasons(), [DenialReason::NameMismatch; 2]);
}

#[tokio::test]
async fn the_inner_host_must_be_the_one_connected_to() {
    let mock = Mock::echo().await;
    let rig = Setup::allowing(&["open.test"]).start(&mock).await;
    rig.curl(&["--http1.1", "-H", "Host: open.test", "https://api.test/"])
        .await;
    rig.curl(&[
        "--proxytunnel",
        "-H",
        "Host: other.test",
        "-d",
        "x",
        "http://open.test/",
    ])
    .await;
    let request = empty(http::Request::get("https://open.test/"));
    rig.h2("api.test")
        .await
        .send_request(request)
        .await
        .unwrap();
    assert_eq!(
        (rig.reasons(), mock.count()),
        (vec![DenialReason::NameMismatch; 3], 0)
    );
    assert!(
        rig.curl(&["--proxytunnel", "-d", "x", "http://open.test/form"])
            .await
            .contains("\n/form\n")
    );
}

#[tokio::test]
async fn other_protocols_do_not_pass() {
    let mock = Mock::echo().await;
    let rig = Setup::allowing(&["open.test"]).start(&mock).await;
    let (mut stream, _) = rig.connect("open.test:443").await;
    stream.write_all(b"SSH-2.0-client\r\n").await.unwrap();
    stream.read_to_end(&mut Vec::new()).await.unwrap();
    assert_eq!(
        (rig.reasons(), mock.count()),
        (vec![DenialReason::UnknownProtocol], 0)
    );
}

#[tokio::test]
async fn a_download_rule_admits_only_downloads_below_its_path() {
    let mock = Mock::echo().await;
    let rig = Setup::allowing(&["GET open.test/simple/*"])
        .start(&mock)
        .await;
    let url = "https://open.test/simple/a/";
    for allowed in [
        &[url][..],
        &["--http1.1", url],
        &["-I", url],
        &["-H", "X-HTTP-Method-Override: PUT", url],
    ] {
        rig.curl(allowed).await;
    }
    assert!(!mock.last().headers().contains_key("x-http-method-override"));
    for denied in [
        &["-d", "x", url][..],
        &["-XGET", "-d", "x", url],
        &["https://open.test/upload"],
        &["http://open.test/upload"],
        &["--path-as-is", "https://open.test/simple/../upload"],
        &["--http1.1", "-H", "Upgrade: websocket", url],
    ] {
        rig.curl(denied).await;
    }
    assert_eq!(
        (rig.reasons(), mock.count()),
        (vec![DenialReason::MethodOrPath; 6], 4)
    );
}

#[tokio::test]
async fn loopback_needs_a_rule_that_names_it() {
    let mock = Mock::echo().await;
    let address = format!("127.0.0.1:{}", mock.port);
    let rig = Setup::allowing(&[&format!("GET {address}")])
        .start(&mock)
        .await;
    rig.curl(&[&format!("http://localhost:{}/", mock.port)])
        .await;
    assert_eq!(
        (rig.reasons(), lock(&rig.watcher.asked).len()),
        (vec![DenialReason::PrivateAddress], 0)
    );
    assert!(
        rig.curl(&[&format!("https://{address}/mine")])
            .await
            .contains("\n/mine\n")
    );
}

#[tokio::test]
async fn the_user_is_asked_once_for_each_host() {
    let mock = Mock::echo().await;
    let answers = vec![
        ("open.test", NetworkAnswer::Once),
        ("other.test", NetworkAnswer::Never),
    ];
    let rig = Setup {
        answers,
        ..Setup::default()
    }
    .start(&mock)
    .await;
    for url in ["https://open.test/", "https://other.test/"] {
        let url = [url];
        tokio::join!(rig.curl(&url), rig.curl(&url), rig.curl(&url));
    }
    assert_eq!(*lock(&rig.watcher.asked), ["open.test", "other.test"]);
    assert_eq!(
        (rig.reasons(), mock.count()),
        (vec![DenialReason::Declined; 3], 3)
    );
}

#[tokio::test]
async fn the_answer_downloads_admits_only_get_and_head() {
    let mock = Mock::echo().await;
    let setup = Setup {
        answers: vec![("open.test", NetworkAnswer::Downloads)],
        ..Setup::default()
    };
    let rig = setup.start(&mock).await;
    for how in ["-G", "-I", "-XPUT", "-dsource"] {
        let hidden = "x-http-method-override: POST";
        rig.curl(&[how, "-H", hidden, "https://open.test/"]).await;
    }
    assert_eq!(rig.reasons(), [DenialReason::MethodOrPath; 2]);
    assert_eq!(mock.count(), 2);
    assert!(!mock.last().headers().contains_key("x-http-method-override"));
}

#[tokio::test]
async fn an_unverified_server_gets_no_request() {
    let mock = Mock::echo().await;
    let rig = Setup {
        distrusts_mock: true,
        ..Setup::default()
    }
    .start(&mock)
    .await;
    assert!(
        rig.curl(&["https://api.test/"])
            .await
            .contains("HTTP/2 502")
    );
    assert!(lock(&rig.watcher.failures)[0].contains("network.extra_ca"));
    assert_eq!(mock.count(), 0);
}

#[tokio::test]
async fn a_company_proxy_and_its_certificate_are_used() {
    let mock = Mock::echo().await;
    let (listener, port) = listen().await;
    let (heads, mut seen) = tokio::sync::mpsc::unbounded_channel();
    let mock_port = mock.port;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let head = read_head(&mut client).await;
            heads.send(head.clone()).unwrap();
            if head.starts_with("CONNECT") {
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                let mut server = tokio::net::TcpStream::connect(("127.0.0.1", mock_port))
                    .await
                    .unwrap();
                tokio::spawn(async move { splice(&mut client, &mut server).await });
            } else {
                client
                    .write_all(b"HTTP/1.1 204 No Content\r\n\r\n")
                    .await
                    .unwrap();
            }
        }
    });
    let company_ca = tempfile::NamedTempFile::new().unwrap();
    let private_key = rcgen::KeyPair::generate().unwrap().serialize_pem();
    std::fs::write(&company_ca, private_key + &mock.ca.replace('\n', "\r\n")).unwrap();
    let url = format!("http://me:pw@127.0.0.1:{port}");
    let setup = Setup {
        network: json!({"allow": ["open.test:8443", "open.test"], "connect_to": {}}),
        host_env: vec![
            ("https_proxy", url.clone()),
            ("HTTP_PROXY", url),
            ("NO_PROXY", "x.test, .direct.test".into()),
            ("SSL_CERT_FILE", company_ca.path().display().to_string()),
        ],
        distrusts_mock: true,
        ..Setup::default()
    };
    let rig = setup.start(&mock).await;
    for (url, line) in [
        ("https://api.test/", "CONNECT api.test:443 "),
        ("https://open.test:8443/", "CONNECT open.test:8443 "),
        ("http://open.test/a", "GET http://open.test/a "),
    ] {
        rig.curl(&[url]).await;
        let head = seen.try_recv().unwrap();
        assert!(
            head.starts_with(line) && head.contains("Proxy-Authorization: Basic bWU6cHc="),
            "{head}"
        );
    }
    assert_eq!(mock.count(), 2);
    let direct = Origin::of(&"https://a.direct.test".parse().unwrap()).unwrap();
    assert!(rig.proxy.0.dialer.company_proxy(&direct).is_none());
    assert!(!rig.proxy.trust_bundle().contains("PRIVATE"));
}

#[tokio::test]
async fn unusable_surroundings_are_refused_at_the_start() {
    let mut mock = Mock::echo().await;
    let error = |setup: Setup, mock: &Mock| setup.proxy(mock).err().unwrap().to_string();
    let with = |name, value: &str| Setup {
        host_env: vec![(name, value.into())],
        ..Setup::default()
    };
    assert!(error(with("SSL_CERT_FILE", "/missing.pem"), &mock).contains("SSL_CERT_FILE"));
    assert!(
        error(
            Setup {
                gateway: Some("http://far.test".into()),
                ..Setup::default()
            },
            &mock
        )
        .contains("without TLS")
    );
    mock.ca = "not a certificate".into();
    assert!(error(Setup::default(), &mock).contains("extra_ca"));
}

#[tokio::test]
async fn only_listed_ports_are_forwarded() {
    let listed = Mock::echo().await;
    let unlisted = Mock::echo().await;
    let rig = Setup {
        network: json!({"forward": [listed.port]}),
        ..Setup::default()
    }
    .start(&listed)
    .await;
    for (mock, connections) in [(&listed, 1), (&unlisted, 0)] {
        let (mut near, far) = tokio::io::duplex(4096);
        near.write_all(b"GET /db HTTP/1.0\r\n\r\n").await.unwrap();
        let client = async move {
            let mut reply = String::new();
            near.read_to_string(&mut reply).await.unwrap();
            reply
        };
        let (reply, ()) = tokio::join!(client, rig.proxy.forward(mock.port, far));
        assert_eq!(
            (reply.matches("/db").count(), *lock(&mock.connections)),
            (connections, connections)
        );
    }
    assert_eq!(rig.reasons(), [DenialReason::NotForwarded]);
}

#[tokio::test]
async fn hosts_headers_and_connections_are_bounded() {
    let rig = Setup::default().start(&Mock::echo().await).await;
    for number in 0..denial::MAX_HOSTS + 10 {
        rig.connect(&format!("h{number}.test:443")).await;
    }
    let denied = rig.proxy.denied();
    assert_eq!(
        (denied.len(), denied[denial::MAX_HOSTS].count),
        (denial::MAX_HOSTS + 1, 10)
    );

    let mut stream = rig.open();
    let _ = stream
        .write_all(
            format!(
                "GET http://api.test/ HTTP/1.1\r\nx: {}",
                "a".repeat(200_000)
            )
            .as_bytes(),
        )
        .await;
    assert!(read_head(&mut stream).await.starts_with("HTTP/1.1 431"));

    let _idle: Vec<_> = (0..MAX_CONNECTIONS).map(|_| rig.open()).collect();
    assert!(read_head(&mut rig.open()).await.starts_with("HTTP/1.1 503"));
}

#[tokio::test]
async fn certificates_pass_strict_verification() {
    let rig = Setup::default().start(&Mock::echo().await).await;
    let stream = rig
        .tls("api.test:443", "api.test", rig.proxy.ca_certificate(), "h2")
        .await
        .unwrap();
    let der = stream.get_ref().1.peer_certificates().unwrap()[0].to_vec();
    let leaf = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&leaf, pem::encode(&pem::Pem::new("CERTIFICATE", der))).unwrap();
    let mut openssl = std::process::Command::new("openssl");
    openssl.args([
        "verify",
        "-x509_strict",
        "-purpose",
        "sslserver",
        "-verify_hostname",
        "api.test",
        "-CAfile",
    ]);
    let output = openssl
        .args([rig.bundle.path(), leaf.path()])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}
