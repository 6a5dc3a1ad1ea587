//! Reads commits, ranges of commits and the index, mostly for `ftl check`.

use bstr::ByteSlice;
use gix::ObjectId;

use ftl_core::domain::id::{CommitId, TaskName};
use ftl_core::domain::path::RepoPath;

use crate::git::{parse_id, unexpected_output};
use crate::tree::{Edits, Kind, Slot};
use crate::{Repo, RepoError, Result};

/// The parts of a git commit that FTL uses.
pub struct Commit {
    pub id: CommitId,
    pub tree: ObjectId,
    pub parents: Vec<CommitId>,
    pub message: Vec<u8>,
}

impl Repo {
    /// Returns HEAD as it was when the repository was opened, or None before the first commit.
    pub fn head(&self) -> Option<CommitId> {
        self.head
    }

    /// Returns the full ref name of the branch that is checked out, or None if HEAD is detached.
    pub fn current_branch(&self) -> Result<Option<String>> {
        let call = self.git.call("symbolic-ref").args(["--quiet", "HEAD"]);
        let name = call.run_accepting(&[0, 1])?.stdout;
        Ok((!name.is_empty()).then(|| name.trim().to_str_lossy().into()))
    }

    /// Whether `from` is `commit` or one of its ancestors. None means the state before the first
    /// commit, from which everything descends.
    pub fn descends(&self, commit: Option<CommitId>, from: Option<CommitId>) -> Result<bool> {
        let (Some(commit), Some(from)) = (commit, from) else {
            return Ok(from.is_none());
        };
        Ok(self.has_object(from.0) && self.commits(from, &[commit], &[])?.is_empty())
    }

    /// Returns those of `commits` that are not an ancestor of another.
    pub fn independent(&self, commits: Vec<CommitId>) -> Result<Vec<CommitId>> {
        if commits.len() < 2 {
            return Ok(commits);
        }
        let call = self.git.call("merge-base").args(["--independent"]);
        let listed = call.args(commits.iter().map(CommitId::to_string)).run()?;
        listed
            .lines()
            .map(|id| parse_id(id).map(CommitId))
            .collect()
    }

    /// Returns the commit that `revision` names, if any.
    pub fn resolve(&self, revision: &str) -> Result<Option<CommitId>> {
        Ok(self.resolve_all(&[revision])?.pop().flatten())
    }

    /// Returns the commit that each revision names, if any, with one call to git.
    pub fn resolve_all(&self, revisions: &[&str]) -> Result<Vec<Option<CommitId>>> {
        let ask = |name: &&str| format!("{}^{{commit}}\n", name.replace('\n', " "));
        let call = self
            .git
            .call("cat-file")
            .args(["--batch-check=%(objectname)"]);
        // A missing upstream is fatal to git, and only another missing name here.
        let answers = call
            .input(String::from_iter(revisions.iter().map(ask)))
            .run_accepting(&[0, 128])?;
        let mut ids: Vec<_> = answers
            .stdout
            .lines()
            .map(|line| parse_id(line).ok().map(CommitId))
            .collect();
        ids.resize(revisions.len(), None);
        Ok(ids)
    }

    pub fn commit(&self, id: CommitId) -> Result<Commit> {
        let bytes = self.read_object(id.0, "commit")?;
        let (header, message) = bytes.split_once_str("\n\n").unwrap_or((&bytes, b""));
        let mut lines = header.lines();
        let tree = lines.next().and_then(|line| line.strip_prefix(b"tree "));
        let parents = lines.map_while(|line| line.strip_prefix(b"parent "));
        Ok(Commit {
            id,
            tree: parse_id(tree.unwrap_or_default())?,
            parents: parents
                .map(|id| parse_id(id).map(CommitId))
                .collect::<Result<_>>()?,
            message: message.into(),
        })
    }

    /// Returns the commits that `tip` has and `known` lacks, parents first. Each of `elsewhere` is
    /// a pattern of refs whose commits are omitted as well, unless the ref is an `ftl/*` branch.
    pub fn commits(
        &self,
        tip: CommitId,
        known: &[CommitId],
        elsewhere: &[String],
    ) -> Result<Vec<Commit>> {
        let globs = elsewhere
            .iter()
            .flat_map(|glob| ["--exclude=*/ftl/*".into(), format!("--glob={glob}")]);
        let listed = self
            .git
            .call("rev-list")
            .args(["--reverse", "--topo-order", &tip.to_string(), "--not"])
            .args(known.iter().map(CommitId::to_string).chain(globs))
            .args(["--"])
            .run()?;
        listed
            .lines()
            .map(|line| self.commit(CommitId(parse_id(line)?)))
            .collect()
    }

    /// Returns the commits at which a shallow clone's history is cut off.
    pub fn shallow_boundary(&self) -> Vec<CommitId> {
        let listed = std::fs::read(self.common_dir.join("shallow")).unwrap_or_default();
        listed
            .lines()
            .filter_map(|line| parse_id(line).ok().map(CommitId))
            .collect()
    }

    /// Returns the commits that an unfinished `git merge` is merging into HEAD.
    pub fn merge_heads(&self) -> Vec<CommitId> {
        let listed = std::fs::read(self.git.git_dir().join("MERGE_HEAD")).unwrap_or_default();
        listed
            .lines()
            .filter_map(|line| parse_id(line).ok().map(CommitId))
            .collect()
    }

    /// Returns how the index differs from `tree`. Unlike `write-tree`, this does not write to the
    /// index.
    pub fn staged(&self, tree: ObjectId) -> Result<Edits> {
        let output = self
            .git
            .call("diff-index")
            .args(["--cached", "-z", "--no-renames", "--ita-invisible-in-index"])
            .args(["--ignore-submodules=none", &tree.to_string(), "--"])
            .run()?;
        let fields = Vec::from_iter(output.split_str("\0"));
        let mut edits = Edits::new();
        for [line, path] in fields.as_chunks().0 {
            let path = RepoPath::new(path)?;
            let [_, mode, _, id, status] = Vec::from_iter(line.fields())[..] else {
                return Err(unexpected_output(line));
            };
            let kind = match mode {
                _ if status == b"U" => return Err(RepoError::Unmerged(path)),
                b"000000" => None,
                b"100755" => Some(Kind::BlobExecutable),
                b"120000" => Some(Kind::Link),
                b"160000" => Some(Kind::Commit),
                _ => Some(Kind::Blob),
            };
            let id = parse_id(id)?;
            edits.insert(path, kind.map(|kind| Slot { kind, id }));
        }
        Ok(edits)
    }

    /// Returns the name and tip of the fetched `ftl/NAME` branch of `remote`, or of every remote if
    /// none is given.
    pub fn fetched_branches(
        &self,
        name: &TaskName,
        remote: Option<&str>,
    ) -> Result<Vec<(String, CommitId)>> {
        let listed = self
            .git
            .call("for-each-ref")
            .args(["--format=%(objectname) %(refname:lstrip=2)"])
            .args([format!(
                "refs/remotes/{}/{}",
                remote.unwrap_or("*"),
                name.branch()
            )])
            .run()?;
        let parse = |line: &[u8]| {
            let (id, name) = line
                .split_once_str(" ")
                .ok_or_else(|| unexpected_output(line))?;
            Ok((name.to_str_lossy().into(), CommitId(parse_id(id)?)))
        };
        listed.lines().map(parse).collect()
    }

    /// Returns every `ftl/*` branch, local or fetched: its name in git, and the name of its task.
    pub fn task_branches(&self) -> Result<Vec<(String, TaskName)>> {
        let listed = self
            .git
            .call("for-each-ref")
            .args(["--format=%(refname:lstrip=2)"])
            .args(["refs/heads/ftl/*", "refs/remotes/*/ftl/*"])
            .run()?;
        let parse = |line: &[u8]| {
            let label = line.to_str().ok()?;
            let (_, name) = label.rsplit_once('/')?;
            Some((label.into(), name.parse().ok()?))
        };
        Ok(listed.lines().filter_map(parse).collect())
    }

    /// Formats one commit as a mail for `git am`, whatever the user's `format.*` and `diff.*`
    /// settings.
    pub fn format_as_mail(&self, commit: CommitId) -> Result<Vec<u8>> {
        self.git
            .call("diff-tree")
            .args(["--root", "--pretty=email", "--stat", "--patch", "--binary"])
            .args([
                "--find-renames",
                "--no-ext-diff",
                "--no-textconv",
                &commit.to_string(),
            ])
            .run()
    }

    /// Adds a linked working tree at `folder`. `start` is a branch to check out, or a commit to
    /// detach at.
    pub fn add_worktree(&self, folder: &std::path::Path, start: &str) -> Result<()> {
        let call = self.git.call("worktree").args(["add", "--quiet", "--"]);
        call.args([folder.as_os_str(), start.as_ref()])
            .run()
            .map(drop)
    }
}
