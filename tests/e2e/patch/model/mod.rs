//! Drives FTL with seeded random sequences of its own commands and the user's git commands, and
//! compares it after each step with a reference model that uses only plain git.
//!
//! `FTL_MODEL_SEQUENCES` says how many sequences to run, and `FTL_MODEL_SEED` is the first one's
//! seed. `FTL_MODEL_PROGRAM` names another build of `ftl` to drive, such as an optimised one.
//! A failure prints its seed and its steps.

mod background;
mod commands;
mod files;
mod history;
mod hunks;
mod landing;
mod reference;
mod revising;
mod teammate;
mod turns;
mod user;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use self::files::{Files, Twins};
use self::reference::Task;
use crate::support::{FTL, Ran, World};

const SEQUENCES: u64 = 150;
const STEPS: usize = 14;

/// One sequence: a repository, and what the model knows of it.
struct Sequence {
    world: World,
    random: fastrand::Rng,
    tasks: Vec<Task>,
    /// What `ftl undo` takes back, oldest first.
    applies: Vec<landing::Apply>,
    /// The marks of the edits that any approval has had.
    approved_marks: BTreeSet<String>,
    /// How many tasks have been started. A removed task's name is not used again.
    started: u32,
    /// Makes each edit unlike any other.
    edits: u32,
    steps: Vec<String>,
    /// How often each kind of outcome was checked.
    outcomes: BTreeMap<&'static str, u64>,
}

impl Sequence {
    /// FTL's copy of `/etc` is larger than all the rest, so sequences share the one in `etc`.
    fn new(seed: u64, etc: &Path) -> Self {
        let world = World::unborn(&["--template="]);
        let home = world.outside("home/.ftl");
        DirBuilder::new().mode(0o700).create(&home).unwrap();
        symlink(etc, home.join("etc")).unwrap();
        Files::first().write(&world.cwd);
        let settings = "[gc]\nauto = 0\n[maintenance]\nauto = false\n";
        world.write("../home/.config/git/config", settings);
        world.shell("git add -A; git commit -qm first");
        Self {
            world,
            random: fastrand::Rng::with_seed(seed),
            tasks: Vec::new(),
            applies: Vec::new(),
            approved_marks: BTreeSet::new(),
            started: 0,
            edits: 0,
            steps: Vec::new(),
            outcomes: BTreeMap::new(),
        }
    }

    fn run(&mut self) {
        if self.random.bool() {
            self.edit_at_random();
        }
        self.start_task();
        for _ in 0..STEPS {
            if self.one_in(6) {
                self.working_step();
            }
            self.step();
        }
        // Whatever has happened, the last word is an apply.
        let task = self.tasks.len() - 1;
        self.approve(task);
        self.apply(task);
    }

    /// Most steps go to the latest task, so that it has several rounds.
    fn any_task(&mut self) -> usize {
        if self.one_in(5) {
            return self.random.usize(..self.tasks.len());
        }
        self.tasks.len() - 1
    }

    /// A step that works on a task of the user's own, before it is approved or between its rounds.
    fn working_step(&mut self) {
        let task = self.any_task();
        let model = &self.tasks[task];
        if model.fetched.is_some() {
            return;
        }
        let is_rejected = model.is_rejected;
        match self.random.u32(..100) {
            0..8 => self.remove(task),
            8..16 => self.start_from_commit(),
            _ if is_rejected => {}
            16..24 => self.start_after(task),
            24..32 => self.follow_up_in_background(task),
            32..40 => self.stop_a_follow_up(task),
            40..52 => self.queue_behind_a_follow_up(task),
            52..74 => self.edit_patch(task),
            _ => self.sync(task),
        }
    }

    /// A step that leads from a task to the user's files, or gets in the way of that.
    fn step(&mut self) {
        let task = self.any_task();
        if self.tasks[task].is_pending && !self.one_in(4) {
            return self.approve(task);
        }
        // The faults that matter most follow an apply.
        if self.tasks[task].landed < self.tasks[task].approved.len() && self.one_in(3) {
            return self.apply(task);
        }
        match self.random.u32(..100) {
            0..3 => self.start_task(),
            3..17 => self.follow_up(task),
            17..19 => self.fork(task),
            19..21 => self.reject(task),
            21..24 => self.approve(task),
            24..39 => self.apply(task),
            39..43 => self.undo(),
            43..56 => self.edit_by_hand(task),
            56..63 => self.discard_and_edit(task),
            63..66 => self.rename_by_hand(),
            66..85 => self.use_git(),
            85..90 => self.merge_branch(task),
            _ if self.tasks[task].fetched.is_some() => self.force_push(task),
            _ => self.rewrite_branch(task),
        }
    }

    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    /// A suffix for a line that no other edit has.
    fn mark(&mut self, author: &str) -> String {
        self.edits += 1;
        format!("+{author}{}_", self.edits)
    }

    fn count(&mut self, outcome: &'static str) {
        *self.outcomes.entry(outcome).or_default() += 1;
    }

    fn ftl(&mut self, arguments: &[&str]) -> Ran {
        self.ftl_with_input(arguments, "")
    }

    fn ftl_with_input(&mut self, arguments: &[&str], input: &str) -> Ran {
        let ran = Ran::of(self.world.command(program()).args(arguments), input);
        let step = format!(
            "ftl {} => {}\n{}",
            arguments.join(" "),
            ran.code,
            ran.stderr
        );
        self.steps.push(step.trim_end().replace('\n', "\n      "));
        ran
    }

    /// Runs a script of the user's, which git may refuse. Returns whether it succeeded.
    fn shell(&mut self, script: &str) -> bool {
        let ran = Ran::of(self.world.command("sh").args(["-c", script]), "");
        self.steps.push(format!("{script} => {}", ran.code));
        ran.code == 0
    }
}

fn program() -> OsString {
    std::env::var_os("FTL_MODEL_PROGRAM").unwrap_or(FTL.into())
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn random_sequences_agree_with_plain_git() {
    let first = setting("FTL_MODEL_SEED", 0);
    let count = setting("FTL_MODEL_SEQUENCES", SEQUENCES);
    let next = AtomicU64::new(0);
    let failed = Mutex::new(Vec::new());
    let outcomes = Mutex::new(BTreeMap::<&str, u64>::new());
    let work = || {
        let etc = tempfile::tempdir().unwrap();
        while let number = next.fetch_add(1, Ordering::Relaxed)
            && number < count
        {
            let seed = first.wrapping_add(number);
            let mut sequence = Sequence::new(seed, etc.path());
            match catch_unwind(AssertUnwindSafe(|| sequence.run())) {
                Ok(()) => {}
                Err(cause) if cause.is::<Twins>() => sequence.count("ended early"),
                Err(cause) => {
                    let cause = cause.downcast_ref::<String>().map_or("", String::as_str);
                    eprintln!("seed {seed}:\n  {}\n{cause}\n", sequence.steps.join("\n  "));
                    failed.lock().unwrap().push(seed);
                }
            }
            for (outcome, times) in sequence.outcomes {
                *outcomes.lock().unwrap().entry(outcome).or_default() += times;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    eprintln!(
        "{count} sequences from seed {first}: {:#?}",
        outcomes.lock().unwrap()
    );
    let failed = failed.into_inner().unwrap();
    assert!(failed.is_empty(), "these seeds disagree: {failed:?}");
}
