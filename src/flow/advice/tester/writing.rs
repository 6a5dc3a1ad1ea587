//! Asks the model for a test file: while the agent works, after it, or again to repair one.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Shared;
use gix::ObjectId;
use tokio::sync::oneshot;
use tokio_util::sync::{CancellationToken, DropGuard};

use ftl_core::domain::language::Language;
use ftl_core::domain::path::RepoPath;
use ftl_repo::Repo;

use super::layout::{Languages, Layout};
use super::listing::{Listing, is_test};
use super::{Suite, prompt};
use crate::config::Config;
use crate::flow::advice::excerpt::MAX_TASK_BYTES;
use crate::flow::advice::model::wait_for;
use crate::flow::advice::reply::{code_in, code_schema, shortened};
use crate::flow::advice::results::pattern;
use crate::flow::advice::{Message, Model};
use crate::flow::{Failure, Result};

const MAX_SUITE_BYTES: usize = 64 << 10;
const MAX_SIGNATURE_FILES: usize = 40;

/// The task to write tests for, and the project as it was before the agent started.
pub struct TestRequest {
    task: String,
    snapshot: ObjectId,
    test_command: Option<String>,
    languages: Languages,
}

/// The project's files with the agent's patch applied.
pub struct PatchedFiles {
    /// The source files that the patch adds or changes, other than tests.
    pub sources: Vec<String>,
    pub tree: ObjectId,
}

impl PatchedFiles {
    pub fn between(repo: &Repo, snapshot: ObjectId, tree: ObjectId) -> Result<Self> {
        let present = repo
            .diff(snapshot, tree)?
            .into_iter()
            .filter(|file| file.new.is_some());
        let paths = present.filter_map(|file| String::from_utf8(file.path.as_bytes().into()).ok());
        let sources = paths.filter(|path| {
            Language::of_file(path).is_some() && !is_test(path) && !path.contains(char::is_control)
        });
        Ok(Self {
            sources: sources.collect(),
            tree,
        })
    }
}

/// Generated tests that need repair, with the runner's output.
pub struct BrokenSuite<'a> {
    pub suite: &'a Suite,
    pub output: &'a str,
}

impl TestRequest {
    pub fn new(repo: &Repo, config: &Config, task: &str, snapshot: ObjectId) -> Result<Self> {
        Ok(Self {
            task: task.into(),
            snapshot,
            test_command: config.settings.test().map(String::from),
            languages: Languages::of(repo, config)?,
        })
    }

    /// Whether tests in `language` can exercise the patch.
    pub fn fits_language(&self, language: Language, patch: &PatchedFiles) -> bool {
        let mut changed = patch
            .sources
            .iter()
            .filter_map(|path| self.languages.at(path));
        patch.sources.is_empty() || changed.any(|(other, _)| other.shares_tooling_with(language))
    }

    /// Asks `model` for a file of tests, or for a repair of `broken`. `patch` is None while the
    /// agent is still working. Returns None if the language cannot be told.
    pub fn write(
        &self,
        repo: &Repo,
        model: &Model,
        patch: Option<&PatchedFiles>,
        broken: Option<BrokenSuite>,
        stop: &CancellationToken,
    ) -> Result<Option<Suite>> {
        let task = shortened(&model.known.mask(&self.task), MAX_TASK_BYTES);
        let before = Listing::of(repo, self.snapshot)?;
        let after = patch
            .map(|patch| Listing::of(repo, patch.tree))
            .transpose()?;
        let mut ranked = match patch {
            Some(patch) => patch.sources.iter().map(String::as_str).collect(),
            None => Vec::from_iter(new_file_named_in(&task, &before)),
        };
        if let Some(BrokenSuite { suite, .. }) = &broken {
            ranked.retain(|path| {
                Language::of_file(path)
                    .is_some_and(|other| other.shares_tooling_with(suite.language))
            });
        }
        let rest: Vec<_> = before
            .rank(&task)?
            .into_iter()
            .filter(|path| {
                !ranked
                    .iter()
                    .take(MAX_SIGNATURE_FILES)
                    .any(|other| other == path)
            })
            .collect();
        ranked.extend(rest);
        let Some(layout) =
            Layout::choose(after.as_ref().unwrap_or(&before), &self.languages, &ranked)
        else {
            return Ok(None);
        };

        let project = prompt::describe_project(
            &before,
            &layout,
            &ranked,
            self.test_command.as_deref(),
            &model.known,
        )?;
        let mut message = format!("<task>\n{task}\n</task>\n\n{project}");
        if let Some((patch, after)) = patch.zip(after.as_ref()) {
            let signatures = changed_signatures(patch, after, model)?;
            message += &format!(
                "\nThe change is made. Its files now declare:\n<signatures>\n{signatures}</signatures>\n"
            );
        }
        if let Some(BrokenSuite { suite, output }) = &broken {
            message += &format!(
                "\nYour tests did not load, or used a name that does not exist. Correct their imports, names and calls to fit the \
                 signatures. Keep every test and what it expects, and keep a name that the task itself gives.\n\
                 <your-tests>\n{}</your-tests>\n<output>\n{output}\n</output>\n",
                suite.source
            );
        }
        let messages = [Message::User(message)];
        let reply = model.ask_until(prompt::INSTRUCTIONS, &messages, &code_schema(), stop)?;
        let has_tests = pattern(test_pattern(layout.language));
        let source = code_in(&reply, |code| {
            has_tests.is_match(code) && !code.contains('\0')
        });
        let source = source.ok_or_else(|| {
            model.failure(&format!(
                "its reply is malformed: it holds no {} tests",
                layout.language
            ))
        })?;
        if source.len() > MAX_SUITE_BYTES {
            return Err(model.failure("its tests are over the limit of 64 KiB"));
        }
        // The agent's code can put text in the runner's output, and dropping a test is the easy way
        // to a pass. So a repair must keep as many tests.
        let count = |code: &str| has_tests.find_iter(code).count();
        if broken.is_some_and(|broken| count(&source) < count(&broken.suite.source)) {
            return Err(model.failure("its repair leaves tests out"));
        }
        Ok(Some(Suite {
            language: layout.language,
            path: layout.path,
            source,
        }))
    }
}

/// Returns the public declarations in the patch's source files, with secrets masked.
fn changed_signatures(patch: &PatchedFiles, after: &Listing, model: &Model) -> Result<String> {
    let mut signatures = String::new();
    for path in patch.sources.iter().take(MAX_SIGNATURE_FILES) {
        let source = model.known.mask(&after.text(path)?);
        let declared =
            Language::of_file(path).map(|language| prompt::signatures(language, &source));
        signatures += &format!("{path}:\n{}\n", declared.unwrap_or_default());
    }
    Ok(shortened(&signatures, prompt::MAX_SIGNATURE_BYTES))
}

/// Returns the first source file that `task` names, if the project does not have it yet.
fn new_file_named_in<'a>(task: &'a str, listing: &Listing) -> Option<&'a str> {
    let words = task.split(|c: char| !c.is_alphanumeric() && !"./_-".contains(c));
    let words = words.map(|word| word.trim_start_matches("./").trim_end_matches('.'));
    // `Node.js` is not a file, but `Main.java` is.
    let is_product = |word: &str| word.ends_with(".js") && word.starts_with(char::is_uppercase);
    let mut files = words
        .filter(|word| Language::of_file(word).is_some() && !is_product(word) && !is_test(word));
    let first = files.find(|word| {
        RepoPath::new(word).is_ok() && !word.split('/').any(|name| name.starts_with('.'))
    })?;
    (!listing.paths().any(|path| path.ends_with(first))).then_some(first)
}

/// Returns a pattern that matches at least once in any file of tests.
fn test_pattern(language: Language) -> &'static str {
    match language {
        Language::Python => r"^\s*(async )?def test|^\s*assert ",
        Language::TypeScript | Language::JavaScript => {
            r"^\s*(await )?(test|it|describe|assert)[.(]|\b(test|it)\(['\x22`]"
        }
        Language::Rust => r"#\[(\w+::)?test\b",
        Language::Go => r"^func Test",
        Language::Java => r"@Test|void main\(",
        Language::Cpp => r"\bmain *\(",
    }
}

/// Tests that are being written. Each attempt of a task holds a clone.
#[derive(Clone)]
pub struct PendingSuite {
    result: Shared<oneshot::Receiver<std::result::Result<Option<Suite>, String>>>,
    /// Cancels the call to the model when the last clone is dropped.
    _guard: Arc<DropGuard>,
}

impl PendingSuite {
    pub fn start(repo: Repo, model: Model, request: Result<TestRequest>) -> Self {
        let (sender, result) = oneshot::channel();
        let stop = CancellationToken::new();
        let guard = Arc::new(stop.clone().drop_guard());
        std::thread::spawn(move || {
            let written =
                request.and_then(|request| request.write(&repo, &model, None, None, &stop));
            let _ = sender.send(written.map_err(|failure| failure.message));
        });
        Self {
            result: result.shared(),
            _guard: guard,
        }
    }

    pub fn wait(&self, stop: &CancellationToken) -> Result<Option<Suite>> {
        let written = wait_for(self.result.clone(), stop)?.map_err(Failure::not_ready)?;
        written.map_err(Failure::not_ready)
    }
}
