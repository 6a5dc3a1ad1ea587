//! The keys of snapshots in the bucket. A key holds all the metadata, so one listing describes
//! every snapshot.
//!
//! ```text
//! snapshots/PROJECT/ID__v1_MILLISECONDS_COMMIT.bundle        a full bundle
//! snapshots/PROJECT/ID__v1_MILLISECONDS_COMMIT_BASE.bundle   what it adds to the full bundle of BASE
//! snapshots/PROJECT/ID__PATH.tar.gz                          a Python FTL archive; PATH is in base64
//! ```

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;

use ftl_core::domain::id::CommitId;
use ftl_services::aws::Object;

pub const KEY_PREFIX: &str = "snapshots/";
const VERSION: &str = "v1";

/// A snapshot in the bucket.
#[derive(Clone)]
pub struct RemoteSnapshot {
    pub id: String,
    /// The snapshot's commit, or None for an archive that the Python FTL wrote.
    pub commit: Option<CommitId>,
    /// The project as it is shown to the user: its path if that is known, or else its id.
    pub project: String,
    pub created: Timestamp,
    /// The `PROJECT` part of the key.
    pub(super) folder: String,
    pub(super) key: String,
    /// The commit of the full bundle that this one depends on, if it is incremental.
    pub(super) base: Option<CommitId>,
    pub(super) size: u64,
}

pub fn bundle_key(
    folder: &str,
    id: &str,
    created: Timestamp,
    commit: CommitId,
    base: Option<CommitId>,
) -> String {
    let base = base.map(|base| format!("_{base}")).unwrap_or_default();
    format!(
        "{KEY_PREFIX}{folder}/{id}__{VERSION}_{}_{commit}{base}.bundle",
        created.as_millisecond()
    )
}

impl RemoteSnapshot {
    /// Parses an object's key. Returns None if the object is not a snapshot, or is in a newer
    /// format.
    pub(super) fn parse(object: &Object) -> Option<Self> {
        let (folder, name) = object.key.strip_prefix(KEY_PREFIX)?.split_once('/')?;
        let stem = name
            .strip_suffix(".bundle")
            .or(name.strip_suffix(".tar.gz"))?;
        let (id, details) = stem.split_once("__").unwrap_or((stem, ""));
        // The id becomes part of a ref's name, so only hex digits are accepted.
        if id.is_empty() || !id.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return None;
        }
        let mut remote = Self {
            id: id.into(),
            commit: None,
            project: folder.into(),
            created: object.modified,
            folder: folder.into(),
            key: object.key.clone(),
            base: None,
            size: object.size,
        };
        if name.ends_with(".tar.gz") {
            let path = URL_SAFE_NO_PAD
                .decode(details)
                .ok()
                .and_then(|path| String::from_utf8(path).ok());
            remote.project = path
                .filter(|path| !path.is_empty())
                .unwrap_or(remote.project);
            return Some(remote);
        }
        let commit = |text: &str| CommitId::try_from(text.to_owned()).ok();
        let fields: Vec<_> = details.split('_').collect();
        let [VERSION, time, own_commit, ref base @ ..] = fields[..] else {
            return None;
        };
        remote.created = Timestamp::from_millisecond(time.parse().ok()?).ok()?;
        remote.commit = Some(commit(own_commit)?);
        remote.base = match base {
            [] => None,
            [base] => Some(commit(base)?),
            _ => return None,
        };
        Some(remote)
    }

    pub(super) fn is_full_bundle(&self) -> bool {
        self.commit.is_some() && self.base.is_none()
    }

    pub(super) fn is_base_of(&self, other: &Self) -> bool {
        self.is_full_bundle() && self.folder == other.folder && self.commit == other.base
    }
}
