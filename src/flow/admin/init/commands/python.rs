//! The commands of a Python project.

use serde_json::Value;

use super::{Recipe, Top};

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
/// Of extras and dependency groups, likeliest first.
const TEST_GROUPS: [&str; 4] = ["test", "tests", "testing", "dev"];
/// Each manager's file, how it installs, and how it runs Python.
const MANAGERS: [(&str, &str, &str); 4] = [
    ("uv.lock", "uv sync --frozen", "uv run --frozen python"),
    ("poetry.lock", "poetry install", "poetry run python"),
    ("pdm.lock", "pdm sync", "pdm run python"),
    ("Pipfile", "pipenv install --dev", "pipenv run python"),
];

enum Runner {
    /// With the folder of its `manage.py`, which is empty for the top.
    Django(&'static str),
    Pytest,
    Tox,
    Unittest,
}

impl Runner {
    /// `is_managed` if FTL cannot add pytest to what the project installs.
    fn of(top: &Top, is_managed: bool) -> Self {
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

pub fn recipe(top: &Top) -> Option<Recipe> {
    let manifest = top.toml("pyproject.toml");
    let extras = &manifest["project"]["optional-dependencies"];
    let extra = TEST_GROUPS.into_iter().find(|name| extras[name].is_array());
    let is_poetrys = manifest["tool"]["poetry"].is_object() && manifest["project"].is_null();
    let is_used = |file: &str| top.has(file) || (file == "poetry.lock" && is_poetrys);
    if let Some((file, setup, python)) = MANAGERS.into_iter().find(|(file, ..)| is_used(file)) {
        let extra = extra.filter(|_| file == "uv.lock");
        let extra = extra
            .map(|name| format!(" --extra {name}"))
            .unwrap_or_default();
        let test = Runner::of(top, true).command(python);
        return Some(Recipe::new(&format!("{setup}{extra}"), &test));
    }

    let lists = REQUIREMENTS.into_iter().filter(|name| top.has(name));
    let mut wanted: Vec<_> = lists.map(|name| format!("-r {name}")).collect();
    if top.has("setup.py") || manifest["project"].is_object() {
        wanted.push(extra.map_or("-e .".into(), |name| format!("-e '.[{name}]'")));
    }
    wanted.extend(test_group(&manifest));
    let runner = Runner::of(top, false);
    let is_django = matches!(runner, Runner::Django(_));
    if wanted.is_empty() {
        return is_django.then(|| Recipe::new("", &runner.command("python3")));
    }
    match runner {
        Runner::Pytest if top.read("manage.py").contains("django") => {
            wanted.push("pytest pytest-django".into())
        }
        Runner::Pytest => wanted.push("pytest".into()),
        Runner::Tox => wanted.push("tox".into()),
        Runner::Django(_) | Runner::Unittest => {}
    }
    let setup = format!("{VENV} {}", wanted.join(" "));
    Some(Recipe::new(&setup, &runner.command(VENV_PYTHON)))
}

/// Its packages one by one, quoted for the shell, since an older pip has no `--group`.
fn test_group(manifest: &Value) -> Vec<String> {
    let groups = &manifest["dependency-groups"];
    let group = TEST_GROUPS.iter().find_map(|name| groups[name].as_array());
    let packages = group.into_iter().flatten().filter_map(Value::as_str);
    let packages = packages.filter(|package| package.starts_with(char::is_alphanumeric));
    packages
        .filter_map(|package| Some(shlex::try_quote(package).ok()?.into()))
        .collect()
}
