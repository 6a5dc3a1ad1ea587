//! What an object's key says, so that one listing describes every snapshot.
//!
//! ```text
//! snapshots/PROJECT/ID__v1_MILLISECONDS_COMMIT.bundle        whole
//! snapshots/PROJECT/ID__v1_MILLISECONDS_COMMIT_BASE.bundle   what it adds to the whole one of BASE
//! snapshots/PROJECT/ID__PATH.tar.gz                          the Python FTL's; PATH is in base64
//! ```

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;

use ftl_core::domain::id::CommitId;
use ftl_services::aws::Object;

pub const TOP: &str = "snapshots/";
const VERSION: &str = "v1";

/// A snapshot in the bucket.
#[derive(Clone)]
pub struct Remote {
    pub id: String,
    /// None for an archive of the Python FTL.
    pub commit: Option<CommitId>,
    pub project: String,
    pub created: Timestamp,
    pub(super) folder: String,
    pub(super) key: String,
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
        "{TOP}{folder}/{id}__{VERSION}_{}_{commit}{base}.bundle",
        created.as_millisecond()
    )
}

impl Remote {
    /// None for an object that is not a snapshot, or is one in a newer format.
    pub(super) fn parse(object: &Object) -> Option<Self> {
        let (folder, name) = object.key.strip_prefix(TOP)?.split_once('/')?;
        let stem = name
            .strip_suffix(".bundle")
            .or(name.strip_suffix(".tar.gz"))?;
        let (id, details) = stem.split_once("__").unwrap_or((stem, ""));
        // It becomes a ref's name.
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
        let [VERSION, time, own, ref base @ ..] = details.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        remote.created = Timestamp::from_millisecond(time.parse().ok()?).ok()?;
        remote.commit = Some(commit(own)?);
        remote.base = match base {
            [] => None,
            [base] => Some(commit(base)?),
            _ => return None,
        };
        Some(remote)
    }

    pub(super) fn is_whole_bundle(&self) -> bool {
        self.commit.is_some() && self.base.is_none()
    }

    pub(super) fn is_base_of(&self, other: &Self) -> bool {
        self.is_whole_bundle() && self.folder == other.folder && self.commit == other.base
    }
}
