//! Builds the shell commands that run a file of generated tests.

use ftl_core::domain::language::Language;
use ftl_guest::protocol::WORKSPACE;

use super::Suite;
use super::layout::{file_number, manifests};
use super::listing::{Listing, file_name, is_test, is_within, join, parent};
use crate::flow::advice::results::pattern;

/// The most C++ files that FTL compiles itself. A larger project needs its own build.
const MAX_CPP_SOURCES: usize = 200;

/// Returns the project's `test` command, narrowed to the generated tests if FTL knows its runner.
pub fn with_project_command(test: &str, suite: &Suite) -> String {
    let file = workspace_path(&suite.path);
    let stem = suite.stem();
    // Arguments can be appended only to a command that ends with its runner's arguments.
    let last = test.rsplit(['&', ';', '\n']).next().unwrap_or_default();
    let words = shlex::split(last).filter(|_| !test.contains(['|', '<', '>', '#', '(', '`']));
    let words = words.unwrap_or_default();
    let has_word = |names: &[&str]| words.iter().any(|word| names.contains(&file_name(word)));
    let with_arguments = |arguments: &str| format!("{test} {arguments}");
    let (assignment, command) = match suite.language {
        // A variable also reaches a runner that make or a script starts.
        Language::Python => (
            format!(
                "PYTEST_ADDOPTS=\"$PYTEST_ADDOPTS -rA --continue-on-collection-errors -k {stem} \"{}",
                quote(&file)
            ),
            has_word(&["unittest"]).then(|| with_arguments(&format!("-v -b -k {stem}"))),
        ),
        Language::Go => (
            format!(
                "GOFLAGS=\"$GOFLAGS -v -count=1 -run=FtlGenerated{}\"",
                file_number(&suite.path)
            ),
            None,
        ),
        Language::Rust => (
            String::new(),
            (has_word(&["cargo"]) && has_word(&["test"])).then(|| {
                let at = test.rfind(" -- ").unwrap_or(test.len());
                format!("{} --test {stem}{}", &test[..at], &test[at..])
            }),
        ),
        Language::TypeScript | Language::JavaScript => (
            String::new(),
            if last != test && has_word(&["--test"]) {
                // An earlier command builds the files that the last one runs.
                None
            } else if has_word(&["npm"]) && !has_word(&["--"]) {
                Some(with_arguments(&format!("-- {file}")))
            } else if has_word(&["npm", "pnpm", "yarn", "jest", "vitest", "mocha", "--test"]) {
                Some(with_arguments(&file))
            } else {
                None
            },
        ),
        Language::Java => (
            String::new(),
            if has_word(&["mvn", "mvnw"]) {
                Some(with_arguments(&maven_filter(stem)))
            } else if has_word(&["gradle", "gradlew"]) && last.trim_end().ends_with("test") {
                Some(with_arguments(&gradle_filter(stem)))
            } else {
                None
            },
        ),
        Language::Cpp => (String::new(), None),
    };
    let command = command.unwrap_or_else(|| test.into());
    match suite.language {
        Language::Java => with_junit_reports(&command, stem),
        _ if assignment.is_empty() => command,
        _ => format!("export {assignment}\n{command}"),
    }
}

/// Returns a command that runs the generated tests, and no others, with the language's usual
/// runner.
pub fn with_usual_runner(listing: &Listing, suite: &Suite) -> String {
    let file = workspace_path(&suite.path);
    let stem = suite.stem();
    let folder = parent(&suite.path);
    let manifest = listing.nearest(folder, manifests(suite.language));
    let above_tests = match file_name(folder) {
        "test" | "tests" => parent(folder),
        _ => folder,
    };
    let package_root = manifest.as_deref().map_or(above_tests, parent);
    let roots = |names: &[&str]| {
        let roots = names
            .iter()
            .map(|name| join(package_root, name))
            .chain([String::new()]);
        Vec::from_iter(roots.map(|root| workspace_path(&root)))
    };
    // A test program with no framework may report only by its exit code, so print a TAP line for
    // it.
    let print_result = format!(
        "&& echo 'ok - {0}' || {{ echo 'not ok - {0}'; exit 1; }}",
        file_name(&suite.path)
    );
    let command = match suite.language {
        Language::Python => {
            let run = if suite.source.contains("def test") {
                format!(
                    "if python3 -c 'import pytest' 2>/dev/null; then python3 -m pytest -rA {file}\n\
                     else python3 -m unittest discover -v -b -s {} -p {stem}.py; fi",
                    workspace_path(folder)
                )
            } else {
                format!("python3 {file} {print_result}")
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
                workspace_path(folder),
                names.join("|")
            )
        }
        Language::Java if suite.source.contains("void main(") => {
            let package = pattern(r"^package ([\w.]+);")
                .captures(&suite.source)
                .map(|found| format!("{}.", &found[1]));
            let sources = roots(&["", "src", "src/main/java"]).join(":");
            format!(
                "out=$(mktemp -d) && javac -d \"$out\" -sourcepath {sources} {file} || exit\njava -ea -cp \"$out\" {}{stem} {print_result}",
                package.unwrap_or_default()
            )
        }
        Language::Java => {
            let is_maven = manifest
                .as_ref()
                .is_none_or(|path| path.ends_with("pom.xml"));
            let (program, wrapper, filter) = if is_maven {
                ("mvn", "mvnw", maven_filter(stem))
            } else {
                ("gradle", "gradlew", gradle_filter(stem))
            };
            let program = listing
                .nearest(package_root, &[wrapper])
                .map_or(program.into(), |wrapper| workspace_path(&wrapper));
            with_junit_reports(&format!("{program} test {filter}"), stem)
        }
        Language::Cpp => {
            let is_package_source = |path: &&str| {
                [".cpp", ".cc", ".cxx"]
                    .iter()
                    .any(|end| path.ends_with(end))
                    && !is_test(path)
                    && is_within(path, package_root)
            };
            let sources = listing
                .sources()
                .map(|(path, _)| path)
                .filter(is_package_source)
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
                 \"$out/tests\" {print_result}",
                Vec::from_iter(sources.map(workspace_path)).join(" ")
            )
        }
    };
    format!("cd {} || exit\n{command}", workspace_path(package_root))
}

fn maven_filter(class: &str) -> String {
    format!("-Dtest={class} -Dsurefire.failIfNoSpecifiedTests=false")
}

fn gradle_filter(class: &str) -> String {
    format!("--tests '*{class}'")
}

/// Makes `command` also print the test cases in its JUnit reports, because neither Maven nor Gradle
/// prints the tests that pass.
fn with_junit_reports(command: &str, class: &str) -> String {
    let reports = format!("find {WORKSPACE}/ -name 'TEST-*{class}.xml'");
    let tags = "<testcase [^>]*>|<(failure|error|skipped|/testcase)";
    format!(
        "{reports} -delete\n({command}\n)\ncode=$?; echo\n{reports} -exec grep -hoE '{tags}' {{}} +\nexit $code"
    )
}

/// Returns where a path of the project is in the sandbox, quoted for the shell.
fn workspace_path(path: &str) -> String {
    quote(format!("{WORKSPACE}/{path}").trim_end_matches('/'))
}

fn quote(word: &str) -> String {
    // Only a NUL cannot be quoted, and no path holds one.
    shlex::try_quote(word).unwrap_or_default().into()
}
