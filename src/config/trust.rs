//! Decides how much of a project's `.ftlconfig` files is in force, and what to ask the user.
//!
//! 1. Keys that widen access apply once the user has agreed to exactly that content, on any branch
//!    and in any worktree.
//! 2. The restrictions in trusted content are remembered for the file's path. One that the file
//!    loses stays in force until the user agrees to the loss.
//! 3. The restrictions of the files further up stay in force beneath the nearest file, which may
//!    override one only once the user agrees.
//! 4. A file may raise the user's own timeout, or name a model that they turned off, once they
//!    agree.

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

/// The environment variable that, set to `off`, turns off the tester and the reviewer.
const MODELS_VARIABLE: &str = "FTL_MODELS";

/// What the user has agreed to in one repository.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrustRecord {
    /// Digests of trusted content, and of the loosenings that the user accepted.
    agreed: BTreeSet<String>,
    /// The remembered restrictions of each `.ftlconfig`, under the name that `record_name` gives
    /// it.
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
    /// The keys that could widen access.
    pub keys: Map<String, Value>,
    pub loosenings: Vec<Loosening>,
    agreement: TrustRecord,
}

/// The result of checking the `.ftlconfig` files in and above one folder.
#[derive(Default)]
pub(super) struct Evaluation {
    /// Layers of restrictions that stay in force beneath the nearest file, outermost first.
    pub kept_restrictions: Vec<(PathBuf, Map<String, Value>)>,
    pub untrusted: Option<Untrusted>,
    /// What trusting the current settings would add to the record.
    pub agreement: TrustRecord,
}

/// The `.ftlconfig` at one path, compared with the trust record. The file need not exist.
struct ProjectFile<'a> {
    path: PathBuf,
    /// Its name in the record.
    name: String,
    keys: Map<String, Value>,
    /// The keys that need trust, if the user has not agreed to them.
    untrusted: Map<String, Value>,
    /// The digest of all its keys that need trust, if it has any.
    digest: Option<String>,
    /// The restrictions that the record has for this path.
    remembered: &'a [Restriction],
}

impl TrustRecord {
    /// Records that the user agreed. If that restores a restriction, any earlier agreement to
    /// loosen it is forgotten, so that loosening it again needs a new one.
    pub(super) fn agree(&mut self, agreement: Self) {
        for (name, restrictions) in &agreement.restrictions {
            for restriction in restrictions {
                let prefix = loosening_prefix(name, restriction);
                self.agreed.retain(|digest| !digest.starts_with(&prefix));
            }
        }
        self.merge_from(agreement);
    }

    fn merge_from(&mut self, other: Self) {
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

    /// Records that the user set `key` in `file` themselves, which replaces their earlier choice.
    pub(super) fn record_choice(
        &mut self,
        project: &ProjectHome,
        file: &Path,
        key: &str,
        value: Value,
    ) {
        let known = self
            .restrictions
            .entry(record_name(project, file))
            .or_default();
        known.retain(|restriction| restriction.name() != key);
        known.extend(Restriction::all_in(&Map::from_iter([(key.into(), value)])));
    }
}

impl Untrusted {
    /// Records that the user agrees to all of this.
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
    fn digest(&self, name: &str) -> String {
        let instead = Sha256::digest(json!(self.instead).to_string());
        loosening_prefix(name, &self.restriction) + &hex::encode(instead)
    }
}

/// The prefix that the digests of all loosenings of one restriction share. `name` is the file's
/// name in the record.
fn loosening_prefix(name: &str, restriction: &Restriction) -> String {
    let text = json!(["loosening", name, restriction]).to_string();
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

/// Checks the files in and above `folder` against the trust record, and removes from `nearest` the
/// keys that are not in force.
pub(super) fn evaluate(
    project: &ProjectHome,
    state: &State,
    folder: &Path,
    global: &Map<String, Value>,
    mut nearest: Option<&mut SettingsFile>,
) -> Evaluation {
    let mut evaluator = Evaluator {
        project,
        state,
        timeout: global
            .get("timeout")
            .cloned()
            .unwrap_or_else(|| json!(Settings::default().timeout)),
        inherited: user_choices(global),
        evaluation: Evaluation::default(),
        seen: TrustRecord::default(),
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
            evaluator.inherit(path);
        } else {
            evaluator.check_nearest(path, own);
        }
    }

    // Content may have been trusted at another path, or by a release that kept only digests. Its
    // restrictions are recorded the first time it is seen. If that fails, the next command retries.
    let mut record = state.trust.clone();
    record.merge_from(evaluator.seen.clone());
    if record != state.trust {
        let _ = project.update(|state| state.trust.merge_from(evaluator.seen));
    }
    evaluator.evaluation
}

/// The user's timeout, and the models that they turned off.
fn user_choices(global: &Map<String, Value>) -> Vec<Restriction> {
    let mut layer = Map::new();
    if std::env::var(MODELS_VARIABLE).is_ok_and(|value| value.trim().eq_ignore_ascii_case("off")) {
        layer.extend(["tester", "reviewer"].map(|role| (role.into(), "".into())));
    }
    merge(&mut layer, global.clone());
    let all = Restriction::all_in(&layer).into_iter();
    all.filter(Restriction::is_choice).collect()
}

/// Works through the possible `.ftlconfig` files, from the outermost folder inwards.
struct Evaluator<'a> {
    project: &'a ProjectHome,
    state: &'a State,
    /// The timeout that applies if no project file sets one.
    timeout: Value,
    /// The user's own choices, and the restrictions of the files further up. The nearest file needs
    /// the user's agreement to override one, even if its content is trusted or needs no trust.
    inherited: Vec<Restriction>,
    evaluation: Evaluation,
    /// The trusted content that has been seen, and its restrictions.
    seen: TrustRecord,
}

impl<'a> Evaluator<'a> {
    /// Keeps the restrictions of a file above the nearest one in force.
    fn inherit(&mut self, path: PathBuf) {
        // If the file cannot be read, its remembered restrictions still apply.
        let file = SettingsFile::read_project_file(&path).ok().flatten();
        let project_file = self.inspect(path, file.as_ref());
        let lost = self.lost_restrictions(&project_file).into_iter();
        let mut in_force: Vec<_> = lost.map(|loosening| loosening.restriction).collect();
        let is_kept = |known: &&Restriction| known.is_kept_by(known.value_in(&project_file.keys));
        in_force.extend(project_file.remembered.iter().filter(is_kept).cloned());
        in_force.extend(
            project_file
                .restrictions_to_trust()
                .filter(|own| own.is_choice() || project_file.is_trusted()),
        );
        self.inherited.extend(in_force.iter().cloned());
        self.keep_in_force(project_file.path, in_force);
    }

    /// Finds what the user must agree to in the nearest file, and removes that from `file`. It is
    /// also called for each path nearer still, where a file with restrictions may have been
    /// deleted.
    fn check_nearest(&mut self, path: PathBuf, file: Option<&mut SettingsFile>) {
        let project_file = self.inspect(path, file.as_deref());
        let mut loosenings = self.lost_restrictions(&project_file);
        loosenings.extend(self.lost_legacy_keys(&project_file));
        // This includes the overrides that the user has already agreed to, so that their agreement
        // lasts for as long as the file keeps the override.
        let mut lifted = Vec::new();
        for restriction in &self.inherited {
            let Some(instead) = restriction.override_in(&project_file.keys) else {
                continue;
            };
            lifted.push(Loosening {
                restriction: restriction.clone(),
                instead: Some(instead.clone()),
            });
            let is_listed = loosenings
                .iter()
                .any(|listed| listed.restriction == *restriction);
            if !is_listed {
                loosenings.extend(self.unless_agreed(&project_file, restriction, Some(instead)));
            }
        }
        let agreement = project_file.agreement(&[&loosenings[..], &lifted].concat());
        self.evaluation.agreement.merge_from(agreement.clone());
        if project_file.untrusted.is_empty() && loosenings.is_empty() {
            return;
        }

        let mut in_force: Vec<_> = loosenings
            .iter()
            .map(|lost| lost.restriction.clone())
            .collect();
        if let Some(file) = file {
            file.keys
                .retain(|key, _| !project_file.untrusted.contains_key(key));
            for instead in loosenings.iter().filter_map(|lost| lost.instead.as_ref()) {
                instead.remove_from(&mut file.keys);
            }
            if !project_file.untrusted.is_empty() {
                file.extra_ca.clear();
                let is_kept = |known: &&Restriction| {
                    known.is_kept_by(known.value_in(&project_file.untrusted))
                };
                in_force.extend(project_file.remembered.iter().filter(is_kept).cloned());
            }
        }
        self.keep_in_force(project_file.path.clone(), in_force);
        self.evaluation.untrusted.get_or_insert(Untrusted {
            file: project_file.path,
            keys: project_file.untrusted,
            loosenings,
            agreement,
        });
    }

    /// Compares the file at `path` with the record. If it is trusted, adds it to `seen`.
    fn inspect(&mut self, path: PathBuf, file: Option<&SettingsFile>) -> ProjectFile<'a> {
        let name = record_name(self.project, &path);
        let keys = file.map(|file| file.keys.clone()).unwrap_or_default();
        let mut widening = keys.clone();
        widening.retain(|key, _| keys::needs_trust(key));
        let mut digest = None;
        if let Some(file) = file.filter(|_| !widening.is_empty()) {
            let portable = content_digest(self.with_relative_paths(&widening), &file.extra_ca);
            // Release 0.2.0 made its digests from the keys with their absolute paths.
            let legacy = content_digest(widening.clone(), &file.extra_ca);
            let has_legacy_trust = self.state.trusted.values().any(|known| *known == legacy);
            if self.state.trust.agreed.contains(&portable) || has_legacy_trust {
                widening.clear();
            }
            digest = Some(portable);
        }
        let remembered = self.state.trust.restrictions.get(&name);
        let project_file = ProjectFile {
            path,
            name,
            keys,
            untrusted: widening,
            digest,
            remembered: remembered.map_or(&[], Vec::as_slice),
        };
        if project_file.is_trusted() {
            let mut record = project_file.agreement(&[]);
            // A choice is recorded only by a command that the user runs, never by reading a file.
            for restrictions in record.restrictions.values_mut() {
                restrictions.retain(|restriction| !restriction.is_choice());
            }
            self.seen.merge_from(record);
        }
        project_file
    }

    /// Returns `keys` with the paths that FTL has resolved made relative to the working tree, so that
    /// their digest is the same in every worktree.
    fn with_relative_paths(&self, keys: &Map<String, Value>) -> Map<String, Value> {
        let mut keys = keys.clone();
        for (outer, inner) in [("network", "extra_ca"), ("vm", "kernel")] {
            let found = keys.get_mut(outer).and_then(|outer| outer.get_mut(inner));
            if let Some(Value::String(path)) = found {
                *path = record_name(self.project, Path::new(path));
            }
        }
        keys
    }

    /// The remembered restrictions that the file lacks or weakens, unless the user agreed to that.
    fn lost_restrictions(&self, project_file: &ProjectFile) -> Vec<Loosening> {
        let mut lost = Vec::new();
        for known in project_file.remembered {
            let instead = known.value_in(&project_file.keys);
            let fallback = (known.name() == "timeout").then_some(&self.timeout);
            if !known.is_kept_by(instead.or(fallback)) {
                lost.extend(self.unless_agreed(
                    project_file,
                    known,
                    known.override_in(&project_file.keys),
                ));
            }
        }
        lost
    }

    /// Reports a file that was trusted under release 0.2.0 and has since lost all its keys that
    /// need trust. That release kept only a digest, so the lost keys may have been restrictions.
    fn lost_legacy_keys(&self, project_file: &ProjectFile) -> Option<Loosening> {
        let is_forgotten = project_file.digest.is_none()
            && self.state.trusted.contains_key(&project_file.path)
            && !self
                .state
                .trust
                .restrictions
                .contains_key(&project_file.name);
        let unknown = is_forgotten.then(|| Restriction {
            key: vec![PROJECT_FILE.into()],
            value: json!(["the keys that you trusted"]),
        })?;
        self.unless_agreed(project_file, &unknown, None)
    }

    /// Returns the loosening, unless the user has already agreed to it.
    fn unless_agreed(
        &self,
        project_file: &ProjectFile,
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
            .contains(&loosening.digest(&project_file.name));
        (!is_agreed).then_some(loosening)
    }

    /// Adds a layer with these restrictions beneath the nearest file.
    fn keep_in_force(&mut self, path: PathBuf, restrictions: Vec<Restriction>) {
        let mut layer = Map::new();
        for (index, restriction) in restrictions.iter().enumerate() {
            if !restrictions[..index].contains(restriction) {
                merge(&mut layer, restriction.as_layer());
            }
        }
        layer.retain(|key, _| keys::is_known(key));
        if !layer.is_empty() {
            self.evaluation.kept_restrictions.push((path, layer));
        }
    }
}

impl ProjectFile<'_> {
    /// Whether it has keys that need trust, and the user has agreed to them.
    fn is_trusted(&self) -> bool {
        self.digest.is_some() && self.untrusted.is_empty()
    }

    /// The restrictions to remember when the file is trusted. A timeout is not among them: changing
    /// it needs no trust, so it is remembered only if `ftl config` wrote it.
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

/// A path's name in the trust record. Inside the working tree it is relative, so that it is the
/// same in every worktree and after the repository has moved.
fn record_name(project: &ProjectHome, path: &Path) -> String {
    let inside = path.strip_prefix(&project.root);
    inside.unwrap_or(path).to_string_lossy().into()
}

/// The digest that trust is recorded under. Layout and key order do not affect it. The content of
/// the extra certificates does, because it decides which servers are believed.
fn content_digest(keys: Map<String, Value>, extra_ca: &[u8]) -> String {
    let mut keys = Value::Object(keys);
    keys.sort_all_objects();
    let digest = Sha256::new_with_prefix(keys.to_string()).chain_update(extra_ca);
    hex::encode(digest.finalize())
}
