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
use super::survey::{Listing, is_test};
use super::{Suite, prompt};
use crate::config::Config;
use crate::flow::advice::excerpt::MAX_TASK_BYTES;
use crate::flow::advice::model::wait_for;
use crate::flow::advice::reply::{code_in, shortened};
use crate::flow::advice::results::pattern;
use crate::flow::advice::{Message, Model};
use crate::flow::{Failure, Result};

const MAX_SUITE_BYTES: usize = 64 << 10;
const MAX_SIGNED_FILES: usize = 40;

/// What the tests are to be about.
pub struct Order {
    task: String,
    snapshot: ObjectId,
    test: Option<String>,
    languages: Languages,
}

/// The agent's work, once there is any.
pub struct Patch {
    /// The source files that it adds or changes, tests aside.
    pub sources: Vec<String>,
    pub tree: ObjectId,
}

impl Patch {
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

/// Tests that did not load, with what the runner said.
pub struct Broken<'a> {
    pub suite: &'a Suite,
    pub output: &'a str,
}

impl Order {
    pub fn new(repo: &Repo, config: &Config, task: &str, snapshot: ObjectId) -> Result<Self> {
        Ok(Self {
            task: task.into(),
            snapshot,
            test: config.settings.test().map(String::from),
            languages: Languages::of(repo, config)?,
        })
    }

    /// Whether tests in `language` can judge the patch.
    pub fn suits(&self, language: Language, patch: &Patch) -> bool {
        let mut changed = patch
            .sources
            .iter()
            .filter_map(|path| self.languages.at(path));
        patch.sources.is_empty() || changed.any(|(own, _)| own.is_akin_to(language))
    }

    /// None if nothing tells which language to write in.
    pub fn write(
        &self,
        repo: &Repo,
        model: &Model,
        patch: Option<&Patch>,
        broken: Option<Broken>,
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
        if let Some(Broken { suite, .. }) = &broken {
            ranked.retain(|path| {
                Language::of_file(path).is_some_and(|own| own.is_akin_to(suite.language))
            });
        }
        let rest: Vec<_> = before
            .rank(&task)?
            .into_iter()
            .filter(|path| !ranked.iter().take(MAX_SIGNED_FILES).any(|own| own == path))
            .collect();
        ranked.extend(rest);
        let Some(layout) =
            Layout::choose(after.as_ref().unwrap_or(&before), &self.languages, &ranked)
        else {
            return Ok(None);
        };

        let project = prompt::describe(
            &before,
            &layout,
            &ranked,
            self.test.as_deref(),
            &model.known,
        )?;
        let mut request = format!("<task>\n{task}\n</task>\n\n{project}");
        if let Some((patch, after)) = patch.zip(after.as_ref()) {
            let mut signatures = String::new();
            for path in patch.sources.iter().take(MAX_SIGNED_FILES) {
                let source = model.known.mask(&after.text(path)?);
                let own =
                    Language::of_file(path).map(|language| prompt::signatures(language, &source));
                signatures += &format!("{path}:\n{}\n", own.unwrap_or_default());
            }
            let signatures = shortened(&signatures, prompt::MAX_SIGNATURE_BYTES);
            request += &format!(
                "\nThe change is made. Its files now declare:\n<signatures>\n{signatures}</signatures>\n"
            );
        }
        if let Some(Broken { suite, output }) = &broken {
            request += &format!(
                "\nYour tests did not load, or used a name that does not exist. Correct their imports, names and calls to fit the \
                 signatures. Keep every test and what it expects, and keep a name that the task itself gives.\n\
                 <your-tests>\n{}</your-tests>\n<output>\n{output}\n</output>\n",
                suite.source
            );
        }
        let reply = model.ask_until(prompt::INSTRUCTIONS, &[Message::User(request)], stop)?;
        let has_tests = pattern(test_sign(layout.language));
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
        // The runner's output is the agent's text, and dropping a test is the easy way to a pass.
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

/// A source file that the task asks for by name.
fn new_file_named_in<'a>(task: &'a str, listing: &Listing) -> Option<&'a str> {
    let words = task.split(|one: char| !one.is_alphanumeric() && !"./_-".contains(one));
    let words = words.map(|word| word.trim_start_matches("./").trim_end_matches('.'));
    // `Node.js` is no file, but `Main.java` is.
    let is_product = |word: &str| word.ends_with(".js") && word.starts_with(char::is_uppercase);
    let mut files = words
        .filter(|word| Language::of_file(word).is_some() && !is_product(word) && !is_test(word));
    let first = files.find(|word| {
        RepoPath::new(word).is_ok() && !word.split('/').any(|name| name.starts_with('.'))
    })?;
    (!listing.paths().any(|path| path.ends_with(first))).then_some(first)
}

/// What any file of tests holds.
fn test_sign(language: Language) -> &'static str {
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
pub struct Pending {
    result: Shared<oneshot::Receiver<std::result::Result<Option<Suite>, String>>>,
    /// Ends the call once nobody is waiting for it.
    _guard: Arc<DropGuard>,
}

impl Pending {
    pub fn start(repo: Repo, model: Model, order: Result<Order>) -> Self {
        let (sender, result) = oneshot::channel();
        let stop = CancellationToken::new();
        let guard = Arc::new(stop.clone().drop_guard());
        std::thread::spawn(move || {
            let written = order.and_then(|order| order.write(&repo, &model, None, None, &stop));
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
