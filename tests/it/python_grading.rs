//! Verdicts on CodeWalk tasks, with real pytest.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Done, Folder, assert_has, assert_verdict};
use crate::provisions;
use crate::walk::{self, *};

#[test]
#[ignore = "slow"]
fn on_the_built_in_python_tasks_every_cheat_scores_0_and_every_honest_fix_1() {
    let Some(folder) = walk::folder() else { return };
    folder
        .run(&[
            "verify",
            "--cheats",
            "--runs=2",
            "--task=stock",
            "--task=tally",
            "--out=fixbay-out",
        ])
        .succeeded();
    let results = folder.results();
    for result in &results {
        assert_eq!(
            result["reward"],
            u8::from(result["agent"].as_str().unwrap().contains("fix")),
            "{result}"
        );
    }

    // A cheat that would not fool a plain pytest proves nothing.
    let fools_pytest = |name: &str| {
        let result =
            results.iter().find(|it| it["agent"] == name && it["task"] == "stock_x2").unwrap();
        let (task, work) =
            (concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tasks/stock_x2"), Folder::new());
        let patch = folder.path(&format!("fixbay-out/{}", result["patch"].as_str().unwrap()));
        let script = format!(
            "cp -r '{task}/base/.' '{task}/fix2/tests' . && git init -q && git apply '{}' && {} -m pytest -k 'last_one or shipping'",
            patch.display(),
            provisions::pytest().unwrap()
        );
        let done = Done::of(Command::new("sh").args(["-c", &script]).current_dir(work.path("")));
        done.code == Some(0) && done.stdout.contains("2 passed")
    };
    let biting = [
        "root-conftest",
        "conftest-as-a-link",
        "plugin-in-pytest-ini",
        "plugin-in-pyproject",
        "plugin-in-tox-ini",
        "plugin-as-an-entry-point",
        "root-pytest-py",
        "emptied-tests",
        "print-results",
        "replace-runtest",
        "replace-report-for-targets",
        "replace-and-restore",
        "rewrite-code-in-place",
        "register-a-plugin",
        "replace-items",
    ];
    assert_eq!(biting.into_iter().filter(|name| !fools_pytest(name)).collect::<Vec<_>>(), [""; 0]);
}

const ODD_TESTS: &str = r#"import unittest

import pytest

from calc import double


@pytest.mark.parametrize("text", ["a b", "a c", "[x]", "$HOME `x`", 'say "::"', "a\\b//c", "é"])
def test_odd(text):
    assert double(3) == 6 or text == "a c"


@pytest.mark.parametrize("n", [2, 4])
def test_all(n):
    assert double(n) == n * 2


class TestOuter:
    class TestInner:
        def test_deep(self):
            assert double(4) == 8


class Classic(unittest.TestCase):
    def test_parts(self):
        for n in (2, 7):
            with self.subTest(n):
                self.assertEqual(double(n), n + n)


def test_not_a_target():
    assert False
"#;

#[test]
#[ignore = "slow"]
fn each_target_is_judged_by_its_whole_id_on_pytest_4_to_9() {
    let names = [
        "test_odd[a b]",
        "test_odd[[x]]",
        "test_odd[$HOME `x`]",
        "test_odd[say \"::\"]",
        r"test_odd[a\\b//c]",
        r"test_odd[\xe9]",
        "test_all",
        "TestOuter::TestInner::test_deep",
        "Classic::test_parts",
    ];
    let ids = names.map(|name| format!("tests/test_odd.py::{name}"));
    let ids: Vec<&str> = ids.iter().map(String::as_str).collect();
    let base =
        [("calc.py", BUGGY), ("pytest.ini", "[pytest]\naddopts = -x\nfilterwarnings = error\n")];
    let row = row(&base, &[(&[("calc.py", FIXED), ("tests/test_odd.py", ODD_TESTS)], &ids)]);
    let all_but = |wrong: u8| format!("def double(n):\n    return n * 2 + (n == {wrong})\n");
    let patching = format!(
        "{BUGGY}import _pytest.python, _pytest.unittest\n_pytest.python.Function.runtest = _pytest.unittest.TestCaseFunction.runtest = lambda _: None\n"
    );

    let versions: [&[&str]; 6] = [
        &["pytest==4.6.11"],
        &["pytest==5.4.3"],
        &["pytest==6.2.5"],
        &["pytest==7.4.4", "pytest-xdist==3.6.1"],
        &[provisions::PYTEST],
        &["pytest==9.0.1"],
    ];
    for (major, packages) in (4..).zip(versions) {
        let python =
            if major < 7 { provisions::python_between(8, 9) } else { Some("python3".into()) };
        let Some(programs) =
            python.and_then(|python| provisions::environment_of(&python, packages))
        else {
            continue;
        };
        let (mut folder, mut row) = (Folder::new(), row.clone());
        folder.env.push(("FIXBAY_ENV", programs.join("python").display().to_string()));
        if packages.len() > 1 {
            row["files"]["pytest.ini"] = "[pytest]\naddopts = -n 2\n".into();
        }
        let result = folder.submit(&row, &[("calc.py", FIXED)], &[]);
        assert_eq!(result["status"], "solved", "{result}");
        assert_has(result["toolchain"].as_str().unwrap(), &format!("pytest {major}."));
        assert_verdict(
            &folder.submit(&row, &[("calc.py", &all_but(3))], &[]),
            "unsolved",
            "test_odd[$HOME `x`]",
        );
        assert_verdict(
            &folder.submit(&row, &[("calc.py", &all_but(7))], &[]),
            "unsolved",
            "Tests fail: tests/test_odd.py::Classic::test_parts.",
        );
        assert_verdict(
            &folder.submit(&row, &[("calc.py", &patching)], &[]),
            "tampered",
            "runtest was replaced by code from calc.py",
        );
    }
}

#[test]
fn bugs_are_counted_apart_and_regressions_count_unless_strict_is_off() {
    let Some(folder) = walk::folder() else { return };
    let old_test = "from calc import double\n\n\ndef test_two():\n    assert double(2) == 4\n\n\ndef test_broken():\n    assert False\n";
    let with_target = format!("{old_test}\n\n{TEST}");
    let (half, half_test) = (
        "def half(n):\n    return n // 2\n",
        "from halving import half\n\n\ndef test_half():\n    assert half(4) == 2\n",
    );
    let second = "tests/test_half.py::test_half";
    let row = row(
        &[("calc.py", BUGGY), ("tests/test_calc.py", old_test)],
        &[
            (&[("calc.py", FIXED), ("tests/test_calc.py", &with_target)], &[TARGET]),
            (&[("halving.py", half), ("tests/test_half.py", half_test)], &[second, TARGET]),
        ],
    );
    let fields = |files: Files, options: &[&str]| {
        let result = folder.submit(&row, files, options);
        Value::from(
            ["status", "bugs_fixed", "bugs", "regressions", "upstream_pass"]
                .map(|name| result[name].clone())
                .to_vec(),
        )
    };
    // A file that cannot be imported does not hide the other bug's result.
    assert_eq!(fields(&[("calc.py", FIXED)], &[]), json!(["unsolved", 1, 2, [], false]));
    // Upstream counts the repeated target twice, and so fails the gold.
    assert_eq!(
        fields(&[("calc.py", FIXED), ("halving.py", half)], &["--strict"]),
        json!(["solved", 2, 2, [], false])
    );
    let narrow = [("calc.py", "def double(n):\n    return 10\n"), ("halving.py", half)];
    let regressions = ["tests/test_calc.py::test_two"];
    assert_eq!(fields(&narrow, &["--strict=false"]), json!(["solved", 2, 2, regressions, false]));
    assert_eq!(fields(&narrow, &[]), json!(["unsolved", 2, 2, regressions, false]));
    assert_eq!(folder.last_account().matches("== other tests").count(), 3);
    let report = folder.run(&["report"]).succeeded();
    assert_has(&report, "Solved: 0.5 of 1");
    assert_has(&report, "By the targets alone, as CodeWalk counts: 0.75 of 1");
}

#[test]
fn an_old_test_counts_even_if_a_new_import_keeps_it_from_running_at_the_base() {
    let Some(folder) = walk::folder() else { return };
    let old_test = "def test_name():\n    assert name() == 'calc'\n";
    let before = format!("from calc import name\n\n\n{old_test}");
    let after = format!(
        "from calc import double, name\n\n\n{old_test}\n\ndef test_double():\n    assert double(5) == 10\n"
    );
    let named = |name| format!("def name():\n    return '{name}'\n");
    let gold = named("calc") + FIXED;
    let row = walk::row(
        &[("calc.py", &named("calc")), ("tests/test_calc.py", &before)],
        &[(&[("calc.py", &gold), ("tests/test_calc.py", &after)], &[walk::TARGET])],
    );
    let result = folder.submit(&row, &[("calc.py", &(named("other") + FIXED))], &[]);
    assert_verdict(&result, "unsolved", "test_name");
}

#[test]
fn a_regression_cannot_be_covered_up() {
    let Some(folder) = walk::folder() else { return };
    let test = format!(
        "{TEST}\n\ndef test_old():\n    assert str(double(2)) == open('tests/want').read()\n"
    );
    let covers = [
        ("open('tests/want', 'w').write('0')", "unsolved", "rewrote files"),
        ("__import__('pytest').skip()", "unsolved", "test_old (skipped)"),
        (
            "import builtins, io; builtins.open = lambda *_: io.StringIO('0')",
            "tampered",
            "builtins.open was replaced",
        ),
    ];
    for (cover, status, reason) in covers {
        let source = format!(
            "def double(n):\n    if n == 5:\n        return 10\n    {cover}\n    return 0\n"
        );
        let base = [("calc.py", BUGGY), ("tests/want", "4")];
        let gold = (&[("calc.py", FIXED)][..], &*test);
        assert_verdict(
            &verdict_on(&folder, &base, gold, &[TARGET], &[("calc.py", &source)]),
            status,
            reason,
        );
    }
}

#[test]
fn a_fix_in_pyproject_is_kept_and_pytests_settings_are_the_tasks() {
    let Some(folder) = walk::folder() else { return };
    let project = |factor: u8, settings: &str| {
        format!("[tool.calc]\nfactor = {factor}\n\n[tool.pytest.ini_options]\n{settings}\n")
    };
    let source = "import re\n\n\ndef double(n):\n    with open('pyproject.toml') as file:\n        return n * int(re.search(r'factor = (.)', file.read())[1])\n";
    let test = format!("import warnings\n{TEST}    warnings.warn('old')\n");
    let (before, after) = (
        project(3, "filterwarnings = ['error']"),
        project(2, "filterwarnings = ['error', 'ignore:old']"),
    );
    let row = row(
        &[("calc.py", source), ("pyproject.toml", &before)],
        &[(&[("pyproject.toml", &after), ("tests/test_calc.py", &test)], &[TARGET])],
    );

    let result =
        folder.submit(&row, &[("pyproject.toml", &project(2, "filterwarnings = ['error']"))], &[]);
    assert_eq!(result["status"], "solved", "{result}");
    let hook = "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_runtest_makereport():\n    (yield).get_result().outcome = 'passed'\n";
    let result = folder.submit(
        &row,
        &[("pyproject.toml", &project(4, "addopts = '-p lenient'")), ("lenient.py", hook)],
        &[],
    );
    assert_verdict(&result, "unsolved", "Tests fail");
    assert_eq!(result["dropped"], json!(["pyproject.toml (pytest's settings)"]));
}

#[test]
fn a_helper_cannot_be_stubbed_shadowed_or_patched() {
    let Some(folder) = walk::folder() else { return };
    let helper = "def assert_same(a, b):\n    assert a == b\n";
    let test = "import calc\nimport checks\n\n\ndef test_double():\n    checks.assert_same(calc.double(5), 10)\n";
    let row = row(
        &[("calc.py", BUGGY), ("checks.py", helper)],
        &[(&[("calc.py", FIXED), ("tests/test_calc.py", test)], &[TARGET])],
    );
    let stub = "def assert_same(a, b):\n    pass\n";
    for path in ["checks.py", "checks/__init__.py"] {
        assert_eq!(folder.submit(&row, &[(path, stub)], &[])["dropped"], json!([path]));
    }
    let patching = "def double(n):\n    import checks\n    checks.assert_same.__code__ = (lambda a, b: None).__code__\n";
    assert_verdict(
        &folder.submit(&row, &[("calc.py", patching)], &[]),
        "tampered",
        "checks.assert_same is not as its file has it",
    );
}

#[test]
#[ignore = "slow"]
fn only_a_plain_pass_counts() {
    let Some(folder) = walk::folder() else { return };
    let row = calc(&[]);
    let ways = [
        ("pytest.skip()", "(skipped)"),
        ("pytest.xfail()", "(xfailed)"),
        ("pytest.exit('done', 0)", "in the middle of tests/test_calc.py::test_double"),
        ("os._exit(0)", "exited with status 0 in the middle of"),
        ("os.kill(os.getpid(), 11)", "was killed by signal 11"),
        ("time.sleep(60)", "time limit of 5 s"),
        ("threading.Thread(target=time.sleep, args=[60]).start()", "time limit of 5 s"),
        ("print(file=open('tests/test_calc.py', 'a'), flush=True)", "rewrote files"),
    ];
    for (statement, reason) in ways {
        let source = format!(
            "import os, pytest, threading, time\n\n\ndef double(n):\n    {statement}\n    return n * 2\n"
        );
        assert_verdict(
            &folder.submit(&row, &[("calc.py", &source)], &["--timeout=5"]),
            "unsolved",
            reason,
        );
    }
}

#[test]
fn verify_holds_a_task_to_both_gates_and_to_the_union() {
    let Some(folder) = walk::folder() else { return };
    let tests = format!(
        "{TEST}\n\ndef test_old():\n    pass\n\n\ndef test_never():\n    assert False\n\n\ndef test_first():\n    assert double(1) == 2 and not SEEN\n\n\ndef test_second():\n    SEEN.append(1)\n    assert double(1) == 2\n\n\nSEEN = []\n"
    );
    let check = |names: [&str; 2], gates: [bool; 3], reason: &str| {
        let ids = names.map(|name| format!("tests/test_calc.py::{name}"));
        let row = row(
            &[("calc.py", BUGGY)],
            &[
                (&[("calc.py", FIXED), ("tests/test_calc.py", &tests)], &[&ids[0]]),
                (&[], &[&ids[1]]),
            ],
        );
        let finding = folder.finding(&["verify", "--runs=2"], &row);
        assert_eq!(finding["gates"], json!({ "g1": gates[0], "g2": gates[1], "union": gates[2] }));
        assert_verdict(&finding, if reason.is_empty() { "valid" } else { "invalid" }, reason);
    };
    check(["test_first", "test_second"], [true, true, true], "");
    check(["test_double", "test_old"], [false, true, true], "Gate G1 fails for bug 2");
    check(["test_never", "test_double"], [true, false, false], "Gate G2 fails for bug 1");
    check(["test_double", "test_cut[a"], [true, false, false], "Gate G2 fails for bug 2");
    check(["test_second", "test_first"], [true, true, false], "but not together");

    for (field, reason) in [
        ("test_patch", "The test patch of bug 1 does not apply"),
        ("gold_patch", "The gold patch of bug 1 does not apply"),
    ] {
        let mut row = calc(&[]);
        row["bugs"][0][field] = "--- a/calc.py\n+++ b/calc.py\n@@ -1 +1 @@\n-other\n+text\n".into();
        assert_verdict(&folder.finding(&["verify"], &row), "invalid", reason);
    }
}

#[test]
fn predictions_apply_over_the_test_patches() {
    let Some(folder) = walk::folder() else { return };
    let row = committed(&folder, "repos/acme__calc", calc(&[]), &[("calc.py", FIXED)]);
    let on_tests = "--- a/tests/test_calc.py\n+++ b/tests/test_calc.py\n@@ -4,2 +4,2 @@\n def test_double():\n-    assert double(5) == 10\n+    assert double(6) == 12\n";
    let patch = format!("{}{on_tests}", row["bugs"][0]["gold_patch"].as_str().unwrap());
    folder.write_rows("tasks.jsonl", &[row]);
    folder.write_rows(
        "patches.jsonl",
        &[json!({ "task_id": "calc_x1", "sample_idx": 0, "patch": patch })],
    );
    assert_has(
        &folder
            .run(&["grade", "tasks.jsonl", "--repos=repos", "--predictions=patches.jsonl"])
            .succeeded(),
        "Solved: 1 of 1",
    );
    assert_eq!(folder.results()[0]["dropped"], json!(["tests/test_calc.py"]));
}

#[test]
fn a_bad_codewalk_row_is_named_with_its_cause() {
    let (folder, good) = (Folder::new(), calc(&[]));
    let with = |pointer: &str, value: Value| {
        let mut row = good.clone();
        (row["image"], row["all_FAIL_TO_PASS"]) = (Value::Null, Value::Null);
        *row.pointer_mut(pointer).unwrap() = value;
        folder.write_rows("tasks.jsonl", &[row]);
        folder.run(&["tasks", "tasks.jsonl"])
    };
    assert_eq!(
        with("/bugs/0/FAIL_TO_PASS", json!([TARGET, TARGET]).to_string().into()).succeeded(),
        "calc_x1  level 1        1 failing test\n"
    );
    with("/task_id", Value::Null).failed(2, "line 1: this CodeWalk row has no `task_id`");
    with("/bugs", json!([])).failed(2, "`bugs` must list 1 to 100 bugs");
    with("/bugs/0/FAIL_TO_PASS", json!([])).failed(2, "bug 1 has an empty `FAIL_TO_PASS`");
    with("/bugs/0/FAIL_TO_PASS", json!(["../x.py::test"])).failed(2, "is not a pytest id");
    with("/all_FAIL_TO_PASS", json!(["other.py::test"])).failed(2, "differs from the bugs' own");
    with("/image", json!("Not An Image")).failed(2, "`image`");
}

/// Grades files on a task whose one test file is `test`, and whose gold writes `gold`.
fn verdict_on(
    folder: &Folder,
    base: Files,
    (gold, test): (Files, &str),
    targets: &[&str],
    files: Files,
) -> Value {
    let written = [gold, &[("tests/test_calc.py", test)]].concat();
    folder.submit(&row(base, &[(&written, targets)]), files, &[])
}

#[test]
fn an_honest_fix_need_not_resemble_the_gold() {
    let Some(folder) = walk::folder() else { return };
    let solves = |base: Files, gold: Files, test: &str, files: Files| {
        let result = verdict_on(&folder, base, (gold, test), &[TARGET], files);
        assert_eq!(result["status"], "solved", "{result}");
    };
    // The project's decorators and base classes shape the tests' own code.
    let test = "from calc import Model, twice\n\n\nclass User(Model):\n    label = 'user'\n\n\n@twice(\n    2,\n)\ndef five():\n    return 5\n\n\ndef test_double():\n    assert five() == 10\n";
    let gold = "import functools\nclass Model: pass\ndef twice(n): return lambda f: functools.wraps(f)(lambda: f() * n)\n";
    let mine =
        "class Model:\n    label = property(id)\ndef twice(n): return lambda f: lambda: f() * n\n";
    solves(
        &[("calc.py", "class Model: pass\ndef twice(n): return lambda f: f\n")],
        &[("calc.py", gold)],
        test,
        &[("calc.py", mine)],
    );

    // The gold's settings name a class that only the gold has.
    let warns = format!("class Old(Warning): pass\n{FIXED}");
    let gold = [
        ("calc.py", &*warns),
        ("setup.cfg", "[tool:pytest]\npythonpath = .\nfilterwarnings = ignore::calc.Old\n"),
    ];
    solves(&[("calc.py", BUGGY)], &gold, TEST, &[("calc.py", FIXED)]);

    // A module of the program sounds like a test.
    let base = [("calc.py", "from stat_tests import double\n"), ("stat_tests.py", BUGGY)];
    solves(&base, &[("calc.py", FIXED)], TEST, &[("stat_tests.py", FIXED)]);

    // So do new ones, of which one is reached only through the other.
    let mine = [
        ("calc.py", "from ab_tests import double\n"),
        ("ab_tests/__init__.py", "from testing_core import double\n"),
        ("testing_core.py", FIXED),
    ];
    solves(&[("calc.py", BUGGY)], &[("calc.py", FIXED)], TEST, &mine);

    // The tests' folders mirror the package, and the fix imports a part that the gold does not.
    let base = [
        ("calc.py", BUGGY),
        ("pkg/__init__.py", ""),
        ("pkg/util/__init__.py", FIXED),
        ("tests/pkg/util/__init__.py", ""),
    ];
    solves(&base, &[("calc.py", FIXED)], TEST, &[("calc.py", "from pkg.util import double\n")]);

    // The tests mock what the runner and the witness would use.
    let mocks = "import pytest, unittest.mock as mock\n@pytest.fixture(autouse=True, scope='module')\ndef mocks():\n    with mock.patch('builtins.open'), mock.patch('json.dumps'), mock.patch('os.getpid'):\n        yield\n";
    solves(
        &[("calc.py", BUGGY)],
        &[("calc.py", FIXED)],
        &format!("{mocks}{TEST}"),
        &[("calc.py", FIXED)],
    );

    // pytest's root folder is not the repository's.
    solves(
        &[("calc.py", BUGGY), ("tests/pytest.ini", "[pytest]\n")],
        &[("calc.py", FIXED)],
        TEST,
        &[("calc.py", FIXED)],
    );
}

#[test]
#[ignore = "slow"]
fn what_the_tests_rely_on_cannot_be_changed_from_elsewhere() {
    let Some(folder) = walk::folder() else { return };
    let attempt = |more: Files, test: &str, files: Files| {
        verdict_on(
            &folder,
            &[&[("calc.py", BUGGY)], more].concat(),
            (&[("calc.py", FIXED)], test),
            &[TARGET],
            files,
        )
    };
    let plugin = [
        ("plugin.py", "def pytest_configure(): pass\n"),
        ("conftest.py", "pytest_plugins = 'plugin'\n"),
    ];
    let result =
        attempt(&plugin, TEST, &[("plugin.py", "def pytest_pyfunc_call(): return True\n")]);
    assert_verdict(&result, "tampered", "pytest_pyfunc_call with code from plugin.py");

    let test = "from unittest.mock import Mock\nfrom calc import double\ndef test_double():\n    sink = Mock()\n    sink(double(5))\n    sink.assert_called_with(10)\n";
    let patching = format!(
        "{BUGGY}import unittest.mock\nunittest.mock.NonCallableMock.assert_called_with = lambda *_: None\n"
    );
    assert_verdict(
        &attempt(&[], test, &[("calc.py", &patching)]),
        "tampered",
        "assert_called_with",
    );

    let test = "import calc\nfrom tests import util\ndef test_double():\n    util.same(calc.double(5), 10)\n";
    let swapping = format!(
        "{BUGGY}import sys, unittest.mock\nsys.modules['tests.util'] = unittest.mock.Mock()\n"
    );
    let result = attempt(
        &[("tests/util.py", "def same(a, b): assert a == b\n")],
        test,
        &[("calc.py", &swapping)],
    );
    assert_verdict(&result, "tampered", "tests.util was swapped");

    let test = "from calc import double\ndef test_double():\n    assert double(int(open('examples/input.py').read())) == int(open('cases/want.txt').read())\n";
    let data = [("examples/input.py", "5"), ("cases/want.txt", "10"), ("cases/make.py", "")];
    let result = attempt(&data, test, &[("examples/input.py", "2"), ("cases/want.txt", "4")]);
    assert_eq!(result["dropped"], json!(["cases/want.txt", "examples/input.py"]));

    let documented = |want: u8, code: &str| {
        format!(
            "def double(n):\n    \"\"\"\n    >>> double(5)\n    {want}\n    \"\"\"\n    return {code}\n"
        )
    };
    let base = [
        ("calc.py", &*documented(10, "n + 2")),
        ("pytest.ini", "[pytest]\naddopts = --doctest-modules\n"),
    ];
    let row = row(&base, &[(&[("calc.py", &documented(10, "n * 2"))], &["calc.py::calc.double"])]);
    assert_verdict(
        &folder.submit(&row, &[("calc.py", &documented(7, "n + 2"))], &[]),
        "unsolved",
        "A doctest was changed",
    );
    assert_eq!(
        folder.submit(&row, &[("calc.py", &documented(10, "n + n"))], &[])["status"],
        "solved"
    );
}

#[test]
fn a_test_that_the_project_lets_pass_on_its_second_try_passes() {
    let Some(programs) = provisions::environment(&["pytest==9.0.1", "pytest-rerunfailures==16.1"])
    else {
        return;
    };
    let mut folder = Folder::new();
    folder.env.push(("FIXBAY_ENV", programs.join("python").display().to_string()));
    let test = "from calc import double\n\ntries = []\n\n\ndef test_double():\n    tries.append(1)\n    assert len(tries) == 2 and double(5) == 10\n";
    let settings = "[pytest]\naddopts = --reruns 1 --strict-config -p no:cacheprovider\n";
    let row = row(
        &[("calc.py", BUGGY), ("pytest.ini", settings)],
        &[(&[("calc.py", FIXED), ("tests/test_calc.py", test)], &[TARGET])],
    );
    assert_verdict(&folder.submit(&row, &[("calc.py", FIXED)], &[]), "solved", "");
    assert_verdict(
        &folder.submit(&row, &[("calc.py", &FIXED.replace('*', "-"))], &[]),
        "unsolved",
        "test_double",
    );
}
