//! The files and variables that make ordinary programs in the sandbox use the proxy and trust its
//! certificates.
//!
//! This is convenience, not protection: a program that ignores them reaches nothing.

use bytes::Bytes;

use ftl_core::trusted::known::KnownValueKind;
use ftl_core::trusted::proxy::Proxy;
use ftl_core::trusted::secrets::Vault;
use ftl_guest::protocol::PROXY_PORT;
use ftl_sandbox::{HOME, TRUST_BUNDLE};

use super::trust_stores;

const JAVA_TRUST_STORE: &str = "/ftl/run/ca.jks";
const NODE_PRELOAD: &str = "/ftl/run/proxy.cjs";
const PYTHON_FOLDER: &str = "/ftl/run/python";
const PHP_FOLDER: &str = "/ftl/run/php";
/// The folder of Chromium's trust store, relative to the sandbox's home. Chromium looks nowhere
/// else.
pub const BROWSER_FOLDER: &str = ".pki";
/// The hosts that bypass the proxy. Common loopback addresses are listed one by one, for clients
/// that do not understand ranges.
const LOCAL_NAMES: &str = "localhost,.localhost,localhost.localdomain,ip6-localhost,ip6-loopback,ftl,\
    127.0.0.1,127.0.0.2,127.0.0.3,127.0.1.1,127.0.0.0/8,0.0.0.0,::1";
const JAVA_LOCAL_NAMES: &str = "localhost|*.localhost|localhost.localdomain|ip6-localhost|ip6-loopback|ftl|127.*|0.0.0.0|[::1]";
const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
const TRUST_VARIABLES: [&str; 11] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "DENO_CERT",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HEX_CACERTS_PATH",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// Returns the path and content of each trust store and start-up script for the sandbox.
pub fn files(proxy: &Proxy) -> Vec<(String, Bytes)> {
    let bundle = proxy.trust_bundle();
    let preload = include_str!("inside/proxy.cjs").replace("PROXY_PORT", &PROXY_PORT.to_string());
    vec![
        (JAVA_TRUST_STORE.into(), trust_stores::java(&bundle).into()),
        (TRUST_BUNDLE.into(), bundle.into()),
        (NODE_PRELOAD.into(), preload.into()),
        (
            format!("{PHP_FOLDER}/proxy.ini"),
            format!("curl.cainfo={TRUST_BUNDLE}\n").into(),
        ),
        (
            format!("{PYTHON_FOLDER}/sitecustomize.py"),
            include_str!("inside/sitecustomize.py").into(),
        ),
        (
            format!("{PYTHON_FOLDER}/authority.pem"),
            proxy.ca_certificate().to_owned().into(),
        ),
    ]
}

/// Returns the files that make Chromium trust the proxy's certificate authority and the user's
/// `extra_ca`.
pub fn browser_files(proxy: &Proxy, extra_ca: &str) -> [(String, Bytes); 2] {
    let store = trust_stores::nss(&[proxy.ca_certificate(), extra_ca].concat());
    // The key file is emptied, or it would hold signatures of an earlier turn's certificates.
    [("cert9.db", store), ("key4.db", Vec::new())].map(|(name, content)| {
        (
            format!("{HOME}/{BROWSER_FOLDER}/nssdb/{name}"),
            content.into(),
        )
    })
}

pub fn variables(vault: &Vault) -> Vec<(String, String)> {
    let address = format!("http://127.0.0.1:{PROXY_PORT}");
    let proxy = PROXY_VARIABLES.map(|name| (name, address.as_str()));
    let direct = ["NO_PROXY", "no_proxy"].map(|name| (name, LOCAL_NAMES));
    let trust = TRUST_VARIABLES.map(|name| (name, TRUST_BUNDLE));
    // npm's audit uploads the list of packages, which a download-only rule refuses.
    let switches = [("NODE_USE_ENV_PROXY", "1"), ("NPM_CONFIG_AUDIT", "false")];
    let fixed = proxy.into_iter().chain(direct).chain(trust).chain(switches);
    let mut all: Vec<_> = fixed
        .map(|(name, value)| (name.into(), value.into()))
        .collect();

    let java = ["http", "https"]
        .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}"));
    let java = format!(
        "{} -Dhttp.nonProxyHosts={JAVA_LOCAL_NAMES} -Djavax.net.ssl.trustStore={JAVA_TRUST_STORE} -Daether.connector.http.useSystemProperties=true",
        java.join(" ")
    );
    let project_variables = vault.environment();
    for (name, mut value, separator) in [
        ("JAVA_TOOL_OPTIONS", java, ' '),
        ("NODE_OPTIONS", format!("--require {NODE_PRELOAD}"), ' '),
        // The empty entry stands for PHP's own folder.
        ("PHP_INI_SCAN_DIR", format!(":{PHP_FOLDER}"), ':'),
        ("PYTHONPATH", PYTHON_FOLDER.into(), ':'),
    ] {
        // The project's own value is appended, unless it holds a shadow, which would stop the
        // program from starting.
        let is_usable = |project_value: &str| {
            !project_value.is_empty()
                && vault
                    .known()
                    .find(project_value.as_bytes())
                    .all(|seen| seen.kind != KnownValueKind::Shadow)
        };
        if let Some((_, project_value)) = project_variables
            .iter()
            .find(|(key, project_value)| key == name && is_usable(project_value))
        {
            value = format!("{value}{separator}{project_value}");
        }
        all.push((name.into(), value));
    }
    all
}
