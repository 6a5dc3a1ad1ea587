//! The commands of a Python project.

use serde_json::Value;

use super::{Commands, ProjectFolder};

pub const VENV: &str =
    "python3 -m venv --system-site-packages .venv && .venv/bin/python -m pip install";
const VENV_PYTHON: &str = ".venv/bin/python";
const REQUIREMENTS: [&str; 12] = [
    "requirements.txt",
    "requirements-dev.txt",
    "requirements_dev.txt",
    "dev-requirements.txt",
    "requirements-test.txt",
    "requirements_test.txt",
    "test-requirements.txt",
    "requirements/base.txt",
    "requirements/dev.txt",
    "requirements/local.txt",
    "requirements/test.txt",
    "requirements/tests.txt",
];
/// The usual names of the extra or dependency group that tests need, likeliest first.
const TEST_GROUPS: [&str; 4] = ["test", "tests", "testing", "dev"];
/// For each package manager: the file that identifies it, how it installs, and how it runs Python.
const MANAGERS: [(&str, &str, &str); 4] = [
    ("uv.lock", "uv sync --frozen", "uv run --frozen python"),
    ("poetry.lock", "poetry install", "poetry run python"),
    ("pdm.lock", "pdm sync", "pdm run python"),
    ("Pipfile", "pipenv install --dev", "pipenv run python"),
];

enum TestRunner {
    /// Holds the folder of `manage.py`, which is empty for the project's top folder.
    Django(&'static str),
    Pytest,
    Tox,
    Unittest,
}

impl TestRunner {
    /// Chooses the test runner. `is_managed` is true if a package manager installs the
    /// dependencies, so that FTL cannot add pytest to them.
    fn of(top: &ProjectFolder, is_managed: bool) -> Self {
        let settings = [
            "pyproject.toml",
            "pytest.ini",
            "setup.cfg",
            "tox.ini",
            "Pipfile",
        ];
        let files = settings
            .into_iter()
            .chain(REQUIREMENTS)
            .chain(["conftest.py"]);
        let files = files.chain(MANAGERS.map(|(file, ..)| file));
        let text: String = files.map(|name| top.read(name)).collect();
        let has_django = |folder: &&str| {
            let script = top.read(&format!("./{folder}/manage.py"));
            script.to_lowercase().contains("django")
        };
        let django = ["", "src", "app", "backend"].into_iter().find(has_django);
        // Plain pytest cannot load Django's settings or make its test database.
        let has_pytest_django = top.read("pytest.ini").contains("DJANGO_SETTINGS_MODULE")
            || text.contains("pytest-django")
            || text.contains("--ds");
        match django {
            Some(folder) if !has_pytest_django => Self::Django(folder),
            _ if text.contains("pytest") || django.is_some() => Self::Pytest,
            _ if is_managed => Self::Unittest,
            _ if top.read("tox.ini").contains("[testenv") => Self::Tox,
            _ => Self::Pytest,
        }
    }

    fn command(&self, python: &str) -> String {
        match self {
            Self::Django("") => format!("{python} manage.py test --noinput"),
            Self::Django(folder) => {
                let up = if python == VENV_PYTHON { "../" } else { "" };
                format!("(cd {folder} && {up}{python} manage.py test --noinput)")
            }
            Self::Pytest => format!("{python} -m pytest -q"),
            Self::Tox => format!("{python} -m tox -e py"),
            Self::Unittest => format!("{python} -m unittest"),
        }
    }
}

pub fn recipe(top: &ProjectFolder) -> Option<Commands> {
    let manifest = top.toml("pyproject.toml");
    let extras = &manifest["project"]["optional-dependencies"];
    let extra = TEST_GROUPS.into_iter().find(|name| extras[name].is_array());
    let uses_poetry = manifest["tool"]["poetry"].is_object() && manifest["project"].is_null();
    let is_used = |file: &str| top.has(file) || (file == "poetry.lock" && uses_poetry);
    if let Some((file, setup, python)) = MANAGERS.into_iter().find(|(file, ..)| is_used(file)) {
        let extra = extra.filter(|_| file == "uv.lock");
        let extra = extra
            .map(|name| format!(" --extra {name}"))
            .unwrap_or_default();
        let test = TestRunner::of(top, true).command(python);
        return Some(Commands::new(&format!("{setup}{extra}"), &test));
    }

    let lists = REQUIREMENTS.into_iter().filter(|name| top.has(name));
    let mut wanted: Vec<_> = lists.map(|name| format!("-r {name}")).collect();
    if top.has("setup.py") || manifest["project"].is_object() {
        wanted.push(extra.map_or("-e .".into(), |name| format!("-e '.[{name}]'")));
    }
    wanted.extend(test_group(&manifest));
    let runner = TestRunner::of(top, false);
    let is_django = matches!(runner, TestRunner::Django(_));
    if wanted.is_empty() {
        return is_django.then(|| Commands::new("", &runner.command("python3")));
    }
    match runner {
        TestRunner::Pytest if top.read("manage.py").contains("django") => {
            wanted.push("pytest pytest-django".into())
        }
        TestRunner::Pytest => wanted.push("pytest".into()),
        TestRunner::Tox => wanted.push("tox".into()),
        TestRunner::Django(_) | TestRunner::Unittest => {}
    }
    let setup = format!("{VENV} {}", wanted.join(" "));
    Some(Commands::new(&setup, &runner.command(VENV_PYTHON)))
}

/// Returns the packages of the tests' dependency group, quoted for the shell. They are named one by
/// one, since an older pip has no `--group`.
fn test_group(manifest: &Value) -> Vec<String> {
    let groups = &manifest["dependency-groups"];
    let group = TEST_GROUPS.iter().find_map(|name| groups[name].as_array());
    let packages = group.into_iter().flatten().filter_map(Value::as_str);
    let packages = packages.filter(|package| package.starts_with(char::is_alphanumeric));
    packages
        .filter_map(|package| Some(shlex::try_quote(package).ok()?.into()))
        .collect()
}
