//! What an agent is told: the commit message or the failing tests, and rules that are the same for
//! every task of a language.

use fixbay_tools::Language;
use fixbay_tools::reply::clip;

use super::Task;
use crate::settings::Setting;

/// Leaves room in `show_task` for the budget and the start of the diff.
const MAX_PROBLEM_BYTES: usize = 6000;

/// With only a shell, the statement is the one place that names the tests.
const MAX_LIST_BYTES: usize = 60_000;

const GO_RULES: &str = "\
Find the cause and fix it in the source, then call submit, which is final. Hidden tests decide the \
score, and the repository's other tests must go on passing, except those that expect the bug. The \
code must pass go vet's test-time checks. You may write and run tests of your own. Changes to tests, \
test data, test helpers, go.mod, go.sum, go.work and vendor are dropped before grading. There is no network.";

const PYTHON_RULES: &str = "\
Read them, find each cause and fix it in the source, then call submit, which is final. You score if \
all of them pass, and the other tests in their files go on passing. You may write and run tests \
of your own. Changes to tests, test data, test helpers, conftest.py and pytest's settings are dropped \
before grading. There is no network.";

const GO_BUGS_RULES: &str = "\
Read them, find each cause and fix it in the source, then call submit, which is final. You score if \
all of them pass, and the other tests of their packages go on passing. The code must pass go vet's \
test-time checks. You may write and run tests of your own. Changes to tests, test data, test helpers, \
go.mod, go.sum, go.work and vendor are dropped before grading. There is no network.";

pub fn of(task: &Task, setting: Setting) -> String {
    if task.targets.is_empty() {
        let message = clip(&task.message, MAX_PROBLEM_BYTES, "the rest is not available");
        return format!(
            "This Go repository has a bug. The commit that fixed it was described like this:\n\n<message>\n{message}\n</message>\n\n{GO_RULES}"
        );
    }
    let (rules, tool, how) = match task.language() {
        Language::Go => (GO_BUGS_RULES, "go_test_visible", ""),
        Language::Python => {
            (PYTHON_RULES, "py_test_visible", " Run a test with: python -m pytest 'ID'")
        }
    };
    let (room, advice, how) = match setting {
        Setting::Bash => (MAX_LIST_BYTES, "the rest is not available".into(), how),
        _ => (MAX_PROBLEM_BYTES, format!("{tool} runs them all"), ""),
    };
    let (language, tests) = (task.language().name(), clip(&task.targets.join("\n"), room, &advice));
    format!(
        "This {language} repository has one or more bugs, which make these tests fail:\n\n<tests>\n{tests}\n</tests>\n\n{rules}{how}"
    )
}
