//! What an agent is told in the agentic setting: the commit message, and rules that are the same
//! for every task.

use fixbay_tools::reply::clip;

/// Leaves room in `show_task` for the budget and the start of the diff.
const MAX_MESSAGE_BYTES: usize = 6000;

const RULES: &str = "\
Find the cause and fix it in the source, then call submit, which is final. Hidden tests decide the \
score, and the repository's other tests must go on passing, except those that expect the bug. The \
code must pass go vet's test-time checks. You may write and run tests of your own. Changes to tests, \
test data, test helpers, go.mod, go.sum, go.work and vendor are dropped before grading. There is no network.";

pub fn for_commit(subject: &str, body: &str) -> String {
    let message = format!("{}\n\n{}", subject.trim(), body.trim());
    let message = clip(message.trim(), MAX_MESSAGE_BYTES, "the rest is not available");
    format!(
        "This Go repository has a bug. The commit that fixed it was described like this:\n\n<message>\n{message}\n</message>\n\n{RULES}"
    )
}
