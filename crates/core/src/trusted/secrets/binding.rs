//! Hosts are granted to a name, and one name may have several values: a test key in `.env`, and the
//! live one in `.env.production`. Only the value that programs get by default takes the grant.

use super::variables::{Role, Variable, is_agent_key, precedence};
use super::{EnvFile, Sources};

/// From weakest to strongest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Claim {
    /// Empty, or in a file that programs load only when told to.
    Weak,
    /// In a nested `.env` or `.env.local`, which speaks for its own folder.
    Folder,
    Environment(u8),
}

/// Why no hosts may be given to this variable's value, if that is so. `namesakes` are all the
/// variables of its name.
pub(super) fn obstacle(
    variable: &Variable,
    namesakes: &[&Variable],
    sources: &Sources,
) -> Option<&'static str> {
    let claims = namesakes.iter().filter_map(|one| Some((claim(one)?, *one)));
    let mut winners: Vec<_> = claims.collect();
    let best = winners.iter().map(|(claim, _)| *claim).max()?;
    winners.retain(|(claim, _)| *claim == best);
    if best == Claim::Weak && winners.iter().any(|(_, one)| one.value != variable.value) {
        return Some("inert: env files disagree on this name, and none is the default");
    }
    let is_overridden = |one: &Variable| {
        let mut others = winners.iter().filter_map(|(_, other)| file(other));
        file(one).is_some_and(|own| {
            is_named(own, ".env")
                && others.any(|other| {
                    is_named(other, ".env.local") && other.path.parent() == own.path.parent()
                })
        })
    };
    let mut own = winners
        .iter()
        .map(|(_, one)| *one)
        .filter(|one| one.value == variable.value && !is_overridden(one))
        .peekable();
    if own.peek().is_none() {
        return Some("inert: another value of this name wins");
    }
    // A stranger's key would store the source in the stranger's account.
    let is_tracked = |one| file(one).is_some_and(|file| file.tracked);
    (is_agent_key(&variable.name, sources) && own.all(is_tracked))
        .then_some("inert: an agent's key in a file that git tracks")
}

fn claim(variable: &Variable) -> Option<Claim> {
    Some(match variable.role {
        Role::Unused => return None,
        Role::InFile(_) if !variable.is_loaded => return None,
        Role::AgentKey => Claim::Environment(u8::MAX),
        Role::AgentEnv => Claim::Environment(u8::MAX - 1),
        Role::ShadowEnv => Claim::Environment(1),
        Role::InFile(_) if variable.value.is_empty() => Claim::Weak,
        Role::InFile(file) if is_named(file, ".env") || is_named(file, ".env.local") => {
            precedence(file).map_or(Claim::Folder, Claim::Environment)
        }
        Role::InFile(_) => Claim::Weak,
    })
}

fn file<'a>(variable: &Variable<'a>) -> Option<&'a EnvFile> {
    match variable.role {
        Role::InFile(file) => Some(file),
        _ => None,
    }
}

fn is_named(file: &EnvFile, name: &str) -> bool {
    file.path
        .as_path()
        .file_name()
        .is_some_and(|own| own.eq_ignore_ascii_case(name))
}
