//! Finds the rules that apply to a change because of its path: those that withhold it, and those
//! that report it.

mod new_projects;

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;

use bstr::ByteSlice;

use self::new_projects::NewProjects;
use super::limits::{MAX_DEPTH, MAX_PATH_BYTES};
use super::links::aliases::Aliases;
use super::names::{self, Folded};
use super::patterns::Patterns;
use super::rules::{Rule, Rules, Verdict, When};
use super::tree::Tree;
use super::{Gate, GateContext, GateError, NewFiles, links};
use crate::domain::change::{BaseTree, Node};
use crate::domain::path::RepoPath;
use crate::domain::rule::RuleId;
use crate::domain::secret_file;

/// Why a change is withheld.
#[derive(Clone)]
pub struct WithholdReason {
    pub rule: &'static Rule,
    /// The folder to list in place of the file, if the change is withheld as part of one.
    pub folder: Option<RepoPath>,
}

/// What applies to everything inside a folder.
#[derive(Clone, Default)]
struct Inherited {
    /// The reasons to withhold this folder and those above it, outermost first.
    reasons: Vec<WithholdReason>,
    /// The outermost folder of this path that the base lacks.
    new_folder: Option<RepoPath>,
}

/// Matches paths against the built-in rules and the project's policy, and caches the result for
/// each folder.
pub struct Paths<'a> {
    base: &'a dyn BaseTree,
    rules: &'static Rules,
    allow: Patterns,
    hold: Patterns,
    withhold: Patterns,
    new_files: NewFiles,
    /// Paths that fall under a rule in this project only.
    named: Vec<(Folded, &'static Rule)>,
    folders: RefCell<HashMap<RepoPath, Rc<Inherited>>>,
    new_projects: RefCell<NewProjects>,
    aliases: OnceCell<Aliases>,
}

/// The code that collects a task's changes calls these before it looks into new folders.
impl Gate<'_> {
    /// Whether a `.gitignore` that the task put in `folder` would be a new project's own.
    pub fn is_new_project(&self, folder: &RepoPath) -> Result<bool, GateError> {
        Ok(new_projects::has_no_project(self.base, folder)?)
    }

    /// From now on, new files in `folder` that these rules match are withheld.
    pub fn ignore_in_new_project(
        &self,
        folder: RepoPath,
        gitignore: &[u8],
    ) -> Result<(), GateError> {
        Ok(self
            .paths
            .new_projects
            .borrow_mut()
            .add(folder, gitignore)?)
    }

    /// Records a deleted file. It may have moved into a new project, so that project's ignore rules
    /// do not apply to its name.
    pub fn note_deleted(&self, path: &RepoPath) {
        self.paths.new_projects.borrow_mut().note_deleted(path);
    }
}

impl<'a> Paths<'a> {
    pub fn new(
        base: &'a dyn BaseTree,
        context: &GateContext,
        rules: &'static Rules,
    ) -> io::Result<Self> {
        let policy = &context.policy;
        Ok(Self {
            base,
            rules,
            allow: policy.allow.clone().into(),
            hold: policy.hold.clone().into(),
            withhold: policy.withhold.clone().into(),
            new_files: policy.new_files,
            named: named_paths(base, context, rules)?,
            folders: RefCell::default(),
            new_projects: RefCell::default(),
            aliases: OnceCell::new(),
        })
    }

    pub fn policy_allows(&self, path: &RepoPath) -> bool {
        !self.allow.is_empty() && self.allow.covers(&Folded::new(path), false)
    }

    /// Returns why a change to this file or link is withheld, or None if its path allows it.
    pub fn reason_to_withhold_file(
        &self,
        path: &RepoPath,
        is_deleted: bool,
    ) -> io::Result<Option<WithholdReason>> {
        // A planted hook is listed by its own name.
        if path.components().next() == Some(b".git") {
            return Ok(Some(WithholdReason {
                rule: self.rules.get(&RuleId::GIT_DIR),
                folder: None,
            }));
        }
        let above = self.inherited(&path.parent())?;
        let node = self.node(path, &above)?;
        let is_tracked = node.is_some_and(|node| node != Node::Folder);
        let is_allowed = self.policy_allows(path);
        let applies = |reason: &WithholdReason| {
            reason.rule.when.includes(is_tracked, is_deleted)
                && !(is_allowed && self.policy_overrides(reason))
        };
        if let Some(reason) = above.reasons.iter().find(|reason| applies(reason)) {
            return Ok(Some(above.with_listed_folder(reason)));
        }
        let own = self.withholding_rules(path, false, node)?.into_iter();
        Ok(own
            .map(|rule| WithholdReason { rule, folder: None })
            .find(applies))
    }

    /// Returns why nothing in this folder can be kept, or None if something might be.
    pub fn reason_to_withhold_folder(&self, path: &RepoPath) -> io::Result<Option<WithholdReason>> {
        let here = self.inherited(path)?;
        let applies = |reason: &&WithholdReason| {
            let spares_tracked = reason.rule.when != When::Always && here.new_folder.is_none();
            !spares_tracked && !self.policy_overrides(reason)
        };
        Ok(here
            .reasons
            .iter()
            .find(applies)
            .map(|reason| here.with_listed_folder(reason)))
    }

    /// Whether a link here would replace a file that FTL's settings name, or a folder above one.
    pub fn leads_to_settings(&self, link: &RepoPath) -> bool {
        let link = Folded::new(link);
        self.named
            .iter()
            .any(|(named, rule)| rule.level == Verdict::Withhold && named.is_within(&link))
    }

    /// The rules that hold or warn about this path. A link is also taken for a folder, since
    /// `.vscode -> docs` brings `docs/tasks.json` into play.
    pub fn reporting_rules(
        &self,
        spelled: &RepoPath,
        path: &Folded,
        is_link: bool,
    ) -> impl Iterator<Item = &'static Rule> {
        let is_named = |rule: &Rule| {
            let mut names = rule.exact_names.iter();
            names.any(|name| name.as_bytes() == spelled.name())
        };
        let covers = move |patterns: &Patterns| {
            patterns.covers(path, is_link) || is_link && patterns.leads_through(path)
        };
        let built_in = self
            .rules
            .all
            .iter()
            .filter(move |rule| rule.reports_path() && (covers(&rule.paths) || is_named(rule)));
        let named = self.named.iter().filter(move |(named, rule)| {
            // With `core.hooksPath = .`, hooks are the top-level files that have no extension.
            let at_top =
                named.as_bytes().is_empty() && path.as_bytes().find_byteset(b"/.").is_none();
            rule.reports_path()
                && (at_top || path.is_within(named) || is_link && named.is_within(path))
        });
        let policy = covers(&self.hold).then(|| self.rules.get(&RuleId::POLICY_HOLD));
        built_in.chain(named.map(|(_, rule)| *rule)).chain(policy)
    }

    /// Returns a rule that also applies to the target of a link with this name, if there is one.
    pub fn rule_for_link(&self, name: &RepoPath) -> Option<&'static Rule> {
        let folded = Folded::new(name);
        let by_content = self
            .rules
            .all
            .iter()
            .filter(|rule| !rule.reports_path() && rule.paths.matches(&folded, false));
        let manifest = self.rules.manifests.lists(&folded);
        self.reporting_rules(name, &folded, true)
            .chain(by_content)
            .chain(manifest.then(|| self.rules.get(&RuleId::PACKAGE_SOURCE)))
            .find(|rule| rule.follows_links() || rule.id == RuleId::FTL_SETTINGS)
    }

    /// The other names that files had before the change.
    pub fn aliases(&self) -> io::Result<&Aliases> {
        if let Some(known) = self.aliases.get() {
            return Ok(known);
        }
        let tree = Tree::new(self.base, []);
        let links = self.base.links()?.into_iter().collect();
        let found = Aliases::find(&tree, &links, |name| self.rule_for_link(name))?;
        Ok(self.aliases.get_or_init(|| found))
    }

    /// Whether a link makes this path one of FTL's settings files, or a step on the way to one.
    pub fn is_linked_settings(&self, path: &RepoPath) -> io::Result<bool> {
        let settings = &self.rules.get(&RuleId::FTL_SETTINGS).paths;
        let mut aliases = self.aliases()?.of(path).into_iter();
        Ok(aliases.any(|alias| settings.matches(&Folded::new(&alias.name), false)))
    }

    /// Whether `policy.allow` can override this reason. To reach into a withheld folder, a pattern
    /// must name it: `*.png` does not reach into `node_modules`.
    fn policy_overrides(&self, reason: &WithholdReason) -> bool {
        let opens = |folder: &RepoPath| {
            let folder = Folded::new(folder);
            self.allow.covers(&folder, true) || self.allow.leads_through(&folder)
        };
        !reason.rule.fixed && !self.allow.is_empty() && reason.folder.as_ref().is_none_or(opens)
    }

    fn node(&self, path: &RepoPath, above: &Inherited) -> io::Result<Option<Node>> {
        match above.new_folder {
            Some(_) => Ok(None),
            None => self.base.node(path),
        }
    }

    fn inherited(&self, folder: &RepoPath) -> io::Result<Rc<Inherited>> {
        if let Some(known) = self.folders.borrow().get(folder) {
            return Ok(known.clone());
        }
        let mut state = Rc::new(Inherited::default());
        for step in folder
            .ancestors()
            .chain((!folder.is_root()).then(|| folder.clone()))
        {
            let known = self.folders.borrow().get(&step).cloned();
            state = match known {
                Some(known) => known,
                None => self.enter(step, &state)?,
            };
            // Nothing further down can matter, and this bounds the work on an endless path.
            if state.reasons.iter().any(|reason| reason.rule.fixed) {
                break;
            }
        }
        Ok(state)
    }

    /// Works out and caches what `folder` passes on, given what its parent does.
    fn enter(&self, folder: RepoPath, above: &Inherited) -> io::Result<Rc<Inherited>> {
        let node = self.node(&folder, above)?;
        let mut state = above.clone();
        if node != Some(Node::Folder) {
            state.new_folder.get_or_insert_with(|| folder.clone());
        }
        for rule in self.withholding_rules(&folder, true, node)? {
            state.reasons.push(WithholdReason {
                rule,
                folder: Some(folder.clone()),
            });
        }
        let state = Rc::new(state);
        self.folders.borrow_mut().insert(folder, state.clone());
        Ok(state)
    }

    /// Returns the withholding rules that match `path` itself, the most informative first.
    fn withholding_rules(
        &self,
        path: &RepoPath,
        is_folder: bool,
        node: Option<Node>,
    ) -> io::Result<Vec<&'static Rule>> {
        let depth = path.components().count() + usize::from(is_folder);
        let is_unsafe = path.is_root() || names::is_unsafe(path.name());
        let is_too_deep = depth > MAX_DEPTH || path.as_bytes().len() > MAX_PATH_BYTES;
        let structural = [
            (RuleId::GIT_DIR, names::is_git_dir(path.name())),
            (RuleId::UNSAFE_NAME, is_unsafe),
            (RuleId::PATH_TOO_DEEP, is_too_deep),
            (RuleId::SUBMODULE, node == Some(Node::Gitlink)),
        ];
        if let Some((id, _)) = structural.iter().find(|(_, matches)| *matches) {
            return Ok(vec![self.rules.get(id)]);
        }

        let folded = Folded::new(path);
        let is_tracked = node.is_some_and(|node| (node == Node::Folder) == is_folder);
        let is_settings = self
            .rules
            .get(&RuleId::FTL_SETTINGS)
            .paths
            .matches(&folded, is_folder)
            || self
                .named
                .iter()
                .any(|(named, rule)| rule.level == Verdict::Withhold && *named == folded);
        let is_secret = !is_folder
            && (secret_file::is_env_file(path) || !is_tracked && secret_file::is_key_file(path));
        let is_ignored = (is_folder || !is_tracked)
            && (self.base.is_ignored(path, is_folder)?
                || self.new_projects.borrow().ignore(path, is_folder));
        let decided = [
            (RuleId::FTL_SETTINGS, is_settings),
            (RuleId::SECRET_FILE, is_secret),
            (RuleId::LEFT_OUT, self.base.is_left_out(path, is_folder)?),
            (RuleId::IGNORED, is_ignored),
            (
                RuleId::POLICY_WITHHOLD,
                self.withhold.matches(&folded, is_folder),
            ),
        ];
        let mut found: Vec<_> = decided
            .iter()
            .filter(|(_, matches)| *matches)
            .map(|(id, _)| self.rules.get(id))
            .collect();
        // A project that commits `node_modules` means to, so changes there are held instead.
        found.extend(self.rules.all.iter().filter(|rule| {
            rule.level == Verdict::Withhold
                && rule.when.includes(is_tracked, false)
                && rule.paths.matches(&folded, is_folder)
        }));
        if self.new_files == NewFiles::Deny && !is_folder {
            found.push(self.rules.get(&RuleId::NEW_FILE));
        }
        Ok(found)
    }
}

impl Inherited {
    /// Returns `reason` with the folder to list for it. If the rule spares tracked files, only a
    /// new folder is listed whole.
    fn with_listed_folder(&self, reason: &WithholdReason) -> WithholdReason {
        let folder = match (&reason.folder, &self.new_folder) {
            _ if reason.rule.when == When::Always => reason.folder.clone(),
            (Some(marked), Some(new)) => Some(marked.max(new).clone()),
            _ => None,
        };
        WithholdReason { folder, ..*reason }
    }
}

/// Returns the project's hook paths and the files that its settings name, each with its rule. If
/// such a path goes through a link, its target is included too.
fn named_paths(
    base: &dyn BaseTree,
    context: &GateContext,
    rules: &'static Rules,
) -> io::Result<Vec<(Folded, &'static Rule)>> {
    let signers = context
        .policy
        .signers
        .iter()
        .filter_map(|path| RepoPath::new(path.trim().trim_start_matches("./")).ok());
    let settings = context.settings_files.iter().cloned().chain(signers);
    let mut named: Vec<_> = settings
        .map(|path| (path, rules.get(&RuleId::FTL_SETTINGS)))
        .collect();
    named.extend(
        context
            .hook_paths
            .iter()
            .map(|path| (path.clone(), rules.get(&RuleId::GIT_HOOK))),
    );

    let tree = Tree::new(base, []);
    let mut found = Vec::new();
    for (path, rule) in named {
        let end = links::follow(&tree, &path)?.end.filter(|end| *end != path);
        found.extend(
            end.iter()
                .chain([&path])
                .map(|path| (Folded::new(path), rule)),
        );
    }
    Ok(found)
}
