//! The commands of a JavaScript or TypeScript project.

use serde_json::Value;

use super::{Commands, ProjectFolder};

/// Each test runner's package, which is also its program, and the arguments that make it run once.
const RUNNERS: [(&str, &str); 4] = [("vitest", " run"), ("jest", ""), ("mocha", ""), ("ava", "")];

pub fn recipe(top: &ProjectFolder) -> Option<Commands> {
    let Some(manifest) = top.json("package.json") else {
        let is_deno = top.has("deno.json") || top.has("deno.jsonc");
        return is_deno.then(|| Commands::new("deno install", "deno test --allow-all"));
    };
    let (manager, setup) = if top.has("pnpm-lock.yaml") {
        ("pnpm", "pnpm install --frozen-lockfile")
    } else if top.has("bun.lock") || top.has("bun.lockb") {
        ("bun run", "bun install --frozen-lockfile")
    } else if top.has("yarn.lock") && top.has(".yarnrc.yml") {
        ("yarn", "yarn install --immutable")
    } else if top.has("yarn.lock") {
        ("yarn", "yarn install --frozen-lockfile")
    } else if top.has("package-lock.json") || top.has("npm-shrinkwrap.json") {
        ("npm", "npm ci")
    } else {
        ("npm", "npm install")
    };
    Some(Commands {
        setup: Some(setup.into()),
        test: test(&manifest, manager),
    })
}

/// Returns a test command that ends by itself, even if the project's own would watch for changes.
fn test(manifest: &Value, manager: &str) -> Option<String> {
    let script = |name: &str| manifest["scripts"][name].as_str();
    let watches = |script: &str| {
        let mut words = script.split_whitespace();
        words.any(|word| matches!(word, "--watch" | "--watchAll" | "watch"))
    };
    // `npm init` writes a test script that only fails.
    let is_usable = |script: &&str| !script.contains("no test specified") && !watches(script);
    if let Some(script) = script("test").filter(is_usable) {
        let separator = if manager == "npm" { " --" } else { "" };
        return Some(if script.starts_with("ng test") {
            format!("{manager} test{separator} --watch=false")
        } else if script.contains("react-scripts test") || script.contains("craco test") {
            format!("CI=true {manager} test")
        } else {
            format!("{manager} test")
        });
    }
    let mut others = ["test:ci", "test:run", "test:unit"].into_iter();
    if let Some(name) = others.find(|name| script(name).filter(is_usable).is_some()) {
        return Some(format!("{} run {name}", manager.trim_end_matches(" run")));
    }
    let is_used = |runner: &str| {
        manifest["devDependencies"][runner].is_string()
            || script("test").is_some_and(|script| script.starts_with(runner))
    };
    let (runner, arguments) = RUNNERS.into_iter().find(|(runner, _)| is_used(runner))?;
    Some(format!("node_modules/.bin/{runner}{arguments}"))
}
