//! The latest commits of the current branch and their tags, as a layer on top of a checkout.
//!
//! Each commit loses the files that a snapshot would leave out, and any key file that the current
//! snapshot lacks. A commit that loses nothing keeps its id, if its ancestors keep theirs.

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
use crate::snapshot::SecretScreen;
use crate::tree::{Difference, Edits, Kind};
use crate::{Repo, RepoError, Result};

const MAX_COMMITS: usize = 10_000;
const NO_MESSAGE: &[u8] = b"(FTL left this message out: it holds a secret)\n";
const NOBODY: &str = "FTL <ftl@localhost>";

/// The commits and tags that a sandbox may see, ready to be written as a layer.
pub struct History<'a> {
    /// A handle whose new objects stay in memory.
    repo: Repo,
    known: &'a KnownSecrets,
    snapshot: ObjectId,
    /// The commits, with HEAD first.
    commits: Vec<PastCommit>,
    tags: Vec<tags::Tag>,
    key: String,
}

/// One commit of the history.
struct PastCommit {
    id: ObjectId,
    parents: Vec<ObjectId>,
    /// The edits that turn the previous tree in the list into this commit's tree, less the files
    /// that stay out because of their paths. For HEAD, the previous tree is the snapshot.
    edits: Edits,
}

impl Repo {
    /// Selects the latest `depth` commits for a sandbox. Returns None before the first commit.
    ///
    /// It starts from HEAD as it was when the repository was opened, because the user may be on
    /// another branch by the time that a task's tests start. If an agent made `snapshot`,
    /// `original` is the tree that it started from. That keeps a file of the agent's from bringing
    /// a hidden one back.
    pub fn history<'a>(
        &self,
        depth: u32,
        snapshot: ObjectId,
        original: ObjectId,
        screen: &SecretScreen<'a>,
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
        let snapshot_view = self.view(snapshot);
        let original_view = self.view(original);
        let mut key = Sha256::new_with_prefix(format!("{snapshot} {}", screen.known.digest()));
        key.update(&listed);
        let mut commits = Vec::new();
        let mut previous = snapshot;
        // The contents that stay out, and the paths that do so in every commit.
        let mut hidden_blobs = Ids::default();
        let mut hidden_paths = BTreeSet::new();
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
                if new.is_some()
                    && original_view.get(path)?.is_none()
                    && own_ftlignore.covers(path)?
                {
                    hidden_paths.insert(path.clone());
                    hidden_blobs.extend(new.map(|slot| slot.id));
                }
            }
            for Difference { path, new, .. } in differences {
                let stays_out = new.is_some()
                    && new != snapshot_view.get(&path)?
                    && (is_env_file(&path)
                        || is_key_file(&path)
                        || is_token_store(&path)
                        || screen.is_in_ftl_home(&path)
                        || screen.known.holds_real_value(path.as_bytes())
                        || ftlignore.covers(&path)?);
                if stays_out || hidden_paths.contains(&path) {
                    hidden_blobs.extend(new.map(|slot| slot.id));
                }
                edits.insert(path, new.filter(|_| !stays_out));
            }
            commits.push(PastCommit { id, parents, edits });
            previous = tree;
        }
        // A file that stays out does so under its earlier names too.
        hidden_blobs.remove(&ObjectId::empty_blob(snapshot.kind()));
        for (path, edit) in commits.iter().flat_map(|past| &past.edits) {
            if edit.is_some_and(|slot| hidden_blobs.contains(&slot.id))
                && original_view.get(path)?.is_none()
            {
                hidden_paths.insert(path.clone());
            }
        }
        for (path, edit) in commits.iter_mut().flat_map(|past| &mut past.edits) {
            edit.take_if(|_| hidden_paths.contains(path));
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
    /// Returns a digest of all that the layer depends on.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// Sends `sink` the layer.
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

        let snapshot_view = repo.view(self.snapshot);
        let mut written = Ids::default();
        let mut secret_blobs = Ids::default();
        let mut trees = HashMap::new();
        let mut tree = self.snapshot;
        written.insert(tree);
        for past in &mut self.commits {
            for (path, edit) in &mut past.edits {
                let Some(slot) = edit.filter(|slot| slot.kind != Kind::Commit) else {
                    continue;
                };
                if *edit != snapshot_view.get(path)? && written.insert(slot.id) {
                    let content = repo.read_blob(slot.id)?;
                    if self.known.holds_real_value(&content) {
                        secret_blobs.insert(slot.id);
                    } else {
                        writer.write(slot.id, ObjectKind::Blob, &content)?;
                    }
                }
                edit.take_if(|slot| secret_blobs.contains(&slot.id));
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
                repo.walk(tree, &root, &mut |path, slot| {
                    if slot.is_folder() && snapshot_view.get(path)? != Some(slot) {
                        write(slot.id)
                    } else {
                        Ok(false)
                    }
                })?;
            }
        }
        Ok(trees)
    }

    /// Writes the commits. Returns the new id of each, and the commits at which the history is cut
    /// off.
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

    /// Returns the commit `text` with this tree and these parents, and without secrets. If
    /// `parents` is empty, the commit goes on naming those that it had, as in a shallow clone.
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

        // Any signature is dropped, because it would not match the new text.
        let mut new = format!("tree {tree}\n").into_bytes();
        new.extend(
            parents
                .iter()
                .flat_map(|id| format!("parent {id}\n").into_bytes()),
        );
        for name in ["author", "committer", "encoding"] {
            for value in headers(&text, name) {
                let value = identity_without_secret(value, self.known);
                new.extend([name.as_bytes(), b" ", value.as_slice(), b"\n"].concat());
            }
        }
        let message = text.split_once_str("\n\n").unwrap_or_default().1;
        new.push(b'\n');
        new.extend(if self.known.holds_real_value(message) {
            NO_MESSAGE
        } else {
            message
        });
        new
    }
}

/// Returns the value of an `author`, `committer` or `tagger` header. If it holds a secret, FTL's
/// own name and address replace the person's, and the time is kept.
fn identity_without_secret(value: &[u8], known: &KnownSecrets) -> Vec<u8> {
    match value.rsplit_once_str(">") {
        Some((_, time)) if known.holds_real_value(value) => [NOBODY.as_bytes(), time].concat(),
        _ => value.to_vec(),
    }
}

/// Returns the values of the header `name` in the text of a commit or a tag.
fn headers<'a>(commit: &'a [u8], name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let lines = commit.lines().take_while(|line| !line.is_empty());
    lines.filter_map(move |line| line.strip_prefix(name.as_bytes())?.strip_prefix(b" "))
}
