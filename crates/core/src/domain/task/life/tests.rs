use jiff::Timestamp;

use super::{Landing, NewTask, Transition, WrongState};
use crate::domain::advice::Advice;
use crate::domain::choice::Backend;
use crate::domain::id::{CommitId, Token};
use crate::domain::path::RepoPath;
use crate::domain::task::{Admissible, Applied, Approval, Outcome, State, Task};
use crate::domain::test_run::{TestKind, TestResult, TestRun};

const STATES: [State; 6] = [
    State::Running,
    State::Pending,
    State::Empty,
    State::Approved,
    State::Applied,
    State::Rejected,
];

// The commits of the first round.
const BASE: u8 = 1;
const SNAPSHOT: u8 = 2;
const PATCH: u8 = 3;
const TIP: u8 = 4;
// The commits of the second round.
const NEXT_SNAPSHOT: u8 = 5;
const NEXT_PATCH: u8 = 6;
const NEXT_TIP: u8 = 7;
/// The task's branch after the user has added to it.
const MOVED_TIP: u8 = 8;

fn commit(number: u8) -> CommitId {
    CommitId::try_from(format!("{number:040x}")).unwrap()
}

fn approval(tip: u8) -> Approval {
    Approval {
        tip: commit(tip),
        proposed: None,
        allowed: Vec::new(),
        skipped: Vec::new(),
    }
}

fn applied() -> Applied {
    Applied {
        before: commit(20),
        after: commit(21),
    }
}

fn binary(path: &str) -> Admissible {
    Admissible {
        path: RepoPath::new(path).unwrap(),
        sha256: Some("abc".into()),
        executable: false,
    }
}

fn passed() -> TestRun {
    TestRun::new(TestKind::Project, TestResult::Passed, String::new())
}

fn land(task: &mut Task, tip: u8, landing: Landing) -> bool {
    task.record_landing(&commit(tip).to_string(), landing)
}

fn renew(task: &mut Task) -> Result<(), WrongState> {
    task.start_branch_round(Some(commit(BASE)), commit(NEXT_SNAPSHOT), commit(MOVED_TIP))
}

fn new_task() -> Task {
    Task::new(NewTask {
        name: "login".parse().unwrap(),
        id: Token::try_from(String::from("0123456789abcdef")).unwrap(),
        created: Timestamp::UNIX_EPOCH,
        sandbox: Backend::Auto,
        base: Some(commit(BASE)),
        snapshot: commit(SNAPSHOT),
        left_out: Vec::new(),
        prompt: "first".into(),
        agent: None,
        model: None,
        folder: None,
        attempt: None,
    })
}

/// A task that has reached `state` in its first round, by the usual way.
fn task_in(state: State) -> Task {
    let mut task = match state {
        State::Running | State::Pending | State::Empty => new_task(),
        State::Approved | State::Rejected => task_in(State::Pending),
        State::Applied => task_in(State::Approved),
    };
    match state {
        State::Running => {}
        State::Pending => {
            task.commit = Some(commit(PATCH));
            task.end_turn().unwrap();
        }
        State::Empty => task.end_turn().unwrap(),
        State::Approved => task.approve(approval(TIP)).unwrap(),
        State::Applied => assert!(land(&mut task, TIP, Landing::Applied(applied()))),
        State::Rejected => task.reject().unwrap(),
    }
    assert_eq!(task.state, state);
    task
}

/// Starts a second round on an approved task, and ends its turn with `patch`.
fn follow_up(task: &mut Task, patch: Option<u8>) {
    task.start_round(commit(NEXT_SNAPSHOT)).unwrap();
    task.start_turn("second".into()).unwrap();
    task.commit = patch.map(commit);
    task.end_turn().unwrap();
}

/// Tries `action` on a task in every state. From those in `allowed` it must lead to `next`, and from
/// any other it must fail and change nothing.
#[track_caller]
fn assert_allowed_only_from(
    allowed: &[State],
    next: State,
    action: impl Fn(&mut Task) -> Result<(), WrongState>,
) {
    for state in STATES {
        let before = task_in(state);
        let mut task = before.clone();
        let result = action(&mut task);
        if allowed.contains(&state) {
            assert_eq!(result, Ok(()), "from {state}");
            assert_eq!(task.state, next, "from {state}");
        } else {
            let name = before.name.clone();
            assert_eq!(result, Err(WrongState { name, state }));
            assert_eq!(task, before, "from {state}");
        }
    }
}

#[test]
fn every_state_against_every_transition() {
    // Each row has the next state for each of `STATES`, and a dash where there is none.
    let table = [
        (Transition::StartTurn, "- running running - - -"),
        (Transition::EndTurn { has_patch: true }, "pending - - - - -"),
        (Transition::EndTurn { has_patch: false }, "empty - - - - -"),
        (Transition::Approve, "- approved approved - - -"),
        (
            Transition::Reject,
            "rejected rejected rejected - - rejected",
        ),
        (Transition::Apply, "- - - applied applied -"),
        (Transition::Undo, "- - - approved approved -"),
        (Transition::StartRound, "- - - empty empty -"),
        (Transition::Renew, "- - empty - - empty"),
    ];
    for (transition, expected) in table {
        let row = STATES.map(|state| match state.after(transition) {
            Some(next) => next.to_string(),
            None => String::from("-"),
        });
        assert_eq!(row.join(" "), expected, "{transition:?}");
    }
}

#[test]
fn each_method_changes_a_task_only_in_the_states_that_allow_it() {
    let undecided = [State::Pending, State::Empty];
    let approved = [State::Approved, State::Applied];
    let unapproved = [
        State::Running,
        State::Pending,
        State::Empty,
        State::Rejected,
    ];
    let renewable = [
        State::Empty,
        State::Approved,
        State::Applied,
        State::Rejected,
    ];
    assert_allowed_only_from(&undecided, State::Running, |task| {
        task.start_turn("more".into())
    });
    assert_allowed_only_from(&[State::Running], State::Empty, Task::end_turn);
    assert_allowed_only_from(&undecided, State::Approved, |task| {
        task.approve(approval(NEXT_TIP))
    });
    assert_allowed_only_from(&unapproved, State::Rejected, Task::reject);
    assert_allowed_only_from(&approved, State::Empty, |task| {
        task.start_round(commit(NEXT_SNAPSHOT))
    });
    assert_allowed_only_from(&renewable, State::Empty, renew);
}

#[test]
fn checking_for_approval_answers_as_approving_does() {
    for state in STATES {
        let mut task = task_in(state);
        let checked = task.check_approvable();
        assert_eq!(checked, task.approve(approval(TIP)));
    }
}

#[test]
fn a_refusal_names_the_task_and_its_state() {
    let refusal = task_in(State::Applied).reject().unwrap_err();
    assert_eq!(refusal.to_string(), "`login` is already applied");
}

#[test]
fn a_new_task_works_on_its_snapshot_with_shadows_of_its_own() {
    let task = new_task();
    assert_eq!(task.resume.checkout, commit(SNAPSHOT));
    assert_eq!(task.resume.seed, task.id);
}

#[test]
fn a_follow_up_keeps_the_patch_and_forgets_the_last_turns_results() {
    let mut task = task_in(State::Pending);
    task.outcome = Some(Outcome::Failed);
    task.exit_code = Some(1);
    task.summary = Some("gave up".into());
    task.tests.push(passed());
    task.advice = Some(Advice::default());
    task.start_turn("second".into()).unwrap();

    let mut expected = new_task();
    expected.commit = Some(commit(PATCH));
    expected.follow_ups.push("second".into());
    expected.before_turn = Some(commit(PATCH));
    assert_eq!(task, expected);
    assert_eq!(task.brief(), "first\n\nsecond");
}

#[test]
fn only_an_undecided_round_is_revised_and_it_forgets_its_results() {
    let mut task = task_in(State::Pending);
    task.tests.push(passed());
    task.advice = Some(Advice::default());
    task.revise().unwrap();
    assert_eq!(task, task_in(State::Pending));
    task.commit = None;
    task.revise().unwrap();
    assert_eq!(task.state, State::Empty);

    for state in [State::Running, State::Approved, State::Rejected] {
        assert_eq!(task_in(state).revise().unwrap_err().state, state);
    }
}

#[test]
fn approval_records_the_branch_and_its_tip() {
    let task = task_in(State::Approved);
    assert_eq!(task.branch.as_deref(), Some("ftl/login"));
    assert_eq!(task.approved_tip(), Some(commit(TIP)));
}

#[test]
fn a_new_round_builds_on_the_approved_one_and_sets_it_aside() {
    let first = task_in(State::Applied);
    let mut task = first.clone();
    task.start_round(commit(NEXT_SNAPSHOT)).unwrap();
    assert_eq!(task.earlier, [first]);
    assert_eq!(task.base, Some(commit(TIP)));
    assert_eq!(task.snapshot, commit(NEXT_SNAPSHOT));
    assert_eq!(task.commit, None);
    assert_eq!(task.branch, None);
    assert_eq!(task.approval, None);
    assert_eq!(task.applied, None);
    // The workspace is still the one that the first round was made in.
    assert_eq!(task.resume.checkout, commit(SNAPSHOT));

    task.start_turn("second".into()).unwrap();
    assert_eq!(task.brief(), "second");
}

#[test]
fn earlier_rounds_form_a_flat_list_and_keep_their_commits() {
    let mut task = task_in(State::Approved);
    follow_up(&mut task, Some(NEXT_PATCH));
    task.approve(approval(NEXT_TIP)).unwrap();
    task.start_round(commit(9)).unwrap();

    let tips: Vec<_> = task.rounds().map(|round| round.approved_tip()).collect();
    assert_eq!(tips, [Some(commit(TIP)), Some(commit(NEXT_TIP)), None]);
    assert!(task.earlier.iter().all(|round| round.earlier.is_empty()));
    assert_eq!(task.branch_rounds().len(), 2);
    let commits = [
        BASE,
        SNAPSHOT,
        PATCH,
        TIP,
        NEXT_SNAPSHOT,
        NEXT_PATCH,
        NEXT_TIP,
        9,
    ];
    assert_eq!(task.commits(), commits.map(commit));
}

#[test]
fn a_renewal_sets_an_approved_round_aside_and_replaces_it_once_approved() {
    let first = task_in(State::Approved);
    let mut task = first.clone();
    renew(&mut task).unwrap();
    assert_eq!(task.earlier, std::slice::from_ref(&first));
    assert_eq!(task.from_branch, Some(commit(MOVED_TIP)));
    assert_eq!(task.base, Some(commit(BASE)));
    assert!(task.replaced.is_empty());
    assert_eq!(task.branch_rounds(), [&first]);
    assert!(!task.has_outgrown_workspace());

    task.commit = Some(commit(NEXT_PATCH));
    task.approve(approval(MOVED_TIP)).unwrap();
    assert_eq!(task.branch_rounds(), [&task]);
    assert!(task.has_outgrown_workspace());

    task.resume.checkout = commit(NEXT_PATCH);
    assert!(!task.has_outgrown_workspace());
}

#[test]
fn a_renewal_takes_the_place_of_a_rejected_follow_up_and_keeps_its_commit() {
    let mut task = task_in(State::Approved);
    follow_up(&mut task, Some(NEXT_PATCH));
    task.reject().unwrap();
    renew(&mut task).unwrap();
    assert_eq!(task.earlier.len(), 1);
    assert_eq!(task.commit, None);
    assert_eq!(task.replaced, [commit(NEXT_PATCH)]);
}

#[test]
fn an_undo_takes_a_task_back_to_where_it_stood_before_the_apply() {
    let mut task = task_in(State::Applied);
    assert_eq!(task.applied, Some(applied()));
    assert!(land(&mut task, TIP, Landing::Undone));
    assert_eq!(task, task_in(State::Approved));
}

#[test]
fn a_merge_counts_as_applied_and_keeps_the_record_of_an_apply() {
    for (state, expected) in [(State::Approved, None), (State::Applied, Some(applied()))] {
        let mut task = task_in(state);
        assert!(land(&mut task, TIP, Landing::Present));
        assert_eq!(task.state, State::Applied);
        assert_eq!(task.applied, expected);
    }
}

#[test]
fn a_landing_finds_its_round_among_the_earlier_ones() {
    let mut task = task_in(State::Approved);
    follow_up(&mut task, Some(NEXT_PATCH));
    let before = task.clone();

    assert!(land(&mut task, TIP, Landing::Applied(applied())));
    assert_eq!(task.state, State::Pending);
    assert_eq!(task.earlier, [task_in(State::Applied)]);

    assert!(land(&mut task, TIP, Landing::Undone));
    assert_eq!(task, before);
}

#[test]
fn a_landing_goes_to_the_latest_of_the_rounds_that_share_its_tip() {
    let mut task = task_in(State::Approved);
    follow_up(&mut task, Some(NEXT_PATCH));
    task.approve(approval(TIP)).unwrap();
    task.start_round(commit(9)).unwrap();
    assert!(land(&mut task, TIP, Landing::Present));
    let states: Vec<_> = task.rounds().map(|round| round.state).collect();
    assert_eq!(states, [State::Approved, State::Applied, State::Empty]);
}

#[test]
fn a_landing_of_a_tip_that_no_round_has_changes_nothing() {
    for state in STATES {
        let mut task = task_in(state);
        assert!(!land(&mut task, NEXT_TIP, Landing::Present));
        assert_eq!(task, task_in(state));
    }
}

#[test]
fn an_empty_round_gives_way_to_the_approved_one() {
    for state in [State::Approved, State::Applied] {
        let mut expected = task_in(state);
        // A binary that the user has already passed over is nothing new to decide on.
        expected.admissible.push(binary("old.png"));
        let mut task = expected.clone();
        follow_up(&mut task, None);
        // How the last turn ended belongs to the task, not to the round.
        task.outcome = Some(Outcome::Timeout);
        expected.outcome = Some(Outcome::Timeout);
        task.drop_empty_round();
        assert_eq!(task, expected);
    }
}

#[test]
fn a_round_stays_if_it_leaves_something_to_decide_or_has_nothing_to_go_back_to() {
    let mut with_patch = task_in(State::Approved);
    follow_up(&mut with_patch, Some(NEXT_PATCH));

    let mut with_binary = task_in(State::Approved);
    follow_up(&mut with_binary, None);
    with_binary.admissible.push(binary("new.png"));

    // The approved round is its original's, as is the branch.
    let mut fork = task_in(State::Approved);
    follow_up(&mut fork, None);
    fork.name = fork.name.numbered(1).unwrap();

    for before in [with_patch, with_binary, fork, task_in(State::Empty)] {
        let mut task = before.clone();
        task.drop_empty_round();
        assert_eq!(task, before);
    }
}

#[test]
fn test_results_reach_their_round_unless_a_follow_up_has_reopened_it() {
    let mut tested = task_in(State::Pending);
    tested.tests.push(passed());

    let mut moved_on = task_in(State::Approved);
    follow_up(&mut moved_on, Some(NEXT_PATCH));
    assert!(moved_on.take_results_of(&tested));
    assert_eq!(moved_on.earlier[0].tests, [passed()]);
    assert!(moved_on.tests.is_empty());

    let mut reopened = task_in(State::Pending);
    reopened.start_turn("second".into()).unwrap();
    assert!(!reopened.take_results_of(&tested));
    reopened.end_turn().unwrap();
    assert!(!reopened.take_results_of(&tested));
    assert!(reopened.tests.is_empty());
}
