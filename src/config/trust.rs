//! Decides how much of a project's `.ftlconfig` files is in force, and what to ask the user.
//!
//! 1. Keys that widen access work once the user has agreed to exactly that content, on any branch
//!    and in any worktree.
//! 2. The restrictions in trusted content are remembered for the file's place. One that the file
//!    loses stays in force until the user agrees to the loss.
//! 3. The restrictions of the files further up stay in force beneath the nearest file, which may
//!    override one only once the user agrees.
//! 4. A file may raise the user's own timeout, or name a model that they turned off, once they agree.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::file::SettingsFile;
use super::home::ProjectHome;
use super::restriction::{Override, Restriction};
use super::settings::Settings;
use super::state::State;
use super::{ConfigError, PROJECT_FILE, keys, merge};

/// Set to `off`, it is the user's choice of no tester and no reviewer.
const MODELS_VARIABLE: &str = "FTL_MODELS";

/// What the user has agreed to in one repository.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrustRecord {
    /// Digests of trusted content, and of the loosenings that the user accepted.
    agreed: BTreeSet<String>,
    /// By the path of a `.ftlconfig`, from the top of the working tree if it is inside.
    restrictions: BTreeMap<String, Vec<Restriction>>,
}

/// A restriction that a `.ftlconfig` drops or weakens.
#[derive(Clone)]
pub struct Loosening {
    restriction: Restriction,
    /// What the file sets instead: the same key, or one that lifts it.
    instead: Option<Override>,
}

/// What a `.ftlconfig` asks for that the user has yet to agree to.
#[derive(Clone)]
pub struct Untrusted {
    pub file: PathBuf,
    /// Those that widen access.
    pub keys: Map<String, Value>,
    pub loosenings: Vec<Loosening>,
    agreement: TrustRecord,
}

/// What the `.ftlconfig` files in and above one folder amount to.
#[derive(Default)]
pub(super) struct Outcome {
    /// Layers of restrictions that go beneath the nearest file, outermost first.
    pub beneath: Vec<(PathBuf, Map<String, Value>)>,
    pub untrusted: Option<Untrusted>,
    /// What trusting the settings as they stand adds to the record.
    pub agreement: TrustRecord,
}

/// One place for a `.ftlconfig`, measured against the record.
struct Place<'a> {
    path: PathBuf,
    /// Its key in the record.
    name: String,
    keys: Map<String, Value>,
    /// The keys that need trust, if the user has not agreed to them.
    untrusted: Map<String, Value>,
    /// Of all the keys that need trust, if there are any.
    digest: Option<String>,
    remembered: &'a [Restriction],
}

impl TrustRecord {
    /// Records the user's own yes. A restriction that it brings back needs a new yes to be loosened.
    pub(super) fn agree(&mut self, agreement: Self) {
        for (place, restrictions) in &agreement.restrictions {
            for start in restrictions
                .iter()
                .map(|restriction| loosening_start(place, restriction))
            {
                self.agreed.retain(|digest| !digest.starts_with(&start));
            }
        }
        self.absorb(agreement);
    }

    fn absorb(&mut self, other: Self) {
        self.agreed.extend(other.agreed);
        for (name, restrictions) in other.restrictions {
            let known = self.restrictions.entry(name).or_default();
            for restriction in restrictions {
                if !known.contains(&restriction) {
                    known.push(restriction);
                }
            }
        }
    }

    /// Notes that the user set `key` in `file` themselves, which replaces their earlier choice.
    pub(super) fn choose(&mut self, project: &ProjectHome, file: &Path, key: &str, value: Value) {
        let known = self
            .restrictions
            .entry(place_name(project, file))
            .or_default();
        known.retain(|restriction| restriction.name() != key);
        known.extend(Restriction::all_in(&Map::from_iter([(key.into(), value)])));
    }
}

impl Untrusted {
    pub fn trust(&self, project: &ProjectHome) -> Result<(), ConfigError> {
        project.update(|state| state.trust.agree(self.agreement.clone()))
    }
}

/// One line that names the file and all that it asks for.
impl fmt::Display for Untrusted {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.display();
        if self.keys.is_empty() {
            return write!(
                out,
                "{file} loosens your settings: {}",
                list(&self.loosenings)
            );
        }
        let keys: Vec<_> = self.keys.keys().map(String::as_str).collect();
        write!(
            out,
            "{file} has settings that you have not trusted: {}",
            keys.join(", ")
        )
    }
}

impl Loosening {
    fn digest(&self, place: &str) -> String {
        let instead = Sha256::digest(json!(self.instead).to_string());
        loosening_start(place, &self.restriction) + &hex::encode(instead)
    }
}

/// How the digest of each loosening of one restriction starts.
fn loosening_start(place: &str, restriction: &Restriction) -> String {
    let text = json!(["loosening", place, restriction]).to_string();
    hex::encode(Sha256::digest(text)) + ":"
}

impl fmt::Display for Loosening {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.restriction.name();
        match (&self.restriction.value, &self.instead) {
            (was, Some(instead)) if instead.key != self.restriction.key => {
                let other = instead.key.join(".");
                write!(
                    out,
                    "`{other}` is {}, which overrides `{name}` {was}",
                    instead.value
                )
            }
            (was, Some(instead)) => write!(out, "`{name}` goes from {was} to {}", instead.value),
            (Value::Array(item), None) => write!(out, "`{name}` no longer has {}", list(item)),
            (was, None) => write!(out, "`{name}` is no longer {was}"),
        }
    }
}

fn list(items: &[impl ToString]) -> String {
    let items: Vec<_> = items.iter().map(ToString::to_string).collect();
    items.join("; ")
}

/// Judges the files in and above `folder`, and removes from `nearest` what is not in force.
pub(super) fn judge(
    project: &ProjectHome,
    state: &State,
    folder: &Path,
    global: &Map<String, Value>,
    mut nearest: Option<&mut SettingsFile>,
) -> Outcome {
    let mut judge = Judge {
        project,
        state,
        timeout: global
            .get("timeout")
            .cloned()
            .unwrap_or_else(|| json!(Settings::default().timeout)),
        beneath: own_choices(global),
        outcome: Outcome::default(),
        in_use: TrustRecord::default(),
    };
    let paths: Vec<_> = folder
        .ancestors()
        .map(|above| above.join(PROJECT_FILE))
        .collect();
    let mut is_above_nearest = nearest.is_some();
    for path in paths.into_iter().rev() {
        let own = nearest.as_deref_mut().filter(|file| file.path == path);
        is_above_nearest &= own.is_none();
        if is_above_nearest {
            judge.inherit(path);
        } else {
            judge.question(path, own);
        }
    }

    // Content that was trusted elsewhere, or by a release that kept only digests, has its
    // restrictions noted at first sight. If that cannot be written, the next command tries again.
    let mut record = state.trust.clone();
    record.absorb(judge.in_use.clone());
    if record != state.trust {
        let _ = project.update(|state| state.trust.absorb(judge.in_use));
    }
    judge.outcome
}

/// The user's timeout, and the models that they turned off.
fn own_choices(global: &Map<String, Value>) -> Vec<Restriction> {
    let mut layer = Map::new();
    if std::env::var(MODELS_VARIABLE).is_ok_and(|value| value.trim().eq_ignore_ascii_case("off")) {
        layer.extend(["tester", "reviewer"].map(|role| (role.into(), "".into())));
    }
    merge(&mut layer, global.clone());
    let all = Restriction::all_in(&layer).into_iter();
    all.filter(Restriction::is_choice).collect()
}

struct Judge<'a> {
    project: &'a ProjectHome,
    state: &'a State,
    /// The timeout where no project file sets one.
    timeout: Value,
    /// The user's own choices and the restrictions of the files further up. The nearest file may
    /// not override them unasked, even with content that is trusted or needs no trust.
    beneath: Vec<Restriction>,
    outcome: Outcome,
    /// The trusted content that was met, and its restrictions.
    in_use: TrustRecord,
}

impl<'a> Judge<'a> {
    /// Keeps the restrictions of a file above the nearest one in force.
    fn inherit(&mut self, path: PathBuf) {
        // What was remembered of a file stands in for it if it cannot be read.
        let file = SettingsFile::read(&path).ok().flatten();
        let place = self.place(path, file.as_ref());
        let lost = self.lost(&place).into_iter();
        let mut approval_status: Vec<_> = lost.map(|loosening| loosening.restriction).collect();
        let is_kept = |known: &&Restriction| known.is_kept_by(known.value_in(&place.keys));
        approval_status.extend(place.remembered.iter().filter(is_kept).cloned());
        approval_status.extend(
            place
                .restrictions_to_trust()
                .filter(|own| own.is_choice() || place.is_trusted()),
        );
        self.beneath.extend(approval_status.iter().cloned());
        self.keep_in_force(place.path, approval_status);
    }

    /// Asks about the nearest file, or about a nearer one that is gone.
    fn question(&mut self, path: PathBuf, file: Option<&mut SettingsFile>) {
        let place = self.place(path, file.as_deref());
        let mut loosenings = self.lost(&place);
        loosenings.extend(self.forgotten(&place));
        // An earlier yes to one of these stands for as long as the file goes on lifting it.
        let mut lifted = Vec::new();
        for restriction in &self.beneath {
            lifted.extend(
                restriction
                    .override_in(&place.keys)
                    .map(|instead| Loosening {
                        restriction: restriction.clone(),
                        instead: Some(instead),
                    }),
            );
            let is_listed = loosenings
                .iter()
                .any(|listed| listed.restriction == *restriction);
            if !is_listed && let Some(instead) = restriction.override_in(&place.keys) {
                loosenings.extend(self.unless_agreed(&place, restriction, Some(instead)));
            }
        }
        let agreement = place.agreement(&[&loosenings[..], &lifted].concat());
        self.outcome.agreement.absorb(agreement.clone());
        if place.untrusted.is_empty() && loosenings.is_empty() {
            return;
        }

        let mut approval_status: Vec<_> = loosenings
            .iter()
            .map(|lost| lost.restriction.clone())
            .collect();
        if let Some(file) = file {
            file.keys
                .retain(|key, _| !place.untrusted.contains_key(key));
            for instead in loosenings.iter().filter_map(|lost| lost.instead.as_ref()) {
                instead.remove_from(&mut file.keys);
            }
            if !place.untrusted.is_empty() {
                file.extra_ca.clear();
                let is_kept =
                    |known: &&Restriction| known.is_kept_by(known.value_in(&place.untrusted));
                approval_status.extend(place.remembered.iter().filter(is_kept).cloned());
            }
        }
        self.keep_in_force(place.path.clone(), approval_status);
        self.outcome.untrusted.get_or_insert(Untrusted {
            file: place.path,
            keys: place.untrusted,
            loosenings,
            agreement,
        });
    }

    fn place(&mut self, path: PathBuf, file: Option<&SettingsFile>) -> Place<'a> {
        let name = place_name(self.project, &path);
        let keys = file.map(|file| file.keys.clone()).unwrap_or_default();
        let mut widening = keys.clone();
        widening.retain(|key, _| keys::needs_trust(key));
        let mut digest = None;
        if let Some(file) = file.filter(|_| !widening.is_empty()) {
            let portable = content_digest(self.portable(&widening), &file.extra_ca);
            let as_released = content_digest(widening.clone(), &file.extra_ca);
            if self.state.trust.agreed.contains(&portable)
                || self
                    .state
                    .trusted
                    .values()
                    .any(|known| *known == as_released)
            {
                widening.clear();
            }
            digest = Some(portable);
        }
        let remembered = self.state.trust.restrictions.get(&name);
        let place = Place {
            path,
            name,
            keys,
            untrusted: widening,
            digest,
            remembered: remembered.map_or(&[], Vec::as_slice),
        };
        if place.is_trusted() {
            let mut record = place.agreement(&[]);
            // Only a command of the user's makes a choice theirs.
            record
                .restrictions
                .values_mut()
                .for_each(|all| all.retain(|one| !one.is_choice()));
            self.in_use.absorb(record);
        }
        place
    }

    /// The keys, with the one path that FTL resolves made the same in every worktree.
    fn portable(&self, keys: &Map<String, Value>) -> Map<String, Value> {
        let mut keys = keys.clone();
        let network = keys.get_mut("network");
        if let Some(Value::String(path)) = network.and_then(|network| network.get_mut("extra_ca")) {
            *path = place_name(self.project, Path::new(path));
        }
        keys
    }

    /// The remembered restrictions that the place no longer has.
    fn lost(&self, place: &Place) -> Vec<Loosening> {
        let mut lost = Vec::new();
        for known in place.remembered {
            let instead = known.value_in(&place.keys);
            let fallback = (known.name() == "timeout").then_some(&self.timeout);
            if !known.is_kept_by(instead.or(fallback)) {
                lost.extend(self.unless_agreed(place, known, known.override_in(&place.keys)));
            }
        }
        lost
    }

    /// An earlier release kept only a digest, so keys that vanished since may have been restrictions.
    fn forgotten(&self, place: &Place) -> Option<Loosening> {
        let is_forgotten = place.digest.is_none()
            && self.state.trusted.contains_key(&place.path)
            && !self.state.trust.restrictions.contains_key(&place.name);
        let unknown = is_forgotten.then(|| Restriction {
            key: vec![PROJECT_FILE.into()],
            value: json!(["the keys that you trusted"]),
        })?;
        self.unless_agreed(place, &unknown, None)
    }

    fn unless_agreed(
        &self,
        place: &Place,
        restriction: &Restriction,
        instead: Option<Override>,
    ) -> Option<Loosening> {
        let loosening = Loosening {
            restriction: restriction.clone(),
            instead,
        };
        let is_agreed = self
            .state
            .trust
            .agreed
            .contains(&loosening.digest(&place.name));
        (!is_agreed).then_some(loosening)
    }

    fn keep_in_force(&mut self, path: PathBuf, restrictions: Vec<Restriction>) {
        let mut layer = Map::new();
        for (index, restriction) in restrictions.iter().enumerate() {
            if !restrictions[..index].contains(restriction) {
                merge(&mut layer, restriction.as_layer());
            }
        }
        layer.retain(|key, _| keys::is_known(key));
        if !layer.is_empty() {
            self.outcome.beneath.push((path, layer));
        }
    }
}

impl Place<'_> {
    /// Whether it has keys that need trust, and the user has agreed to them.
    fn is_trusted(&self) -> bool {
        self.digest.is_some() && self.untrusted.is_empty()
    }

    /// A timeout needs no trust to change, so it counts only where `ftl config` wrote it.
    fn restrictions_to_trust(&self) -> impl Iterator<Item = Restriction> {
        let all = Restriction::all_in(&self.keys).into_iter();
        all.filter(|restriction| restriction.name() != "timeout")
    }

    /// What agreeing to the file as it is, with these loosenings, adds to the record.
    fn agreement(&self, loosenings: &[Loosening]) -> TrustRecord {
        let accepted = loosenings
            .iter()
            .map(|loosening| loosening.digest(&self.name));
        let mut record = TrustRecord {
            agreed: accepted.chain(self.digest.clone()).collect(),
            ..TrustRecord::default()
        };
        let restrictions: Vec<_> = self.restrictions_to_trust().collect();
        if self.digest.is_some() || !restrictions.is_empty() {
            record.restrictions.insert(self.name.clone(), restrictions);
        }
        record
    }
}

/// The same for a file in every worktree, and after the repository has moved.
fn place_name(project: &ProjectHome, path: &Path) -> String {
    let inside = path.strip_prefix(&project.root);
    inside.unwrap_or(path).to_string_lossy().into()
}

/// Layout and key order do not count. A swapped certificate does, as it changes who is believed.
fn content_digest(keys: Map<String, Value>, extra_ca: &[u8]) -> String {
    let mut keys = Value::Object(keys);
    keys.sort_all_objects();
    let digest = Sha256::new_with_prefix(keys.to_string()).chain_update(extra_ca);
    hex::encode(digest.finalize())
}
