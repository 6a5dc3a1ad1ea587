//! Turns that run in the background. They must end as they would have in the foreground.

use super::{Sequence, program};
use crate::support::Ran;
use crate::support::wait::wait_until;

/// Ends a turn that a failed sequence has left waiting.
const TIMEOUT: [&str; 2] = ["--timeout", "300"];

impl Sequence {
    pub fn follow_up_in_background(&mut self, task: usize) {
        let script = self.plan_turn(task, true);
        self.run_turn(task, &["-d", "--continue"], &script);
        self.wait_for(task);
        self.count("ran in the background");
    }

    pub fn stop_a_follow_up(&mut self, task: usize) {
        self.hold_a_follow_up(task);
        let name = self.tasks[task].name.clone();
        self.for_task(task, &["stop", &name]).success();
        self.tasks[task].was_stopped = true;
        self.check_record(task);
        self.count("stopped");
    }

    /// While a turn runs, the user queues another or stacks a task on it, and goes on working.
    pub fn queue_behind_a_follow_up(&mut self, task: usize) {
        let pipe = self.hold_a_follow_up(task);
        let name = self.tasks[task].name.clone();
        let (last, flags) = if self.one_in(3) {
            self.count("stacked on a running task");
            let flags = vec!["-d", "--after", &name, "--name"];
            (self.add_stacked_on(task), flags)
        } else {
            self.count("queued");
            (task, vec!["-d", "--continue"])
        };
        let script = self.plan_turn(last, last == task);
        let queued = self.run_turn(last, &flags, &script);
        assert_eq!(queued.json()["state"], "running");
        self.edit_by_hand(task);
        let command = ["approve", "reject", "sync"][self.random.usize(..3)];
        self.refuses(task, command).says("running");

        // The end of the turn may cut this command short, so its exit code shows nothing.
        self.for_task(task, &["exec", &name, "--", "tee", &pipe]);
        self.wait_for(last);
        if last != task {
            self.wait_for(task);
        }
    }

    /// Starts a follow-up that makes its edits, and then waits until somebody opens a pipe in its
    /// sandbox. Returns the pipe's path once the edits are made.
    fn hold_a_follow_up(&mut self, task: usize) -> String {
        let pipe = format!("/tmp/{}", self.mark("pipe"));
        let edits = self.plan_turn(task, true);
        let script = format!("{edits}; mkfifo {pipe}; exec cat {pipe}");
        let flags = [&TIMEOUT[..], &["-d", "--continue"]].concat();
        let started = self.run_turn(task, &flags, &script);
        assert_eq!(started.json()["state"], "running");
        let mut look = self.world.command(program());
        look.args(["exec", &self.tasks[task].name, "--", "test", "-p", &pipe]);
        wait_until("the turn has made its edits", || {
            Ran::of(&mut look, "").code == 0
        });
        pipe
    }

    fn wait_for(&mut self, task: usize) {
        let name = self.tasks[task].name.clone();
        let ran = self.for_task(task, &[&["wait", &name, "--json"], &TIMEOUT[..]].concat());
        self.check_printed(task, ran.success());
    }
}
