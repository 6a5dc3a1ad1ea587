//! Random trees over a few troublesome names, judged by checks that share no code with the gate.

use fastrand::Rng;

use super::*;

type Files = BTreeMap<RepoPath, Entry>;

const NAMES: [&str; 12] = [
    "a", "a", "a", "b", "b", "b", "c", "c", "A", "dist", "private", ".git",
];

fn scatter(random: &mut Rng, files: &mut Files, names: &[&str]) {
    for _ in 0..random.usize(1..7) {
        let spell = |random: &mut Rng, names: &[&str]| {
            let parts: Vec<_> = (0..random.usize(1..4))
                .map(|_| *random.choice(names).unwrap())
                .collect();
            parts.join("/")
        };
        let at = path(&spell(random, names));
        files.retain(|other, _| !other.is_within(&at) && !at.is_within(other));
        let entry = match random.u8(..8) {
            0 => continue,
            1 => file([0, random.u8(..3)]),
            2..5 => link(&spell(random, &["a", "b", "..", "."])),
            _ => file(random.u8(..6).to_string()),
        };
        files.insert(at, entry);
    }
}

fn resolve(files: &Files, mut here: Vec<String>, route: &str, depth: u8) -> Option<Vec<String>> {
    for name in route.split('/').filter(|name| *name != ".") {
        if name == ".." {
            here.pop()?;
            continue;
        }
        here.push(name.into());
        if let Some(Entry::Link { target }) = files.get(&path(&here.join("/"))) {
            here.pop();
            here = resolve(
                files,
                here,
                str::from_utf8(target).unwrap(),
                depth.checked_sub(1)?,
            )?;
        }
    }
    Some(here)
}

fn escapes(files: &Files, at: &RepoPath) -> bool {
    matches!(files.get(at), Some(Entry::Link { .. }))
        && resolve(files, Vec::new(), &at.to_string(), 20).is_none()
}

#[test]
fn the_patch_makes_the_sandbox_tree_less_what_was_withheld() {
    let mut kept_count = 0;
    let mut rules_seen = BTreeSet::new();
    for seed in 0..2000 {
        let mut random = Rng::with_seed(seed);
        let mut project = case();
        scatter(&mut random, &mut project.base.0, &NAMES[..8]);
        let base = project.base.0.clone();
        let mut sandbox = base.clone();
        scatter(&mut random, &mut sandbox, &NAMES);
        let all: BTreeSet<_> = base.keys().chain(sandbox.keys()).collect();
        for &at in all.iter().filter(|at| base.get(at) != sandbox.get(at)) {
            project.edits.push((at.clone(), sandbox.get(at).cloned()));
            project
                .answers
                .skip
                .extend((random.u8(..12) == 0).then(|| at.clone()));
        }

        let patch = project.check();
        let mut result = base.clone();
        for change in patch.kept() {
            match &change.new {
                Some(entry) => result.insert(change.path.clone(), entry.clone()),
                None => result.remove(&change.path),
            };
        }
        for &at in &all {
            let name = at.to_string();
            let is_withheld = patch.withheld().iter().any(|entry| {
                entry.path == name || entry.path.ends_with('/') && name.starts_with(&entry.path)
            });
            let expected = if is_withheld { &base } else { &sandbox };
            assert_eq!(result.get(at), expected.get(at), "seed {seed}: {at}");
        }
        for at in result.keys() {
            assert!(
                at.ancestors().all(|folder| !result.contains_key(&folder)),
                "seed {seed}: {at}"
            );
            assert!(
                at.components()
                    .all(|name| ![&b"dist"[..], b"private", b".git"].contains(&name))
            );
            let was_so = base.get(at) == result.get(at) && escapes(&base, at);
            assert!(was_so || !escapes(&result, at), "seed {seed}: {at}");
        }

        // Apply gates the approved change again, and must find nothing more to withhold.
        let again = project
            .gate()
            .check(patch.kept().to_vec(), &Answers::default())
            .unwrap();
        assert_eq!(again.kept(), patch.kept(), "seed {seed}");
        kept_count += patch.kept().len();
        rules_seen.extend(patch.withheld().iter().map(|entry| entry.rule.clone()));
    }
    assert!(
        kept_count > 2000 && rules_seen.len() >= 9,
        "{kept_count} {rules_seen:?}"
    );
}
