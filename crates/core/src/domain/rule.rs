//! The id of a rule, such as `git-hook`.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// Names the rule behind a finding or a withheld file. It is stored as a plain string.
///
/// Any string is an id, because a stored record may come from another release of FTL. An id has a
/// constant only if code makes it or decides on it. The others are only in `hooks-policy/`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RuleId(Cow<'static, str>);

macro_rules! constants {
    ($($name:ident = $id:literal;)*) => {
        impl RuleId {
            $(pub const $name: Self = Self(Cow::Borrowed($id));)*

            /// Every constant, paired with its name in the source.
            #[cfg(test)]
            pub(crate) const CONSTANTS: &[(&str, Self)] = &[$((stringify!($name), Self::$name)),*];
        }
    };
}

constants! {
    // The gate's rules, in the order of the data in `hooks-policy/`.
    GIT_DIR = "git-dir";
    BARE_REPOSITORY = "bare-repository";
    SUBMODULE = "submodule";
    UNSAFE_NAME = "unsafe-name";
    NAME_COLLISION = "name-collision";
    ESCAPING_LINK = "escaping-link";
    SPECIAL_FILE = "special-file";
    LEFT_OUT = "left-out";
    PATH_CONFLICT = "path-conflict";
    FTL_SETTINGS = "ftl-settings";
    SECRET_FILE = "secret-file";
    SECRET_LINK = "secret-link";
    IGNORED = "ignored";
    BYTECODE = "bytecode";
    VIRTUAL_ENV = "virtual-env";
    DEPENDENCY_FOLDER = "dependency-folder";
    TOOL_CACHE = "tool-cache";
    BINARY = "binary";
    POLICY_WITHHOLD = "policy-withhold";
    NEW_FILE = "new-file";
    SKIPPED = "skipped";
    FILTER_FAILED = "filter-failed";
    DAMAGED_CACHE = "damaged-cache";
    RENAME_HALF = "rename-half";
    REPLACEMENT_HALF = "replacement-half";
    FILE_TOO_LARGE = "file-too-large";
    PATCH_TOO_LARGE = "patch-too-large";
    PATH_TOO_DEEP = "path-too-deep";
    SHADOW_CREDENTIAL = "shadow-credential";
    MASKED_SECRET = "masked-secret";
    REAL_CREDENTIAL = "real-credential";
    ASSIGNED_SECRET = "assigned-secret";
    GIT_HOOK = "git-hook";
    GIT_CONVERSION = "git-conversion";
    UNIGNORED_FILE = "unignored-file";
    PACKAGE_SOURCE = "package-source";
    NEW_BUILD_SCRIPT = "new-build-script";
    COMMITTED_DEPENDENCY = "committed-dependency";
    DISGUISED_TEXT = "disguised-text";
    POLICY_HOLD = "policy-hold";
    NEW_EXECUTABLE = "new-executable";
    DELETED_TEST = "deleted-test";
    UNPORTABLE_NAME = "unportable-name";

    // Used in place of an id that the rule data lacks. It blocks.
    UNKNOWN = "unknown";

    // From an AWS guardrail.
    GUARDRAIL = "guardrail";
    GUARDRAIL_ERROR = "guardrail-error";

    // From `ftl sync` and `ftl edit`, about a merge that did not go through.
    UNRESOLVED_CONFLICT = "unresolved-conflict";

    // From `ftl check`, about a commit's approval.
    APPROVAL_MISSING = "approval-missing";
    APPROVAL_MISMATCH = "approval-mismatch";
    APPROVAL_UNSIGNED = "approval-unsigned";
}

impl RuleId {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the rule withholds what any build or test run leaves behind: caches, build output,
    /// installed packages and files that git ignores. `gate::is_known_cache` also checks the name.
    pub fn is_routine_cache(&self) -> bool {
        let routine = [
            Self::IGNORED,
            Self::BYTECODE,
            Self::VIRTUAL_ENV,
            Self::DEPENDENCY_FOLDER,
            Self::TOOL_CACHE,
        ];
        routine.contains(self)
    }

    /// Whether the rule withholds a change only because the other half of its rename or
    /// replacement is withheld.
    pub fn is_other_half(&self) -> bool {
        [Self::RENAME_HALF, Self::REPLACEMENT_HALF].contains(self)
    }
}

impl From<&str> for RuleId {
    fn from(id: &str) -> Self {
        Self(Cow::Owned(id.to_owned()))
    }
}

impl fmt::Display for RuleId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_constant_is_named_after_its_id() {
        for (name, id) in RuleId::CONSTANTS {
            assert_eq!(id.as_str(), name.to_lowercase().replace('_', "-"));
        }
    }

    #[test]
    fn any_id_loads_and_is_stored_as_it_was() {
        for stored in [r#""binary""#, r#""From a newer FTL""#, r#""""#] {
            let id: RuleId = serde_json::from_str(stored).unwrap();
            assert_eq!(serde_json::to_string(&id).unwrap(), stored);
            assert_eq!(id == RuleId::BINARY, stored == r#""binary""#);
        }
    }
}
