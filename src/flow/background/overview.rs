//! What `ftl list` and `ftl watch` show of each task: its record's heading, what its supervisors
//! say, and whether its patch still merges.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use ftl_core::domain::path::RepoPath;
use ftl_core::domain::task::{Activity, Heading, Outcome, State, Usage};

use crate::config::home::Home;
use crate::flow::context::{Invocation, Project};
use crate::flow::patch::forecast::{self, Patch};
use crate::flow::records::tasks::{self, Turns};
use crate::flow::storage::snapshots::known_projects;
use crate::flow::supervisor::messages::{Question, Status};
use crate::flow::supervisor::queue::Place;
use crate::flow::{Failure, Result};

/// How often the records are read when no turn has started or ended.
const RELOAD_INTERVAL: Duration = Duration::from_secs(5);
/// How long a task that has nothing to review stays on the live screen.
const EMPTY_SHOWN_FOR: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

/// One task in a list.
#[derive(Clone)]
pub struct Row {
    pub heading: Heading,
    /// The working tree of the task's project.
    pub root: PathBuf,
    /// The paths in which its patch conflicts with that working tree.
    pub conflicts: Vec<RepoPath>,
    /// The places of its running and queued turns, and the status of each.
    pub places: Vec<Place>,
    pub turns: Vec<Status>,
}

/// How much a task needs the user, most first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Its agent cannot go on without the user.
    Waiting,
    /// It has a patch to review, or has gone wrong.
    Ended,
    Running,
    Queued,
    Done,
}

impl Row {
    pub fn state(&self) -> State {
        let is_in_background = self.turns.iter().any(|turn| turn.is_in_background);
        if is_in_background {
            State::Running
        } else {
            self.heading.state
        }
    }

    pub fn activity(&self) -> Option<Activity> {
        self.turns.first().map(|turn| turn.activity)
    }

    pub fn question(&self) -> Option<&Question> {
        self.turns.first()?.question.as_ref()
    }

    pub fn usage(&self) -> Option<Usage> {
        self.turns
            .first()
            .and_then(|turn| turn.usage)
            .or(self.heading.usage)
    }

    /// How long ago its present turn began, or else the task itself.
    pub fn age(&self) -> Duration {
        let created = SystemTime::UNIX_EPOCH
            + Duration::from_secs(self.heading.created.as_second().unsigned_abs());
        let since = self.places.first().map_or(created, Place::taken_at);
        since.elapsed().unwrap_or_default()
    }

    pub fn urgency(&self) -> Urgency {
        match (self.activity(), self.heading.state) {
            (Some(Activity::Waiting), _) => Urgency::Waiting,
            (Some(Activity::Queued), _) => Urgency::Queued,
            (Some(_), _) | (_, State::Running) => Urgency::Running,
            (_, State::Pending) => Urgency::Ended,
            (_, State::Empty) if self.heading.outcome != Some(Outcome::Ok) => Urgency::Ended,
            _ => Urgency::Done,
        }
    }

    fn is_worth_watching(&self) -> bool {
        match self.heading.state {
            _ if !self.turns.is_empty() => true,
            State::Applied | State::Rejected => false,
            State::Empty => {
                jiff::Timestamp::now().duration_since(self.heading.created) < EMPTY_SHOWN_FOR
            }
            State::Running | State::Pending | State::Approved => true,
        }
    }
}

/// Returns the project's tasks, oldest first, and a failure for each thing that could not be read.
pub fn of_project(project: &Project, turns: &Turns) -> Result<(Vec<Row>, Vec<Failure>)> {
    let (headings, mut failures) = tasks::headings(project)?;
    let row = |heading: Heading| {
        let (places, turns) = turns.of(&heading.id);
        Row {
            heading,
            root: project.repo.root().into(),
            conflicts: Vec::new(),
            places,
            turns,
        }
    };
    let mut rows: Vec<_> = headings.into_iter().map(row).collect();
    let (pending, patches): (Vec<_>, Vec<_>) = rows.iter_mut().filter_map(with_patch).unzip();
    match forecast::conflicts(project, &patches) {
        Ok(found) => pending
            .into_iter()
            .zip(found)
            .for_each(|(row, paths)| row.conflicts = paths),
        Err(failure) => failures.push(failure),
    }
    Ok((rows, failures))
}

fn with_patch(row: &mut Row) -> Option<(&mut Row, Patch)> {
    let commit = row
        .heading
        .commit
        .filter(|_| row.state() == State::Pending)?;
    let snapshot = row.heading.snapshot;
    Some((row, Patch { snapshot, commit }))
}

/// The unfinished tasks of all projects.
pub struct AllProjects {
    invocation: Invocation,
    home: Home,
    rows: Vec<Row>,
    /// Why some tasks are missing.
    pub problems: Vec<String>,
    /// When the records were last read, and the turns that there were then.
    loaded: Option<(Instant, Vec<(Place, Activity)>)>,
}

impl AllProjects {
    pub fn new(invocation: &Invocation, home: &Home) -> Self {
        Self {
            invocation: invocation.clone(),
            home: home.clone(),
            rows: Vec::new(),
            problems: Vec::new(),
            loaded: None,
        }
    }

    /// Returns the tasks as they are now, with those that need the user first. It reads the records
    /// again only if they are likely to have changed, or if `is_stale`.
    pub fn rows(&mut self, is_stale: bool) -> Vec<Row> {
        let turns = Turns::in_home(&self.home);
        let now = Vec::from_iter(
            turns
                .0
                .iter()
                .map(|(place, status)| (place.clone(), status.activity)),
        );
        let is_current =
            |(at, before): &(Instant, _)| at.elapsed() < RELOAD_INTERVAL && *before == now;
        // A new task is recorded a moment after its turn has begun.
        let is_listed = |(place, _): &(Place, _)| {
            self.rows
                .iter()
                .any(|row| row.heading.id.as_str() == place.queue)
                || place
                    .taken_at()
                    .elapsed()
                    .is_ok_and(|age| age > RELOAD_INTERVAL)
        };
        if is_stale || !self.loaded.as_ref().is_some_and(is_current) || !now.iter().all(is_listed) {
            self.reload(&turns);
            self.loaded = Some((Instant::now(), now));
        }
        for row in &mut self.rows {
            (row.places, row.turns) = turns.of(&row.heading.id);
        }
        let mut rows = self.rows.clone();
        rows.retain(Row::is_worth_watching);
        rows.sort_by_key(|row| (row.urgency(), row.heading.created));
        rows
    }

    fn reload(&mut self, turns: &Turns) {
        self.rows.clear();
        self.problems.clear();
        // The user's present working tree stands for its repository, which may have several.
        let here = Project::here(&self.invocation).ok();
        for project in known_projects(&self.invocation, &self.home) {
            let listed = project.and_then(|project| {
                let is_same = |here: &&Project| here.repo.common_dir() == project.repo.common_dir();
                of_project(here.as_ref().filter(is_same).unwrap_or(&project), turns)
            });
            let (rows, failures) = listed.unwrap_or_else(|failure| (Vec::new(), vec![failure]));
            self.rows.extend(rows);
            self.problems
                .extend(failures.into_iter().map(|failure| failure.message));
        }
    }
}
