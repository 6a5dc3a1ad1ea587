//! Reads the registries in the user's own pip, npm, cargo, Go and Maven configuration, and writes
//! configuration files with the same choices for the sandbox. Only addresses are copied, so no
//! credential can be.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use configparser::ini::Ini;
use toml::Table;

use ftl_core::trusted::secrets::has_token;

use super::{Environment, Registry, Tool, bare_url, read};

/// The registries that the user has configured, and the files that configure them in a sandbox.
#[derive(Default)]
pub struct Mirrors {
    pub registries: Vec<Registry>,
    /// The tools whose default registry is replaced by a mirror.
    pub replaced: BTreeSet<Tool>,
    /// Each file's path in the sandbox's home, and its content. A project's own configuration still
    /// outranks files there.
    pub files: Vec<(&'static str, String)>,
    pub notices: Vec<String>,
}

impl Mirrors {
    pub fn read(environment: &Environment) -> Self {
        let mut mirrors = Self::default();
        mirrors.files = vec![
            (".config/pip/pip.conf", mirrors.pip(environment)),
            (".npmrc", mirrors.npm(environment)),
            (".cargo/config.toml", mirrors.cargo(environment)),
            (".config/go/env", mirrors.go(environment)),
            (".m2/settings.xml", mirrors.maven(environment)),
        ];
        mirrors.files.retain(|(_, content)| !content.is_empty());
        mirrors
    }

    /// Records a registry, and returns its address for the sandbox. Returns None if the address is
    /// invalid or may hold a token. `is_main` says that it replaces the tool's default registry.
    fn add_registry(&mut self, tool: Tool, written: &str, is_main: bool) -> Option<String> {
        let written = written.trim().trim_matches(['"', '\'']);
        let url = bare_url(written)?;
        self.replaced.extend(is_main.then_some(tool));
        // An unescaped `/` in a login makes its start the host, and moves the rest into the path.
        let after_scheme = written.split_once("://").map_or(written, |(_, rest)| rest);
        let has_stray_login = after_scheme
            .split_once(['/', '\\', '?', '#'])
            .is_some_and(|(_, after_host)| after_host.contains('@'));
        let names_variable = written.rsplit('@').take(1).any(|end| end.contains("${"));
        if has_token(url.path()) || has_stray_login || names_variable {
            self.notices.push(format!(
                "one of your {tool} registries may have a token in its address, so the sandbox is not told of it; see docs/registries.md"
            ));
            return None;
        }
        let is_sparse = written.starts_with("sparse+");
        let address = format!("{}{url}", if is_sparse { "sparse+" } else { "" });
        let is_git = tool == Tool::Cargo && !is_sparse;
        self.registries.push(Registry {
            tool,
            url,
            is_default: false,
            is_git,
        });
        Some(address)
    }

    fn pip(&mut self, environment: &Environment) -> String {
        let files = [
            Some("/etc/xdg/pip/pip.conf".into()),
            Some("/etc/pip.conf".into()),
            in_home(environment, ".pip/pip.conf"),
            in_config_folder(environment, "pip/pip.conf"),
            in_home(environment, "Library/Application Support/pip/pip.conf"),
            variable(environment, "PIP_CONFIG_FILE").map(PathBuf::from),
        ];
        let files: Vec<_> = files.iter().flatten().map(|path| ini(path, true)).collect();
        let mut lines = String::new();
        for key in ["index-url", "extra-index-url"] {
            let spellings = [key.to_owned(), key.replace('-', "_")];
            let in_section = |section| {
                let mut files = files.iter().rev();
                files.find_map(|file| spellings.iter().find_map(|key| file.get(section, key)))
            };
            let value = variable(environment, &format!("PIP_{}", spellings[1].to_uppercase()))
                .map(String::from)
                .or_else(|| in_section("install"))
                .or_else(|| in_section("global"));
            let urls: Vec<_> = value
                .unwrap_or_default()
                .split_whitespace()
                .filter_map(|url| self.add_registry(Tool::Pip, url, key == "index-url"))
                .collect();
            if !urls.is_empty() {
                lines += &format!("{key} = {}\n", urls.join(" "));
            }
        }
        // pip ignores an index without TLS unless it is listed as trusted.
        let without_tls = self
            .registries
            .iter()
            .filter(|registry| registry.url.scheme() == "http");
        let without_tls: Vec<_> = without_tls
            .map(|registry| registry.url.authority())
            .collect();
        if !without_tls.is_empty() {
            lines += &format!("trusted-host = {}\n", without_tls.join(" "));
        }
        if lines.is_empty() {
            lines
        } else {
            format!("[global]\n{lines}")
        }
    }

    fn npm(&mut self, environment: &Environment) -> String {
        let setting = |key: &str| {
            let name = format!("npm_config_{key}");
            variable(environment, &name).or(variable(environment, &name.to_uppercase()))
        };
        let file = setting("userconfig")
            .map(PathBuf::from)
            .or(in_home(environment, ".npmrc"));
        let mut keys = key_values(Some("/etc/npmrc".into()));
        keys.extend(key_values(file));
        keys.extend(setting("registry").map(|url| ("registry".into(), url.into())));
        let mut lines = String::new();
        for (key, value) in keys {
            let is_scope = key.starts_with('@') && key.ends_with(":registry");
            let url = value
                .split_whitespace()
                .next()
                .filter(|_| is_scope || key == "registry");
            if let Some(url) = url.and_then(|url| self.add_registry(Tool::Npm, url, !is_scope)) {
                lines += &format!("{key}={url}\n");
            }
        }
        lines
    }

    fn cargo(&mut self, environment: &Environment) -> String {
        let texts = ["config", "config.toml"]
            .map(|name| cargo_home(environment).map(|home| read(&home.join(name))));
        let text = texts.into_iter().flatten().find(|text| !text.is_empty());
        let user_config: Table = text.and_then(|text| text.parse().ok()).unwrap_or_default();
        let entries = |section: &str, key: &str| -> BTreeMap<String, String> {
            let all = user_config
                .get(section)
                .and_then(|all| all.as_table())
                .into_iter()
                .flatten();
            all.filter_map(|(name, entry)| Some((name.clone(), entry.get(key)?.as_str()?.into())))
                .collect()
        };
        let mut indexes = entries("registries", "index");
        indexes.extend(environment.iter().filter_map(|(name, value)| {
            let name = name
                .strip_prefix("CARGO_REGISTRIES_")?
                .strip_suffix("_INDEX")?;
            Some((name.to_lowercase().replace('_', "-"), value.clone()))
        }));
        let replacement = entries("source", "replace-with").remove("crates-io");

        let mut sandbox_config = BTreeMap::<&str, BTreeMap<String, BTreeMap<&str, String>>>::new();
        let mut set = |section, name: &str, key, value: &str| {
            let named = sandbox_config
                .entry(section)
                .or_default()
                .entry(name.into());
            named.or_default().insert(key, value.into());
        };
        let sources = entries("source", "registry");
        for (section, key, all) in [
            ("registries", "index", indexes),
            ("source", "registry", sources),
        ] {
            for (name, url) in all.into_iter().filter(|(name, _)| name != "crates-io") {
                let is_main = replacement.as_ref() == Some(&name);
                if let Some(url) = self.add_registry(Tool::Cargo, &url, is_main) {
                    set(section, &name, key, &url);
                    if is_main {
                        set("source", "crates-io", "replace-with", &name);
                    }
                }
            }
        }
        toml::to_string(&sandbox_config).unwrap_or_default()
    }

    fn maven(&mut self, environment: &Environment) -> String {
        let files = [
            in_home(environment, ".m2/settings.xml"),
            Some("/etc/maven/settings.xml".into()),
        ];
        let mut mirrors = String::new();
        for file in files.iter().flatten() {
            let text = read(file);
            let pieces = text.split("<!--");
            let text: String = pieces
                .map(|piece| piece.split_once("-->").map_or(piece, |(_, rest)| rest))
                .collect();
            for mirror in text.split("<mirror>").skip(1) {
                let mirror = mirror.split("</mirror>").next().unwrap_or_default();
                let field = |name: &str| {
                    let (_, rest) = mirror.split_once(&format!("<{name}>"))?;
                    Some(rest.split_once('<')?.0.trim())
                };
                if let (Some(id), Some(of), Some(url)) =
                    (field("id"), field("mirrorOf"), field("url"))
                    && field("blocked") != Some("true")
                    && let Some(url) = self.add_registry(Tool::Maven, url, true)
                {
                    mirrors += &format!(
                        "<mirror><id>{id}</id><mirrorOf>{of}</mirrorOf><url>{url}</url></mirror>\n"
                    );
                }
            }
        }
        if mirrors.is_empty() {
            return mirrors;
        }
        format!("<settings><mirrors>\n{mirrors}</mirrors></settings>\n")
    }

    fn go(&mut self, environment: &Environment) -> String {
        let mut saved = key_values(in_home(environment, "Library/Application Support/go/env"));
        let file = variable(environment, "GOENV")
            .map(PathBuf::from)
            .or(in_config_folder(environment, "go/env"));
        saved.extend(key_values(file));
        let setting = |name| variable(environment, name).or(saved.get(name).map(String::as_str));
        let mut lines = String::new();
        let proxies: Vec<_> = setting("GOPROXY")
            .unwrap_or_default()
            .split([',', '|'])
            .filter_map(|proxy| match proxy.trim() {
                word @ ("direct" | "off") => Some(word.into()),
                url => self.add_registry(Tool::Go, url, true),
            })
            .collect();
        if !proxies.is_empty() {
            lines += &format!("GOPROXY={}\n", proxies.join(","));
        }
        // Without these, the names of private modules would go to the public checksum database.
        for name in ["GOPRIVATE", "GONOPROXY", "GONOSUMDB", "GOSUMDB"] {
            let is_module_list = |value: &&str| {
                value
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "*,./_-".contains(c))
            };
            lines.extend(
                setting(name)
                    .filter(is_module_list)
                    .map(|value| format!("{name}={value}\n")),
            );
        }
        lines
    }
}

pub(super) fn cargo_home(environment: &Environment) -> Option<PathBuf> {
    variable(environment, "CARGO_HOME")
        .map(PathBuf::from)
        .or(in_home(environment, ".cargo"))
}

fn variable<'a>(environment: &'a Environment, name: &str) -> Option<&'a str> {
    Some(environment.get(name)?.trim()).filter(|value| !value.is_empty())
}

fn in_home(environment: &Environment, path: &str) -> Option<PathBuf> {
    Some(Path::new(variable(environment, "HOME")?).join(path))
}

fn in_config_folder(environment: &Environment, path: &str) -> Option<PathBuf> {
    let folder = variable(environment, "XDG_CONFIG_HOME").map(PathBuf::from);
    Some(folder.or(in_home(environment, ".config"))?.join(path))
}

/// Parses an INI file. Python's dialect has `:` as well as `=`, values of several lines, and keys
/// in any case.
fn ini(path: &Path, is_python_dialect: bool) -> Ini {
    let mut dialect = Ini::new().defaults();
    dialect.multiline = is_python_dialect;
    dialect.case_sensitive = !is_python_dialect;
    dialect.enable_inline_comments = false;
    dialect
        .delimiters
        .retain(|mark| is_python_dialect || *mark == '=');
    let mut file = Ini::new_from_defaults(dialect);
    // A file that cannot be parsed names no mirror, so the error is ignored.
    let _ = file.read(read(path));
    file
}

/// Reads the `key=value` lines of a file that has no sections.
fn key_values(path: Option<PathBuf>) -> BTreeMap<String, String> {
    let keys = path.and_then(|path| ini(&path, false).remove_section("default"));
    keys.into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, value?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_that_reads_as_a_host_does_not_carry_over() {
        let add_registry = |url: &str| Mirrors::default().add_registry(Tool::Pip, url, true);
        for mark in ['/', '\\', '?', '#'] {
            assert_eq!(
                add_registry(&format!("https://made9up{mark}Yz@m.test/simple")),
                None
            );
        }
        assert_eq!(
            add_registry("https://me:pw@m.test/simple").unwrap(),
            "https://m.test/simple"
        );
    }
}
