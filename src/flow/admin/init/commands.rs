//! Works out `setup` and `test` from the files at the top of a project.

mod node;
mod python;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use serde_json::{Value, json};

use ftl_core::domain::text;

/// The `setup` and `test` commands for a project, or for one of its languages. Either may be
/// absent.
#[derive(Default)]
pub struct Commands {
    pub setup: Option<String>,
    pub test: Option<String>,
}

impl Commands {
    fn new(setup: &str, test: &str) -> Self {
        let command = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        Self {
            setup: command(setup),
            test: command(test),
        }
    }
}

/// The project's top folder.
pub struct ProjectFolder<'a>(pub &'a Path);

impl ProjectFolder<'_> {
    fn has(&self, name: &str) -> bool {
        self.0.join(name).exists()
    }

    fn has_ending(&self, endings: &[&str]) -> bool {
        let mut entries = fs::read_dir(self.0).into_iter().flatten().flatten();
        entries.any(|entry| {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            endings.iter().any(|ending| name.ends_with(ending))
        })
    }

    /// Returns the text of the file `name`, or an empty string if that is not a readable regular
    /// file.
    pub fn read(&self, name: &str) -> String {
        let place = self.0.join(name);
        let bytes = place.is_file().then(|| fs::read(place).ok());
        text::decode(&bytes.flatten().unwrap_or_default()).into()
    }

    pub fn json(&self, name: &str) -> Option<Value> {
        serde_json::from_str(&self.read(name)).ok()
    }

    /// Returns the TOML file `name` as JSON, or null if it is invalid.
    pub fn toml(&self, name: &str) -> Value {
        json!(self.read(name).parse::<toml::Table>().ok())
    }

    /// Returns the command that runs the project's `wrapper` script, or `tool` if there is no such
    /// script.
    fn wrapper_or(&self, wrapper: &str, tool: &str) -> String {
        match fs::metadata(self.0.join(wrapper)) {
            Ok(found) if found.permissions().mode() & 0o100 != 0 => format!("./{wrapper}"),
            Ok(_) => format!("sh {wrapper}"),
            Err(_) => tool.into(),
        }
    }
}

/// Returns the project's commands. One in several languages gets those of each, joined by `&&`.
pub fn recipe(top: &ProjectFolder) -> Commands {
    let plain = |file, setup, test| top.has(file).then(|| Commands::new(setup, test));
    let cmake =
        "cmake -S . -B build && cmake --build build && ctest --test-dir build --output-on-failure";
    let found = [
        python::recipe(top),
        ruby(top),
        php(top),
        node::recipe(top),
        plain("Cargo.toml", "cargo fetch", "cargo test"),
        plain("go.mod", "go mod download", "go test ./..."),
        plain(
            "mix.exs",
            "mix local.hex --force --if-missing && mix local.rebar --force --if-missing && mix deps.get",
            "mix test",
        ),
        java(top),
        top.has_ending(&[".sln", ".slnx", ".csproj", ".fsproj"])
            .then(|| Commands::new("dotnet restore", "dotnet test")),
        plain("CMakeLists.txt", "", cmake).or_else(|| {
            plain(
                "meson.build",
                "",
                "meson setup build && meson test -C build",
            )
        }),
    ];
    let join = |command: fn(&Commands) -> Option<String>| {
        let commands = found.iter().flatten().filter_map(command);
        commands.reduce(|first, next| format!("{first} && {next}"))
    };
    Commands {
        setup: join(|recipe| recipe.setup.clone()),
        test: join(|recipe| recipe.test.clone()).or_else(|| make(top)),
    }
}

fn make(top: &ProjectFolder) -> Option<String> {
    let makefile = top.read("Makefile");
    let targets = makefile.lines().filter_map(|line| line.split_once(':'));
    let is_target = |name: &&str| targets.clone().any(|(target, _)| target == *name);
    let name = ["test", "check"].into_iter().find(is_target)?;
    Some(format!("make {name}"))
}

fn ruby(top: &ProjectFolder) -> Option<Commands> {
    let test = if top.has(".rspec") || top.has("spec/spec_helper.rb") {
        "bundle exec rspec"
    } else if top.has("bin/rails") {
        "ruby bin/rails test"
    } else if top.has("Rakefile") && top.has("test") {
        "bundle exec rake test"
    } else {
        ""
    };
    top.has("Gemfile")
        .then(|| Commands::new("bundle install", test))
}

fn php(top: &ProjectFolder) -> Option<Commands> {
    let manifest = top.json("composer.json")?;
    let needs = |package: &str| manifest["require-dev"][package].is_string();
    let test = if top.has("artisan") {
        "php artisan test"
    } else if !manifest["scripts"]["test"].is_null() {
        "composer test"
    } else if needs("pestphp/pest") {
        "vendor/bin/pest"
    } else if top.has("bin/phpunit") {
        "php bin/phpunit"
    } else if needs("phpunit/phpunit") {
        "vendor/bin/phpunit"
    } else if top.has("phpunit.xml") || top.has("phpunit.xml.dist") {
        "phpunit"
    } else {
        ""
    };
    Some(Commands::new("composer install --no-interaction", test))
}

fn java(top: &ProjectFolder) -> Option<Commands> {
    if top.has("pom.xml") {
        let maven = top.wrapper_or("mvnw", "mvn");
        let setup = format!("{maven} -q dependency:go-offline");
        return Some(Commands::new(&setup, &format!("{maven} -q test")));
    }
    top.has_ending(&["gradlew", "build.gradle", "settings.gradle", ".gradle.kts"])
        .then(|| {
            let gradle = top.wrapper_or("gradlew", "gradle");
            let setup = format!("{gradle} --no-daemon testClasses");
            Commands::new(&setup, &format!("{gradle} --no-daemon test"))
        })
}

#[cfg(test)]
mod tests {
    use super::python::VENV;
    use super::*;

    fn found(files: &[(&str, &str)]) -> [String; 2] {
        let folder = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let place = folder.path().join(name);
            fs::create_dir_all(place.parent().unwrap()).unwrap();
            fs::write(place, content).unwrap();
        }
        let Commands { setup, test } = recipe(&ProjectFolder(folder.path()));
        [setup, test].map(Option::unwrap_or_default)
    }

    #[test]
    fn each_language_gets_its_usual_commands() {
        let package = (
            "package.json",
            "\u{feff}{\"scripts\": {\"test\": \"jest\"}}",
        );
        assert_eq!(
            found(&[package, ("package-lock.json", "")]),
            ["npm ci", "npm test"]
        );
        assert_eq!(found(&[("package.json", "{}")]), ["npm install", ""]);
        assert_eq!(
            found(&[("requirements.txt", "")])[0],
            format!("{VENV} -r requirements.txt pytest")
        );
        assert_eq!(
            found(&[("pyproject.toml", "[project]\r\n")])[0],
            format!("{VENV} -e . pytest")
        );
        assert_eq!(
            found(&[("go.mod", "")]),
            ["go mod download", "go test ./..."]
        );
        assert_eq!(found(&[("pom.xml", "")])[1], "mvn -q test");
        assert!(found(&[("CMakeLists.txt", "")])[1].contains("ctest"));
        assert_eq!(
            found(&[("Makefile", "all:\ncheck: all\n")]),
            ["", "make check"]
        );
        assert_eq!(
            found(&[("Cargo.toml", ""), package]),
            ["npm install && cargo fetch", "npm test && cargo test"]
        );
        assert_eq!(found(&[("pyproject.toml", "[tool.ruff]")]), ["", ""]);
    }

    #[test]
    fn each_framework_gets_its_own_test_runner() {
        let django = [
            ("manage.py", "import django"),
            ("requirements.txt", "Django"),
        ];
        let with = |more| [django[0], django[1], more];
        let package = |text| [("package.json", text)];
        let cases: &[(&[(&str, &str)], &str)] = &[
            (&django, ".venv/bin/python manage.py test --noinput"),
            (
                &with(("uv.lock", "")),
                "uv run --frozen python manage.py test --noinput",
            ),
            (
                &with(("pytest.ini", "DJANGO_SETTINGS_MODULE = a")),
                ".venv/bin/python -m pytest -q",
            ),
            (
                &[("src/manage.py", "django"), django[1]],
                "(cd src && ../.venv/bin/python manage.py test --noinput)",
            ),
            (
                &[
                    ("setup.py", ""),
                    ("tox.ini", "[testenv]\ncommands = python run.py"),
                ],
                ".venv/bin/python -m tox -e py",
            ),
            (&[("Pipfile", "")], "pipenv run python -m unittest"),
            (&[("Gemfile", ""), ("bin/rails", "")], "ruby bin/rails test"),
            (
                &[("Gemfile", ""), ("bin/rails", ""), (".rspec", "")],
                "bundle exec rspec",
            ),
            (
                &[
                    ("composer.json", "{}"),
                    ("artisan", ""),
                    ("package.json", "{}"),
                ],
                "php artisan test",
            ),
            (&[("mix.exs", "")], "mix test"),
            (&[("App.sln", "")], "dotnet test"),
            (&[("pom.xml", ""), ("mvnw", "")], "sh mvnw -q test"),
            (&[("settings.gradle.kts", "")], "gradle --no-daemon test"),
            (
                &package(r#"{"devDependencies": {"vitest": "3"}}"#),
                "node_modules/.bin/vitest run",
            ),
            (
                &package(r#"{"scripts": {"test": "react-scripts test"}}"#),
                "CI=true npm test",
            ),
            (
                &package(r#"{"scripts": {"test": "ng test"}}"#),
                "npm test -- --watch=false",
            ),
            (
                &package(r#"{"scripts": {"test": "jest --watch"}}"#),
                "node_modules/.bin/jest",
            ),
            (
                &[("package.json", "{}"), ("Makefile", "test:\n")],
                "make test",
            ),
        ];
        for (files, test) in cases {
            assert_eq!(found(files)[1], *test, "{files:?}");
        }
    }

    #[test]
    fn python_gets_the_packages_that_its_tests_need() {
        let manifest = "[project]\n[project.optional-dependencies]\ndocs = []\ntest = []\n\
            [dependency-groups]\ndev = ['pytest-cov>=4', {include-group = 'x'}, '--index-url=x']";
        assert_eq!(
            found(&[("pyproject.toml", manifest)])[0],
            format!("{VENV} -e '.[test]' 'pytest-cov>=4' pytest")
        );
        assert_eq!(
            found(&[("manage.py", "django"), ("requirements/local.txt", "")])[0],
            format!("{VENV} -r requirements/local.txt")
        );
    }
}
