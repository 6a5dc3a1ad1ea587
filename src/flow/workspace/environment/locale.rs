//! The user's time zone and locale.

use std::collections::BTreeMap;
use std::fs;

use ftl_core::trusted::known::KnownSecrets;

use crate::flow::workspace::launch::Launcher;

/// Every C library has it.
const PLAIN_LOCALE: &str = "C.UTF-8";
const LOCALE_VARIABLES: [&str; 15] = [
    "LANG",
    "LANGUAGE",
    "LC_ADDRESS",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_IDENTIFICATION",
    "LC_MEASUREMENT",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NAME",
    "LC_NUMERIC",
    "LC_PAPER",
    "LC_TELEPHONE",
    "LC_TIME",
];

/// As on the host, the user's own variables outrank those of the project's env files.
pub fn set(launcher: &Launcher, known: &KnownSecrets, variables: &mut BTreeMap<String, String>) {
    let is_image = launcher.runner.capabilities().uses_image;
    let of_host = |name: &str| {
        let value = launcher.context.environment.get(name)?;
        (!value.is_empty() && !known.holds_real_value(value.as_bytes())).then_some(value)
    };

    // A sandbox without an image shows the machine's own `/etc/localtime`.
    if is_image && let Some(zone) = machines_zone() {
        variables.entry("TZ".into()).or_insert(zone);
    }
    // In an image, that file would be the image's.
    let is_own = |zone: &&String| !is_image || zone.trim_start_matches(':') != "/etc/localtime";
    variables.extend(
        of_host("TZ")
            .filter(is_own)
            .map(|zone| ("TZ".into(), zone.clone())),
    );

    let mut system = launcher.runner.system_environment().iter();
    let usual = system.find(|(name, _)| name == "LANG");
    let usual = usual.map_or(PLAIN_LOCALE, |(_, locale)| locale);
    variables.insert("LANG".into(), usual.into());
    for name in LOCALE_VARIABLES {
        // With a locale that the image lacks, programs would complain and fall back to ASCII.
        let is_usable = |locale: &&String| {
            !is_image
                || name == "LANGUAGE"
                || matches!(locale.split('.').next(), Some("C" | "POSIX"))
                || launcher
                    .context
                    .config
                    .settings
                    .agent_env
                    .iter()
                    .any(|own| own == name)
        };
        if let Some(locale) = of_host(name).filter(is_usable) {
            variables.insert(name.into(), locale.clone());
        }
    }
}

fn machines_zone() -> Option<String> {
    let file = fs::read_link("/etc/localtime").ok()?;
    Some(file.to_str()?.rsplit_once("zoneinfo/")?.1.into())
}
