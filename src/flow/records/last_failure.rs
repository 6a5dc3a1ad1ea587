//! Keeps the error that FTL itself ended a task's last turn with. Nobody sees it if the turn ran in
//! the background, so `ftl wait` and `ftl attach` repeat it.

use std::fs;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use ftl_core::domain::id::Token;
use ftl_core::domain::task::Task;

use crate::flow::Failure;
use crate::flow::context::Project;
use crate::flow::failure::Exit;

#[derive(Serialize, Deserialize)]
struct Saved {
    exit: Exit,
    message: String,
    details: Vec<String>,
    hints: Vec<String>,
}

fn file(project: &Project, task: &Token) -> PathBuf {
    project.home.task_notes(task).join("failure.v1.json")
}

/// Saves `failure`, whose secrets must be masked. If that fails, the record still shows the outcome.
pub fn save(project: &Project, task: &Token, failure: Failure) {
    let saved = Saved {
        exit: failure.exit,
        message: failure.message,
        details: failure.details,
        hints: failure.hints,
    };
    let _ = serde_json::to_vec(&saved).map(|json| fs::write(file(project, task), json));
}

pub fn forget(project: &Project, task: &Token) {
    let _ = fs::remove_file(file(project, task));
}

/// Returns the error of the last turn of a task whose turns have all ended.
pub fn load(project: &Project, task: &Task) -> Option<Failure> {
    super::queued::lost_follow_up(project, task).or_else(|| read(project, &task.id))
}

fn read(project: &Project, task: &Token) -> Option<Failure> {
    let saved: Saved = serde_json::from_slice(&fs::read(file(project, task)).ok()?).ok()?;
    Some(Failure {
        exit: saved.exit,
        message: saved.message,
        details: saved.details,
        hints: saved.hints,
        cause: None,
    })
}
