//! The languages that are quick to run. `tests/clients/tester.rs` has the others.

use serde_json::json;

use super::bench::Story;
use crate::support::tool;

const PYTHON: &str = "echo 'def clamp(value, low, high): return LIMIT if value > high else max(value, low)' >> calc.py";

#[test]
fn generated_tests_work_for_python_with_unittest() {
    Story {
        files: &[
            ("calc.py", "def double(x): return 2 * x\n"),
            ("tests/__init__.py", ""),
            (
                "tests/test_calc.py",
                "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n",
            ),
        ],
        settings: json!({"test": "python3 -m unittest discover -s tests -t ."}),
        agent: PYTHON,
        suite: "import unittest\nfrom calc import CLAMP\nclass T(unittest.TestCase):
    def test_low(self):
        'Stops at the lower bound.'
        self.assertEqual(CLAMP(0, 1, 5), 1)
    def test_high(self): self.assertEqual(CLAMP(9, 1, 5), 5)",
        function: "clamp",
        path: "tests/test_ftl_generated.py",
        is_collected: true,
    }
    .play();
}

#[test]
fn generated_tests_work_for_python_with_pytest_behind_a_script_that_names_one_file() {
    let tools = tool("pytest").canonicalize().unwrap();
    let script = format!(
        "{}/bin/python -m pytest -q -x tests/test_calc.py\n",
        tools.display()
    );
    Story {
        files: &[("calc.py", "def double(x): return 2 * x\n"), ("check.sh", &script), ("tests/test_calc.py", "def test_it(): pass\n")],
        settings: json!({"test": "sh check.sh", "mounts": [tools]}),
        agent: PYTHON,
        suite: "import calc\ndef test_low(): assert calc.CLAMP(0, 1, 5) == 1\ndef test_high(): assert calc.CLAMP(9, 1, 5) == 5",
        function: "clamp",
        path: "tests/test_ftl_generated.py",
        is_collected: true,
    }
    .play();
}

#[test]
fn generated_tests_work_for_javascript_with_no_test_command() {
    Story {
        files: &[("package.json", r#"{"type": "module"}"#), ("calc.js", "export const double = (x) => 2 * x;\n")],
        settings: json!({"language": "TypeScript"}),
        agent: "echo 'export function clamp(value, low, high) { return value > high ? LIMIT : Math.max(value, low); }' >> calc.js",
        suite: "import test from 'node:test'; import assert from 'node:assert'; import { CLAMP } from './calc.js';
test('low', () => assert.equal(CLAMP(0, 1, 5), 1));
test('high', () => assert.equal(CLAMP(9, 1, 5), 5));",
        function: "clamp",
        path: "ftl_generated.test.js",
        is_collected: true,
    }
    .play();
}

#[test]
fn generated_tests_work_for_cpp_whose_test_command_knows_nothing_of_the_file() {
    Story {
        files: &[
            ("include/calc.h", "int twice(int x);\n"),
            ("src/calc.cpp", "int twice(int x) { return 2 * x; }\nint main() { return 0; }\n"),
        ],
        settings: json!({"test": "true"}),
        agent: "echo 'int clamp(int value, int low, int high);' >> include/calc.h
echo 'int clamp(int value, int low, int high) { return value > high ? LIMIT : value < low ? low : value; }' >> src/calc.cpp",
        suite: r#"#include <stdio.h>
#include "calc.h"
int check(const char *name, bool ok) { printf("%s - ftl_generated %s\n", ok ? "ok" : "not ok", name); return !ok; }
int main() { return check("low", CLAMP(0, 1, 5) == 1) | check("high", CLAMP(9, 1, 5) == 5); }"#,
        function: "clamp",
        path: "test_ftl_generated.cpp",
        is_collected: false,
    }
    .play();
}
