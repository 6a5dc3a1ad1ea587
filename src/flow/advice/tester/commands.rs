//! The shell commands that run a generated test file.

use ftl_core::domain::language::Language;
use ftl_guest::protocol::WORKSPACE;

use super::Suite;
use super::layout::{manifests, number_of};
use super::survey::{Listing, file_name, is_test, is_within, join, parent};
use crate::flow::advice::results::pattern;

/// More than this needs the project's own build.
const MAX_CPP_SOURCES: usize = 200;

/// The project's `test`, narrowed to the generated tests where FTL knows the runner.
pub fn through_project(test: &str, suite: &Suite) -> String {
    let file = inside(&suite.path);
    let stem = suite.stem();
    // Words can be added only to a command that ends with its runner's arguments.
    let last = test.rsplit(['&', ';', '\n']).next().unwrap_or_default();
    let words = shlex::split(last).filter(|_| !test.contains(['|', '<', '>', '#', '(', '`']));
    let words = words.unwrap_or_default();
    let has = |names: &[&str]| words.iter().any(|word| names.contains(&file_name(word)));
    let with = |arguments: &str| format!("{test} {arguments}");
    let (variable, command) = match suite.language {
        // The variables also reach a runner behind make or a script.
        Language::Python => (
            format!(
                "PYTEST_ADDOPTS=\"$PYTEST_ADDOPTS -rA --continue-on-collection-errors -k {stem} \"{}",
                quote(&file)
            ),
            has(&["unittest"]).then(|| with(&format!("-v -b -k {stem}"))),
        ),
        Language::Go => (
            format!(
                "GOFLAGS=\"$GOFLAGS -v -count=1 -run=FtlGenerated{}\"",
                number_of(&suite.path)
            ),
            None,
        ),
        Language::Rust => (
            String::new(),
            (has(&["cargo"]) && has(&["test"])).then(|| {
                let at = test.rfind(" -- ").unwrap_or(test.len());
                format!("{} --test {stem}{}", &test[..at], &test[at..])
            }),
        ),
        Language::TypeScript | Language::JavaScript => (
            String::new(),
            match () {
                // An earlier step builds what the last one runs.
                () if last != test && has(&["--test"]) => None,
                () if has(&["npm"]) && !has(&["--"]) => Some(with(&format!("-- {file}"))),
                () if has(&["npm", "pnpm", "yarn", "jest", "vitest", "mocha", "--test"]) => {
                    Some(with(&file))
                }
                () => None,
            },
        ),
        Language::Java => (
            String::new(),
            match () {
                () if has(&["mvn", "mvnw"]) => Some(with(&maven_filter(stem))),
                () if has(&["gradle", "gradlew"]) && last.trim_end().ends_with("test") => {
                    Some(with(&gradle_filter(stem)))
                }
                () => None,
            },
        ),
        Language::Cpp => (String::new(), None),
    };
    let command = command.unwrap_or_else(|| test.into());
    match suite.language {
        Language::Java => with_junit_reports(&command, stem),
        _ if variable.is_empty() => command,
        _ => format!("export {variable}\n{command}"),
    }
}

/// The language's usual runner, on the generated tests and no others.
pub fn alone(listing: &Listing, suite: &Suite) -> String {
    let file = inside(&suite.path);
    let stem = suite.stem();
    let folder = parent(&suite.path);
    let manifest = listing.nearest(folder, manifests(suite.language));
    let above_tests = match file_name(folder) {
        "test" | "tests" => parent(folder),
        _ => folder,
    };
    let unit = manifest.as_deref().map_or(above_tests, parent);
    let roots = |names: &[&str]| {
        let roots = names
            .iter()
            .map(|name| join(unit, name))
            .chain([String::new()]);
        Vec::from_iter(roots.map(|root| inside(&root)))
    };
    // A program with no framework may speak through its exit code alone.
    let verdict = format!(
        "&& echo 'ok - {0}' || {{ echo 'not ok - {0}'; exit 1; }}",
        file_name(&suite.path)
    );
    let command = match suite.language {
        Language::Python => {
            let run = match suite.source.contains("def test") {
                true => format!(
                    "if python3 -c 'import pytest' 2>/dev/null; then python3 -m pytest -rA {file}\n\
                     else python3 -m unittest discover -v -b -s {} -p {stem}.py; fi",
                    inside(folder)
                ),
                false => format!("python3 {file} {verdict}"),
            };
            format!(
                "export PATH={}:\"$PATH\" PYTHONPATH={}\n{run}",
                roots(&[".venv/bin"]).join(":"),
                roots(&["", "src"]).join(":")
            )
        }
        Language::TypeScript | Language::JavaScript => {
            let node = match Language::of_file(&suite.path) {
                Some(Language::TypeScript) => format!(
                    "if command -v tsx >/dev/null; then tsx --test {file}; else node --experimental-strip-types --test {file}; fi"
                ),
                _ => format!("node --test {file}"),
            };
            let runners = ["vitest run --reporter=verbose", "jest --verbose", "mocha"].into_iter();
            let runners = runners
                .filter(|_| !suite.source.contains("node:test"))
                .map(|runner| {
                    let program = runner.split(' ').next().unwrap_or_default();
                    format!("! command -v {program} >/dev/null || exec {runner} {file}\n")
                });
            format!(
                "export PATH={}:\"$PATH\"\n{}{node}",
                roots(&["node_modules/.bin"]).join(":"),
                String::from_iter(runners)
            )
        }
        Language::Rust => format!("cargo test --test {stem}"),
        Language::Go => {
            let declared = pattern(r"^func (Test\w*)\(");
            let names: Vec<_> = declared
                .captures_iter(&suite.source)
                .map(|found| found[1].to_owned())
                .collect();
            format!(
                "cd {} && GO111MODULE=auto go test -v -count=1 -run '^({})$' .",
                inside(folder),
                names.join("|")
            )
        }
        Language::Java if suite.source.contains("void main(") => {
            let package = pattern(r"^package ([\w.]+);")
                .captures(&suite.source)
                .map(|found| format!("{}.", &found[1]));
            let sources = roots(&["", "src", "src/main/java"]).join(":");
            format!(
                "out=$(mktemp -d) && javac -d \"$out\" -sourcepath {sources} {file} || exit\njava -ea -cp \"$out\" {}{stem} {verdict}",
                package.unwrap_or_default()
            )
        }
        Language::Java => {
            let is_maven = manifest
                .as_ref()
                .is_none_or(|path| path.ends_with("pom.xml"));
            let (program, wrapper, filter) = match is_maven {
                true => ("mvn", "mvnw", maven_filter(stem)),
                false => ("gradle", "gradlew", gradle_filter(stem)),
            };
            let program = listing
                .nearest(unit, &[wrapper])
                .map_or(program.into(), |wrapper| inside(&wrapper));
            with_junit_reports(&format!("{program} test {filter}"), stem)
        }
        Language::Cpp => {
            let is_unit = |path: &&str| {
                [".cpp", ".cc", ".cxx"]
                    .iter()
                    .any(|end| path.ends_with(end))
                    && !is_test(path)
                    && is_within(path, unit)
            };
            let sources = listing
                .sources()
                .map(|(path, _)| path)
                .filter(is_unit)
                .take(MAX_CPP_SOURCES);
            let includes: String = roots(&["", "include", "src"])
                .iter()
                .map(|root| format!(" -I{root}"))
                .collect();
            // From an archive the linker takes only what the tests use, so a source that needs the
            // project's own build, or has a `main`, does no harm.
            format!(
                "out=$(mktemp -d); compile() {{ c++ -std=c++20{includes} \"$@\"; }}\n\
                 compile -c {file} -o \"$out/tests.o\" || exit\n\
                 ar rc \"$out/code.a\"; n=0\n\
                 for source in {}; do\n\
                 n=$((n + 1)); compile -w -Dmain=ftl_project_main -c \"$source\" -o \"$out/$n.o\" && ar rs \"$out/code.a\" \"$out/$n.o\"\n\
                 done\n\
                 compile -pthread \"$out/tests.o\" \"$out/code.a\" -o \"$out/tests\" || exit\n\
                 \"$out/tests\" {verdict}",
                Vec::from_iter(sources.map(inside)).join(" ")
            )
        }
    };
    format!("cd {} || exit\n{command}", inside(unit))
}

fn maven_filter(class: &str) -> String {
    format!("-Dtest={class} -Dsurefire.failIfNoSpecifiedTests=false")
}

fn gradle_filter(class: &str) -> String {
    format!("--tests '*{class}'")
}

/// Neither Maven nor Gradle prints the tests that pass.
fn with_junit_reports(command: &str, class: &str) -> String {
    let reports = format!("find {WORKSPACE}/ -name 'TEST-*{class}.xml'");
    let tags = "<testcase [^>]*>|<(failure|error|skipped|/testcase)";
    format!(
        "{reports} -delete\n({command}\n)\ncode=$?; echo\n{reports} -exec grep -hoE '{tags}' {{}} +\nexit $code"
    )
}

/// A path of the project as one word of a command.
fn inside(path: &str) -> String {
    quote(format!("{WORKSPACE}/{path}").trim_end_matches('/'))
}

fn quote(word: &str) -> String {
    // Only a NUL cannot be quoted, and no path holds one.
    shlex::try_quote(word).unwrap_or_default().into()
}
