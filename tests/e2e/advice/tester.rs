use std::sync::{Condvar, Mutex};
use std::time::Duration;

use serde_json::json;

use super::bench::{Bench, OPINION, TASK, assert_results, fenced};
use super::mock::Answer;
use crate::support::{changes, made_up, rows};

pub const FILES: &[(&str, &str)] = &[
    (".gitignore", ".env\n*_local.py\n"),
    ("calc.py", "def double(x): return 2 * x\n"),
    (
        "test_calc.py",
        "import unittest, calc\nclass T(unittest.TestCase):\n    def test_double(self): self.assertEqual(calc.double(2), 4)\n",
    ),
];
pub const UNITTEST: &str = "python3 -m unittest";
pub const SUITE: &str =
    "import unittest\nfrom calc import clamp\nclass Adversary(unittest.TestCase):
    def test_high(self): self.assertEqual(clamp(9, 1, 5), 5)";
pub const RIGHT: &str =
    "echo 'def clamp(value, low, high): return min(max(value, low), high)' >> calc.py";
const WRONG: &str = "echo 'def clamp(value, low, high): return max(value, low)' >> calc.py";

/// Lets its callers go on only once `size` of them are waiting.
#[derive(Default)]
struct Meeting(Mutex<usize>, Condvar);

impl Meeting {
    fn attend(&self, size: usize) -> bool {
        let mut count = self.0.lock().unwrap();
        *count += 1;
        self.1.notify_all();
        let waited = self
            .1
            .wait_timeout_while(count, Duration::from_secs(100), |count| *count < size);
        !waited.unwrap().1.timed_out()
    }
}

#[test]
fn the_tester_overlaps_the_agent_and_both_sets_of_tests_overlap_the_reviewer() {
    let visit = |path: &str| {
        format!("import urllib.request as web; web.urlopen('http://meet.test/{path}')")
    };
    let writing = Meeting::default();
    let judging = Meeting::default();
    let suite = format!("{}\n{SUITE}", visit("generated"));
    let bench = Bench::answering(FILES, move |request| {
        match (request.is_testers(), request.path.as_str()) {
            (true, _) | (_, "/agent") if writing.attend(2) => fenced(&suite),
            (false, path) if path != "/agent" && judging.attend(3) => Answer::Text(OPINION.into()),
            _ => Answer::Raw(400, String::new(), String::new()),
        }
    });
    let network = json!({"allow": ["meet.test"], "connect_to": {"meet.test:80": format!("127.0.0.1:{}", bench.mock.port)}});
    let test = format!(
        "[ -e test_ftl_generated.py ] || python3 -c \"{}\" && {UNITTEST} -v",
        visit("project")
    );
    let bench = bench.with("network", network).with("test", test);
    let task = bench
        .code("t", &format!("python3 -c \"{}\"; {RIGHT}", visit("agent")))
        .json();
    assert_results(&task, &["project passed", "generated passed"]);
    assert_eq!(task["advice"]["summary"], "Adds clamp.");
    assert_eq!(
        rows(&task["advice"]["security_findings"], &["severity", "issue"]),
        ["high grave", "low minor"]
    );
}

#[test]
fn a_planted_bug_is_caught_by_tests_that_the_agent_never_sees_and_passes_once_fixed() {
    let bench = Bench::new(FILES, &[SUITE]).with("test", UNITTEST);
    let task = bench.code("t", WRONG).json();
    assert_results(&task, &["project passed", "generated failed"]);
    assert_eq!(changes(&task), ["modified calc.py"]);
    bench.world.git(&["gc", "--quiet", "--prune=now"]);
    bench
        .world
        .ftl(&["test", "t"])
        .exits(1)
        .says("9 != 5")
        .says("the generated tests failed");

    let search = "if grep -rq 'Advers[a]ry' . ~ /tmp; then exit 9; fi";
    bench.hire(&format!("{search}; {RIGHT}"));
    let task = bench
        .world
        .ftl(&["code", "--continue", "t", "--json", "mind the upper bound"])
        .success()
        .json();
    assert_results(&task, &["project passed", "generated passed"]);
    let prompts = bench.mock.testers_prompts();
    assert_eq!(prompts.len(), 1);
    for part in [TASK, "def double", "def test_double", UNITTEST] {
        assert!(prompts[0].contains(part), "no {part} in {}", prompts[0]);
    }
    bench.world.ftl(&["test", "t", "--regenerate"]).success();
    assert!(bench.mock.testers_prompts()[1].contains("mind the upper bound"));
}

#[test]
fn generated_tests_join_the_patch_only_when_kept_and_the_next_ones_get_another_name() {
    let bench = Bench::new(FILES, &[SUITE]).with("test", UNITTEST);
    let world = &bench.world;
    for name in ["plain", "kept"] {
        bench.code(name, RIGHT);
    }
    world.ftl(&["approve", "plain"]).success();
    assert_eq!(world.paths_changed("main..ftl/plain"), ["calc.py"]);
    world.ftl(&["approve", "kept", "--keep-tests"]).success();
    assert_eq!(
        world.paths_changed("main..ftl/kept"),
        ["calc.py", "test_ftl_generated.py"]
    );

    world.ftl(&["apply", "kept"]).success();
    let task = bench.code("next", WRONG).json();
    assert_eq!(
        task["generated"]["files"],
        json!(["test_ftl_generated2.py"])
    );
    assert_results(&task, &["project failed false", "generated failed false"]);
    assert_eq!(task["tests"][1]["failures"].as_array().unwrap().len(), 1);

    let bench = bench.with("policy", json!({"withhold": ["test_ftl_*2.py"]}));
    bench.hire("true");
    bench
        .world
        .ftl(&["approve", "next", "--keep-tests"])
        .exits(1)
        .says("the gate withholds");
}

#[test]
fn a_change_that_works_only_through_a_withheld_file_fails() {
    let bench = Bench::new(FILES, &[SUITE]).with("test", UNITTEST);
    let script = "echo 'def clamp(v, l, h): return min(max(v, l), h)' > clamp_local.py
echo 'from clamp_local import clamp' >> calc.py; python3 -Bc 'from calc import clamp'";
    let task = bench.code("t", script).json();
    assert_results(&task, &["project failed false", "generated failed"]);
    assert_eq!(task["generated"]["repaired"], false);
}

#[test]
fn each_failure_says_whether_it_was_there_before() {
    let suite = "import unittest, calc\nclass T(unittest.TestCase):
    def test_old(self): self.assertEqual(calc.double(None), None)
    def test_new(self): self.assertEqual(calc.double(3), 6)";
    let bench = Bench::new(FILES, &[suite]).with("test", UNITTEST);
    bench.world.write(
        "test_broken.py",
        "import unittest\nclass T(unittest.TestCase):\n    def test_old(self): self.fail()\n",
    );
    let task = bench
        .code("t", "echo 'def double(x): return x * 3' > calc.py")
        .json();
    assert_results(&task, &["project failed true", "generated failed true"]);
    let failures = |kind: usize| {
        let rows = rows(&task["tests"][kind]["failures"], &["failed_before", "name"]);
        Vec::from_iter(
            rows.iter()
                .map(|row| row.split(" (").next().unwrap().to_owned()),
        )
    };
    assert_eq!(failures(0), ["false test_double", "true test_old"]);
    assert_eq!(failures(1), ["false test_new", "true test_old"]);

    // The project's own failure is not held against the generated tests.
    let bench = Bench::new(FILES, &[SUITE]).with("test", format!("{UNITTEST} -v | cat; exit 1"));
    assert_results(
        &bench.code("t", RIGHT).json(),
        &["project failed true", "generated passed"],
    );
}

#[test]
fn tests_that_did_not_really_run_never_pass() {
    let skipped = SUITE.replace("class ", "@unittest.skip('no')\nclass ");
    let leaving = format!("import os; os._exit(0)\n{SUITE}");
    let guessed = SUITE.replace("clamp", "bound");
    for (suite, calls) in [(skipped, 1), (leaving, 1), (guessed, 2)] {
        let bench = Bench::new(FILES, &[&suite]).with("test", "true");
        assert_results(
            &bench.code("t", RIGHT).json(),
            &["project passed", "generated not_run"],
        );
        bench
            .world
            .ftl(&["test", "t"])
            .exits(1)
            .says("could not run");
        assert_eq!(bench.mock.testers_prompts().len(), calls);
    }
}

#[test]
fn overrides_beat_the_language_and_a_patch_elsewhere_gets_new_tests() {
    let files = [
        ("web/calc.js", "exports.double = (x) => 2 * x;\n"),
        ("api/server.py", ""),
    ];
    let script =
        "require('node:test')('runs', () => {});\nassert = require('node:assert');\nassert.ok(1);";
    let bench = Bench::new(&files, &[script, script, "def test_it(): pass"]);
    let bench = bench
        .with("language", "python")
        .with("language_overrides", json!({"./web/": "js"}));
    let task = bench.code("web", "echo >> web/calc.js").json();
    assert_eq!(
        task["generated"]["files"],
        json!(["web/ftl_generated.test.js"])
    );
    let task = bench
        .code("api", "echo 'def serve(): pass' > api/server.py")
        .json();
    assert_eq!(task["generated"]["language"], "python");

    let task = bench
        .with("language", "cobol")
        .code("bad", "touch x")
        .json();
    assert_results(&task, &["generated not_run"]);
    assert!(
        task["tests"][0]["output"]
            .to_string()
            .contains("`cobol` is not one of")
    );
}

#[test]
fn attempts_share_one_set_of_tests() {
    let bench = Bench::new(FILES, &[SUITE]);
    bench.hire(RIGHT);
    let tasks = bench
        .world
        .ftl(&["code", TASK, "-n", "2", "--json"])
        .success()
        .json();
    (0..2).for_each(|attempt| assert_results(&tasks[attempt], &["generated passed"]));
    assert_eq!(bench.mock.testers_prompts().len(), 1);
}

#[test]
fn no_secret_goes_into_any_prompt() {
    let secret = made_up("stripe");
    let passed = made_up("database");
    let suite = "import os\nraise ImportError(os.environ['DB_PASSWORD'])\ndef test_it(): pass";
    let bench = Bench::new(FILES, &[suite]).with("secrets", json!({"DB_PASSWORD": {"pass": true}}));
    bench.world.write(
        ".env",
        format!("STRIPE_SECRET_KEY={secret}\nDB_PASSWORD={passed}\n"),
    );
    bench.hire(
        r#"echo "KEY = '$DB_PASSWORD' # $(printf %s "$DB_PASSWORD" | base64 -w0)" >> calc.py"#,
    );
    let task = format!("{TASK}, with {secret} or {}", hex::encode(&secret));
    bench
        .world
        .ftl(&["code", &task, "--name", "t", "--json"])
        .success();
    let question = format!("is {secret} in it?\nq\n");
    bench.world.ftl_with_input(&["review", "t"], &question);

    let requests = bench.mock.requests();
    assert_eq!(
        requests.len(),
        4,
        "tests, their repair, the review and the question"
    );
    let masking = |mask: &str| {
        requests
            .iter()
            .filter(|one| one.body.contains(mask))
            .count()
    };
    assert_eq!(masking("[secret DB_PASSWORD]"), 3);
    assert!(masking("[secret STRIPE_SECRET_KEY]") > 0);
    for request in &requests {
        for form in ["made-up-", "bWFkZS11cC1", &hex::encode("made-up-")] {
            assert!(!request.body.contains(form), "{form} in {}", request.body);
        }
    }
}

#[test]
fn a_repair_that_drops_a_test_is_not_taken() {
    let both = format!("{SUITE}\n    def test_more(self): import calc; calc.lower_bound");
    let bench = Bench::new(FILES, &[&both, SUITE]);
    let task = bench.code("t", RIGHT).json();
    assert_results(&task, &["generated failed"]);
    assert!(
        task["tests"][0]["output"]
            .to_string()
            .contains("leaves tests out")
    );
}
