//! Decides the language of the generated tests, and where their file goes. The model has no say in
//! the path.

use ftl_core::domain::language::Language;
use ftl_repo::Repo;

use super::survey::{Listing, file_name, is_named_as_test, is_test, is_within, join, parent};
use crate::config::Config;
use crate::flow::{Failure, Result};

/// What the settings say of languages.
#[derive(Clone, Default)]
pub struct Languages {
    /// The folder of `.ftlconfig`, where `test` runs.
    pub home: String,
    default: Option<Language>,
    /// The deepest folder first.
    overrides: Vec<(String, Language)>,
}

impl Languages {
    pub fn of(repo: &Repo, config: &Config) -> Result<Self> {
        let folder = config
            .project_file
            .as_deref()
            .and_then(|file| repo.relative(file.parent()?));
        let home = folder
            .map(|folder| folder.as_bstr().to_string())
            .unwrap_or_default();
        let parse = |key: &str, name: &str| {
            name.parse()
                .map_err(|error| Failure::usage(format!("in `{key}`, {error}")))
        };
        let settings = &config.settings;
        let mut overrides = Vec::new();
        for (folder, name) in &settings.language_overrides {
            let names = folder
                .trim()
                .split(['/', '\\'])
                .filter(|name| !matches!(*name, "" | "."));
            let folder = names.fold(home.clone(), |folder, name| join(&folder, name));
            overrides.push((folder, parse("language_overrides", name)?));
        }
        overrides.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        let default = settings
            .language
            .as_deref()
            .filter(|name| !name.trim().is_empty());
        let default = default.map(|name| parse("language", name)).transpose()?;
        Ok(Self {
            home,
            default,
            overrides,
        })
    }

    /// The language of tests for a change to `path`, and the folder that has that language.
    pub fn at(&self, path: &str) -> Option<(Language, &str)> {
        let mapped = self
            .overrides
            .iter()
            .find(|(folder, _)| is_within(path, folder));
        let mapped = mapped.map(|(folder, language)| (*language, folder.as_str()));
        mapped.or_else(|| {
            Some((
                self.default.or(Language::of_file(path))?,
                self.home.as_str(),
            ))
        })
    }
}

pub struct Layout {
    pub language: Language,
    pub path: String,
    /// A test of the project's, to imitate.
    pub example: Option<String>,
    pub manifest: Option<String>,
}

impl Layout {
    /// `ranked` holds the files that the task is about, likeliest first; they need not exist. None
    /// if nothing tells the language.
    pub fn choose(listing: &Listing, languages: &Languages, ranked: &[&str]) -> Option<Self> {
        let (mut language, area) =
            languages.at(ranked.first().unwrap_or(&languages.home.as_str()))?;
        let is_own =
            |path: &&str| Language::of_file(path).is_some_and(|own| own.is_akin_to(language));
        let focus = ranked
            .iter()
            .copied()
            .filter(is_own)
            .find(|path| is_within(path, area));
        // The Python FTL wrote `typescript` for every Node project.
        language = focus.and_then(Language::of_file).unwrap_or(language);
        let near = focus.map_or(area, parent);
        let manifest = listing.nearest(near, manifests(language));
        let unit = manifest
            .as_deref()
            .map(parent)
            .filter(|unit| is_within(unit, area) || language == Language::Rust)
            .unwrap_or(area);

        let shared = |path: &str| {
            path.split('/')
                .zip(near.split('/'))
                .take_while(|(one, other)| one == other)
                .count()
        };
        let tests = listing
            .sources()
            .filter(|(path, own)| own.is_akin_to(language) && is_within(path, unit));
        let tests = tests.map(|(path, _)| path).filter(|path| {
            is_named_as_test(path) || (is_test(path) && language != Language::Python)
        });
        let example = tests.min_by_key(|path| {
            (
                !is_named_as_test(path),
                std::cmp::Reverse(shared(path)),
                path.matches('/').count(),
            )
        });

        let folder = match (language, example) {
            (Language::Go, _) => near.into(),
            (Language::Rust, _) => join(unit, "tests"),
            (_, Some(example)) => parent(example).into(),
            (Language::Java, None) if manifest.is_some() => join(unit, "src/test/java"),
            (_, None) => unit.into(),
        };
        // Tests that were kept from an earlier task have the first names.
        let taken: Vec<_> = listing.paths().filter_map(marker_of).collect();
        let numbers =
            std::iter::once(String::new()).chain((2_u32..).map(|number| number.to_string()));
        let mut free = numbers.filter(|number| {
            !taken
                .iter()
                .any(|own| own.starts_with(&format!("{MARKER}{number}")))
        });
        Some(Self {
            path: join(&folder, &name(language, &free.next()?, example)),
            example: example.map(String::from),
            language,
            manifest,
        })
    }
}

pub fn manifests(language: Language) -> &'static [&'static str] {
    match language {
        Language::Python => &[
            "pyproject.toml",
            "setup.cfg",
            "setup.py",
            "requirements.txt",
        ],
        Language::TypeScript | Language::JavaScript => &["package.json"],
        Language::Rust => &["Cargo.toml"],
        Language::Go => &["go.mod"],
        Language::Java => &["pom.xml", "build.gradle.kts", "build.gradle"],
        Language::Cpp => &[],
    }
}

fn name(language: Language, number: &str, example: Option<&str>) -> String {
    match language {
        Language::Python => format!("test_ftl_generated{number}.py"),
        Language::Rust => format!("ftl_generated{number}.rs"),
        Language::Go => format!("ftl_generated{number}_test.go"),
        Language::Java => format!("FtlGenerated{number}Test.java"),
        Language::Cpp => format!("test_ftl_generated{number}.cpp"),
        Language::TypeScript | Language::JavaScript => {
            let kind = if example.is_some_and(|path| path.contains(".spec.")) {
                "spec"
            } else {
                "test"
            };
            let own = if language == Language::TypeScript {
                "ts"
            } else {
                "js"
            };
            let extension = example
                .and_then(|path| path.rsplit('.').next())
                .unwrap_or(own);
            format!("ftl_generated{number}.{kind}.{extension}")
        }
    }
}

const MARKER: &str = "ftlgenerated";

/// What tells generated tests from the project's in a runner's output, as `squeezed` spells it.
pub fn marker_of(path: &str) -> Option<String> {
    squeezed(file_name(path))
        .contains(MARKER)
        .then(|| format!("{MARKER}{}", number_of(path)))
}

/// Empty for a project's first generated file.
pub fn number_of(path: &str) -> String {
    file_name(path)
        .chars()
        .filter(char::is_ascii_digit)
        .collect()
}

/// The same for `FtlGenerated`, `ftl_generated` and `ftl generated`.
pub fn squeezed(name: &str) -> String {
    name.replace(['_', ' ', '-'], "").to_ascii_lowercase()
}
