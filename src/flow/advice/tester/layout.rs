//! Decides the language of the generated tests, and where their file goes. The model has no say in
//! the path.

use ftl_core::domain::language::Language;
use ftl_repo::Repo;

use super::listing::{Listing, file_name, is_named_as_test, is_test, is_within, join, parent};
use crate::config::Config;
use crate::flow::{Failure, Result};

/// The `language` and `language_overrides` settings.
#[derive(Clone, Default)]
pub struct Languages {
    /// The folder of `.ftlconfig`, where `test` runs.
    pub settings_folder: String,
    default: Option<Language>,
    /// Each folder with its language, the deepest folder first.
    overrides: Vec<(String, Language)>,
}

impl Languages {
    pub fn of(repo: &Repo, config: &Config) -> Result<Self> {
        let folder = config
            .project_file
            .as_deref()
            .and_then(|file| repo.relative(file.parent()?));
        let settings_folder = folder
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
            let folder = names.fold(settings_folder.clone(), |folder, name| join(&folder, name));
            overrides.push((folder, parse("language_overrides", name)?));
        }
        overrides.sort_by_key(|(folder, _)| std::cmp::Reverse(folder.len()));
        let default = settings
            .language
            .as_deref()
            .filter(|name| !name.trim().is_empty());
        let default = default.map(|name| parse("language", name)).transpose()?;
        Ok(Self {
            settings_folder,
            default,
            overrides,
        })
    }

    /// Returns the language of tests for a change to `path`, and the folder that has that language.
    pub fn at(&self, path: &str) -> Option<(Language, &str)> {
        let mut overrides = self.overrides.iter();
        if let Some((folder, language)) = overrides.find(|(folder, _)| is_within(path, folder)) {
            return Some((*language, folder.as_str()));
        }
        let language = self.default.or(Language::of_file(path))?;
        Some((language, self.settings_folder.as_str()))
    }
}

/// The language and path of a new file of generated tests, and the files that guide it.
pub struct Layout {
    pub language: Language,
    pub path: String,
    /// One of the project's tests, for the model to imitate.
    pub example: Option<String>,
    /// The nearest package file, such as `Cargo.toml`.
    pub manifest: Option<String>,
}

impl Layout {
    /// Chooses the layout, or returns None if the language cannot be told. `ranked` holds the files
    /// that the task is about, likeliest first. They need not exist.
    pub fn choose(listing: &Listing, languages: &Languages, ranked: &[&str]) -> Option<Self> {
        let likeliest = ranked.first().copied();
        let likeliest = likeliest.unwrap_or(languages.settings_folder.as_str());
        let (mut language, language_folder) = languages.at(likeliest)?;
        let is_in_language = |path: &&str| {
            Language::of_file(path).is_some_and(|other| other.shares_tooling_with(language))
        };
        let main_file = ranked
            .iter()
            .copied()
            .filter(is_in_language)
            .find(|path| is_within(path, language_folder));
        // The file's own language wins, because the Python FTL wrote `typescript` into the settings
        // of every Node project.
        language = main_file.and_then(Language::of_file).unwrap_or(language);
        let main_folder = main_file.map_or(language_folder, parent);
        let manifest = listing.nearest(main_folder, manifests(language));
        let package_root = manifest
            .as_deref()
            .map(parent)
            .filter(|package_root| {
                is_within(package_root, language_folder) || language == Language::Rust
            })
            .unwrap_or(language_folder);

        let shared_depth = |path: &str| {
            path.split('/')
                .zip(main_folder.split('/'))
                .take_while(|(one, other)| one == other)
                .count()
        };
        let tests = listing.sources().filter(|(path, other)| {
            other.shares_tooling_with(language) && is_within(path, package_root)
        });
        let tests = tests.map(|(path, _)| path).filter(|path| {
            is_named_as_test(path) || (is_test(path) && language != Language::Python)
        });
        // Prefer a file that is named as a test, then the nearest, then the least deep.
        let example = tests.min_by_key(|path| {
            (
                !is_named_as_test(path),
                std::cmp::Reverse(shared_depth(path)),
                path.matches('/').count(),
            )
        });

        let folder = match (language, example) {
            (Language::Go, _) => main_folder.into(),
            (Language::Rust, _) => join(package_root, "tests"),
            (_, Some(example)) => parent(example).into(),
            (Language::Java, None) if manifest.is_some() => join(package_root, "src/test/java"),
            (_, None) => package_root.into(),
        };
        let name = test_file_name(language, &unused_number(listing)?, example);
        Some(Self {
            path: join(&folder, &name),
            example: example.map(String::from),
            language,
            manifest,
        })
    }
}

/// Returns the number for a new file of generated tests, which is empty for the first. Tests that
/// were kept from earlier tasks may have taken some.
fn unused_number(listing: &Listing) -> Option<String> {
    let taken: Vec<_> = listing.paths().filter_map(marker_of).collect();
    let mut numbers =
        std::iter::once(String::new()).chain((2_u32..).map(|number| number.to_string()));
    numbers.find(|number| {
        let marker = format!("{MARKER}{number}");
        !taken.iter().any(|other| other.starts_with(&marker))
    })
}

/// Returns the names of the files that mark the root of a package in `language`.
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

fn test_file_name(language: Language, number: &str, example: Option<&str>) -> String {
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
            let usual_extension = if language == Language::TypeScript {
                "ts"
            } else {
                "js"
            };
            let extension = example
                .and_then(|path| path.rsplit('.').next())
                .unwrap_or(usual_extension);
            format!("ftl_generated{number}.{kind}.{extension}")
        }
    }
}

const MARKER: &str = "ftlgenerated";

/// Returns the text that identifies this file's tests in a runner's output, in [`normalised`] form.
/// Returns None if `path` is not a file of generated tests.
pub fn marker_of(path: &str) -> Option<String> {
    normalised(file_name(path))
        .contains(MARKER)
        .then(|| format!("{MARKER}{}", file_number(path)))
}

/// Returns the digits in a generated file's name. A project's first such file has none.
pub fn file_number(path: &str) -> String {
    file_name(path)
        .chars()
        .filter(char::is_ascii_digit)
        .collect()
}

/// Removes case and separators, so that `FtlGenerated`, `ftl_generated` and `ftl generated` match.
pub fn normalised(name: &str) -> String {
    name.replace(['_', ' ', '-'], "").to_ascii_lowercase()
}
