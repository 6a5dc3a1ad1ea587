//! Gives a sandbox the user's time zone and locale.

use std::collections::BTreeMap;
use std::fs;

use ftl_core::trusted::known::KnownSecrets;

use crate::flow::workspace::launch::Launcher;

/// The default locale, which every C library has.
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

/// Adds the time zone and locale to `variables`. As on the host, the user's own variables override
/// those of the project's env files.
pub fn set(launcher: &Launcher, known: &KnownSecrets, variables: &mut BTreeMap<String, String>) {
    let is_image = launcher.runner.capabilities().uses_image;
    let host_variable = |name: &str| {
        let value = launcher.context.environment.get(name)?;
        (!value.is_empty() && !known.holds_real_value(value.as_bytes())).then_some(value)
    };

    // Only an image needs `TZ`, since any other sandbox shows the host's `/etc/localtime`.
    if is_image && let Some(zone) = host_time_zone() {
        variables.entry("TZ".into()).or_insert(zone);
    }
    // A `TZ` that names `/etc/localtime` is not passed to an image, where that is another file.
    let applies_inside =
        |zone: &&String| !is_image || zone.trim_start_matches(':') != "/etc/localtime";
    if let Some(zone) = host_variable("TZ").filter(applies_inside) {
        variables.insert("TZ".into(), zone.clone());
    }

    let mut system = launcher.runner.system_environment().iter();
    let default_locale = system.find(|(name, _)| name == "LANG");
    let default_locale = default_locale.map_or(PLAIN_LOCALE, |(_, locale)| locale);
    variables.insert("LANG".into(), default_locale.into());
    let passed_names = &launcher.context.config.settings.agent_env;
    for name in LOCALE_VARIABLES {
        // With a locale that the image lacks, programs would complain and fall back to ASCII.
        let is_usable = |locale: &&String| {
            !is_image
                || name == "LANGUAGE"
                || matches!(locale.split('.').next(), Some("C" | "POSIX"))
                || passed_names.iter().any(|passed| passed == name)
        };
        if let Some(locale) = host_variable(name).filter(is_usable) {
            variables.insert(name.into(), locale.clone());
        }
    }
}

fn host_time_zone() -> Option<String> {
    let file = fs::read_link("/etc/localtime").ok()?;
    Some(file.to_str()?.rsplit_once("zoneinfo/")?.1.into())
}
