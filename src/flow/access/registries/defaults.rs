//! Asks the user's tools for their built-in registries, without any network request.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::Value;
use url::Url;

use ftl_core::domain::text;

use super::mirrors::cargo_home;
use super::{Environment, Registry, Tool, bare_url, read};

/// Returns the registries that `tool` uses without being configured to. `is_replaced` says that a
/// mirror takes the place of its main one.
pub fn default_registries(
    tool: Tool,
    is_replaced: bool,
    mirrors: &[Registry],
    environment: &Environment,
) -> Vec<Registry> {
    let urls = match tool {
        Tool::Cargo => cargo(is_replaced, mirrors, environment),
        // Maven reveals its default registry only by downloading from it.
        Tool::Maven => Vec::new(),
        _ if is_replaced => Vec::new(),
        Tool::Pip => {
            let help = stdout_of("python3 -m pip install --help");
            let option = help.split_once("--index-url").unwrap_or_default().1;
            let default = option.split_once("(default").unwrap_or_default().1;
            // The help is wrapped, and may break a URL at a hyphen.
            let default: String = default
                .split(')')
                .take(1)
                .flat_map(str::split_whitespace)
                .collect();
            bare_url(&default).into_iter().collect()
        }
        Tool::Npm => bare_url(&stdout_of("npm config get registry --no-update-notifier"))
            .into_iter()
            .collect(),
        Tool::Go => {
            let answer = stdout_of("go env GOPROXY GOSUMDB");
            let (proxies, checksum_database) = answer.trim().split_once('\n').unwrap_or_default();
            let checksum_database = checksum_database
                .contains('.')
                .then(|| format!("https://{checksum_database}"));
            proxies
                .split([',', '|'])
                .chain(checksum_database.as_deref())
                .filter_map(bare_url)
                .collect()
        }
    };
    let registry = |url| Registry {
        tool,
        url,
        is_default: true,
        is_git: false,
    };
    urls.into_iter().map(registry).collect()
}

/// Reads the registries that cargo has used. It keeps each index in a folder named `HOST-HASH`,
/// whose `config.json` gives the address of its downloads.
fn cargo(is_replaced: bool, mirrors: &[Registry], environment: &Environment) -> Vec<Url> {
    let indexes =
        cargo_home(environment).and_then(|home| fs::read_dir(home.join("registry/index")).ok());
    let mut urls = Vec::new();
    for folder in indexes.into_iter().flatten().flatten() {
        let name = folder.file_name().to_string_lossy().into_owned();
        let host = name.rsplit_once('-').unwrap_or_default().0;
        let is_mirror = mirrors
            .iter()
            .any(|mirror| mirror.url.host_str() == Some(host));
        if !is_mirror && (is_replaced || folder.path().join(".git").exists()) {
            continue;
        }
        let settings = serde_json::from_str::<Value>(&read(&folder.path().join("config.json")));
        if let Some(downloads) = settings.ok().and_then(|all| bare_url(all["dl"].as_str()?)) {
            urls.extend(bare_url(&format!("https://{host}")).filter(|_| !is_mirror));
            urls.push(downloads);
        }
    }
    urls.sort();
    urls
}

/// Runs a command line and returns its output, which is empty if the program is missing.
fn stdout_of(line: &str) -> String {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    // Run outside the project, whose own files could change the answer or even run code.
    command.args(words).current_dir("/").stdin(Stdio::null());
    // Stop Go and Corepack from downloading another version of a tool in order to answer.
    command
        .env("GOTOOLCHAIN", "local")
        .env("COREPACK_ENABLE_NETWORK", "0");
    command.output().map_or_else(
        |_| String::new(),
        |finished| text::decode(&finished.stdout).into(),
    )
}
