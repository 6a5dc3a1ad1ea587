//! The latest commits of the current branch and their tags, as a layer on top of a checkout.
//!
//! Each commit loses the files that a snapshot would, and the key files that this one lacks. One
//! that loses nothing keeps its id, if those before it do.

mod tags;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use bstr::ByteSlice;
use gix::ObjectId;
use gix::objs::Kind as ObjectKind;
use sha2::{Digest, Sha256};

use ftl_core::domain::id::CommitId;
use ftl_core::domain::layer::Sink;
use ftl_core::domain::path::RepoPath;
use ftl_core::domain::secret_file::{is_env_file, is_key_file, is_token_store};
use ftl_core::trusted::known::KnownSecrets;

use super::{BRANCH, Ids, ObjectWriter, file, hide_commit, put, put_folders, snapshot_commit};
use crate::git::parse_id;
use crate::ignore::FTLIGNORE;
use crate::snapshot::Screen;
use crate::tree::{Difference, Edits, Kind};
use crate::{Repo, RepoError, Result};

const MAX_COMMITS: usize = 10_000;
const NO_MESSAGE: &[u8] = b"(FTL left this message out: it holds a secret)\n";
const NOBODY: &str = "FTL <ftl@localhost>";

pub struct History<'a> {
    /// Its new objects stay in memory.
    repo: Repo,
    known: &'a KnownSecrets,
    snapshot: ObjectId,
    /// HEAD first.
    commits: Vec<Past>,
    tags: Vec<tags::Tag>,
    key: String,
}

struct Past {
    id: ObjectId,
    parents: Vec<ObjectId>,
    /// What turns the tree of the commit before it in the list, or else the snapshot, into its
    /// own, less the files that stay out by their names.
    edits: Edits,
}

impl Repo {
    /// From HEAD as it was when the repository was opened: by the time that a task's tests start,
    /// the user may be on another branch. None before the first commit. If an agent made
    /// `snapshot`, `original` is what it started from, and no file of the agent's brings a hidden one back.
    pub fn history<'a>(
        &self,
        depth: u32,
        snapshot: ObjectId,
        original: ObjectId,
        screen: &Screen<'a>,
    ) -> Result<Option<History<'a>>> {
        let Some(head) = self.head else {
            return Ok(None);
        };
        let count = (depth as usize).min(MAX_COMMITS + 1);
        let listed = self
            .git
            .call("rev-list")
            .args(["--parents", "--ignore-missing"])
            .args([&format!("--max-count={count}"), &head.to_string(), "--"])
            .run()?;
        if listed.lines().count() > MAX_COMMITS {
            return Err(RepoError::Objects(format!(
                "`history` is limited to {MAX_COMMITS} commits; set a smaller number"
            )));
        }
        let ftlignore = self.ftlignore(None);
        let shown = self.view(snapshot);
        let had = self.view(original);
        let mut key = Sha256::new_with_prefix(format!("{snapshot} {}", screen.known.digest()));
        key.update(&listed);
        let mut commits = Vec::new();
        let mut previous = snapshot;
        // The contents that stay out, and the paths that do so in every commit.
        let mut contents = Ids::default();
        let mut paths = BTreeSet::new();
        for line in listed.lines() {
            let mut parents = line
                .split_str(" ")
                .map(parse_id)
                .collect::<Result<Vec<_>>>()?;
            let id = parents.remove(0);
            let tree = self.tree_of(CommitId(id))?;
            let mut edits = Edits::new();
            let [_, own_ftlignore] = self.committed_rules(Rc::new(self.view(tree)));
            let differences = self.diff(previous, tree)?;
            // A folder's `.ftlignore` may have been deleted with it, or before it.
            let is_rules = |file: &Difference| file.path.name() == FTLIGNORE.as_bytes();
            let has_other_rules = differences.iter().any(is_rules);
            let all = has_other_rules
                .then(|| self.diff(original, tree))
                .transpose()?;
            for Difference { path, new, .. } in all.as_ref().unwrap_or(&differences) {
                if new.is_some() && had.get(path)?.is_none() && own_ftlignore.covers(path)? {
                    paths.insert(path.clone());
                    contents.extend(new.map(|slot| slot.id));
                }
            }
            for Difference { path, new, .. } in differences {
                let stays_out = new.is_some()
                    && new != shown.get(&path)?
                    && (is_env_file(&path)
                        || is_key_file(&path)
                        || is_token_store(&path)
                        || screen.is_ftls_own(&path)
                        || screen.known.holds_real_value(path.as_bytes())
                        || ftlignore.covers(&path)?);
                if stays_out || paths.contains(&path) {
                    contents.extend(new.map(|slot| slot.id));
                }
                edits.insert(path, new.filter(|_| !stays_out));
            }
            commits.push(Past { id, parents, edits });
            previous = tree;
        }
        // A file that stays out does so under its earlier names too.
        contents.remove(&ObjectId::empty_blob(snapshot.kind()));
        for (path, edit) in commits.iter().flat_map(|past| &past.edits) {
            if edit.is_some_and(|slot| contents.contains(&slot.id)) && had.get(path)?.is_none() {
                paths.insert(path.clone());
            }
        }
        for (path, edit) in commits.iter_mut().flat_map(|past| &mut past.edits) {
            edit.take_if(|_| paths.contains(path));
            key.update([u8::from(edit.is_none())]);
        }
        let ids = commits.iter().map(|past| past.id).collect();
        let tags = tags::find(self, &ids, screen.known)?;
        key.update(format!("{tags:?}"));
        let mut repo = self.clone();
        repo.objects.objects.enable_object_memory();
        Ok((!commits.is_empty()).then(|| History {
            repo,
            known: screen.known,
            snapshot,
            commits,
            tags,
            key: hex::encode(&key.finalize()[..12]),
        }))
    }
}

impl History<'_> {
    /// Stands for all that the layer depends on.
    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn write(mut self, sink: Sink) -> Result<()> {
        put_folders(sink)?;
        let edits: usize = self.commits.iter().map(|past| past.edits.len()).sum();
        let mut writer = ObjectWriter::new(sink, 4 * edits);
        let trees = self.write_trees(&mut writer)?;
        let (new_ids, shallow) = self.write_commits(&trees, &mut writer)?;
        tags::write(
            &self.repo,
            &self.tags,
            &new_ids,
            self.known,
            &mut writer,
            sink,
        )?;

        let head = self.commits[0].id;
        let mut tip = new_ids[&head];
        if trees[&head] != self.snapshot {
            // An older date would end `git log --since` at this commit.
            let text = self.repo.read_object(head, "commit")?;
            let committer = gix::objs::CommitRefIter::from_bytes(&text, head.kind()).committer();
            let time = committer.map_or(0, |who| who.seconds());
            let (id, text) = snapshot_commit(self.snapshot, Some(tip), time)?;
            writer.write(id, ObjectKind::Commit, &text)?;
            tip = id;
        }
        writer.finish()?;
        hide_commit(self.snapshot, sink)?;
        if !shallow.is_empty() {
            let lines: String = shallow.iter().map(|id| format!("{id}\n")).collect();
            put(sink, ".git/shallow", file(lines.as_bytes()))?;
        }
        put(sink, BRANCH, file(format!("{tip}\n").as_bytes()))
    }

    /// Writes the blobs and trees that the checkout lacks. Returns each commit's tree.
    fn write_trees(&mut self, writer: &mut ObjectWriter) -> Result<HashMap<ObjectId, ObjectId>> {
        let repo = &self.repo;
        let root = RepoPath::root();
        let slots = self.commits.iter().flat_map(|past| past.edits.values());
        repo.fetch_missing(slots.flatten().copied())?;

        let shown = repo.view(self.snapshot);
        let mut written = Ids::default();
        let mut tainted = Ids::default();
        let mut trees = HashMap::new();
        let mut tree = self.snapshot;
        written.insert(tree);
        for past in &mut self.commits {
            for (path, edit) in &mut past.edits {
                let Some(slot) = edit.filter(|slot| slot.kind != Kind::Commit) else {
                    continue;
                };
                if *edit != shown.get(path)? && written.insert(slot.id) {
                    let content = repo.read_blob(slot.id)?;
                    match self.known.holds_real_value(&content) {
                        true => _ = tainted.insert(slot.id),
                        false => writer.write(slot.id, ObjectKind::Blob, &content)?,
                    }
                }
                edit.take_if(|slot| tainted.contains(&slot.id));
            }
            tree = repo.edit(tree, &past.edits)?;
            trees.insert(past.id, tree);

            let mut write = |id| {
                let is_new = written.insert(id);
                if is_new {
                    writer.write(id, ObjectKind::Tree, &repo.read_object(id, "tree")?)?;
                }
                Ok(is_new)
            };
            if write(tree)? {
                repo.walk(tree, &root, &mut |path, slot| match slot.is_folder()
                    && shown.get(path)? != Some(slot)
                {
                    true => write(slot.id),
                    false => Ok(false),
                })?;
            }
        }
        Ok(trees)
    }

    /// Returns what each commit has become, and the commits at which the history is cut off.
    fn write_commits(
        &self,
        trees: &HashMap<ObjectId, ObjectId>,
        writer: &mut ObjectWriter,
    ) -> Result<(HashMap<ObjectId, ObjectId>, BTreeSet<ObjectId>)> {
        let mut new_ids = HashMap::new();
        let mut shallow = BTreeSet::new();
        let mut waiting: Vec<_> = self.commits.iter().rev().collect();
        // Parents go first, and a wrong clock can list one too early.
        while !waiting.is_empty() {
            for past in std::mem::take(&mut waiting) {
                let kept = past.parents.iter().filter(|id| trees.contains_key(*id));
                let parents: Option<Vec<_>> = kept.map(|id| new_ids.get(id).copied()).collect();
                let Some(parents) = parents else {
                    waiting.push(past);
                    continue;
                };
                let text = self.repo.read_object(past.id, "commit")?;
                let text = self.rewrite(text, trees[&past.id], &parents);
                let id = gix::objs::compute_hash(past.id.kind(), ObjectKind::Commit, &text)?;
                writer.write(id, ObjectKind::Commit, &text)?;
                new_ids.insert(past.id, id);
                if parents.is_empty() && headers(&text, "parent").next().is_some() {
                    shallow.insert(id);
                }
            }
        }
        Ok((new_ids, shallow))
    }

    /// A commit with no `parents` goes on naming those that it had, as in a shallow clone.
    fn rewrite(&self, text: Vec<u8>, tree: ObjectId, parents: &[ObjectId]) -> Vec<u8> {
        let ids = |name| headers(&text, name).filter_map(|id| parse_id(id).ok());
        let mut parents = parents.to_vec();
        if parents.is_empty() {
            parents.extend(ids("parent"));
        }
        let is_same = ids("tree").eq([tree]) && ids("parent").eq(parents.iter().copied());
        if is_same && !self.known.holds_real_value(&text) {
            return text;
        }

        // Signatures go, as they no longer hold.
        let mut new = format!("tree {tree}\n").into_bytes();
        new.extend(
            parents
                .iter()
                .flat_map(|id| format!("parent {id}\n").into_bytes()),
        );
        for name in ["author", "committer", "encoding"] {
            for value in headers(&text, name) {
                let parts = match value.rsplit_once_str(">") {
                    Some((_, time)) if self.known.holds_real_value(value) => {
                        [NOBODY.as_bytes(), time]
                    }
                    _ => [value, b""],
                };
                new.extend([name.as_bytes(), b" ", parts[0], parts[1], b"\n"].concat());
            }
        }
        let message = text.split_once_str("\n\n").unwrap_or_default().1;
        new.push(b'\n');
        new.extend(match self.known.holds_real_value(message) {
            true => NO_MESSAGE,
            false => message,
        });
        new
    }
}

fn headers<'a>(commit: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let lines = commit.lines().take_while(|line| !line.is_empty());
    lines.filter_map(move |line| line.strip_prefix(name.as_bytes())?.strip_prefix(b" "))
}
