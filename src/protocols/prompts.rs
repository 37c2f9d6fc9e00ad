//! What the protocols say to a model. Each request stands alone, with no earlier turn.

use fixbay_sandboxes::{RepoPath, Worktree};

pub const FILE_LEVEL: &str = "\
You fix bugs in Go. You get the message of a commit that fixed one, and the files that it changed, as they \
were before. Answer with each of those files, fixed and complete, in a ```go block of its own. The block's \
first line names it: // file: PATH. Write nothing else.";

pub const DECLARATIONS: &str = "\
You fix bugs in Go. You get the message of a commit that fixed one, and the files that it changed. Answer \
with only the top-level declarations that you change or add, each one complete: never a part of a function. \
Each replaces the declaration of the same name. Use one ```go block for each file, whose first line names \
it: // file: PATH. Imports are taken care of. To remove a declaration, add the line: // decledit: delete NAME. \
Write nothing else.";

pub const REPAIR: &str = "The files above already have your earlier edits. Mend what this report shows. If it shows \
only old tests that expect the bug, or the old names, answer without any code block.";

pub const TEST_WRITER: &str = "\
You write regression tests in Go. You get the message of a commit that fixed a bug, and the files that it \
changed, as they were before. Do not fix the bug. Write a test that fails on this code and passes once the bug \
is fixed, in any reasonable way. Use only names that exist now, no network and no new module. Answer with one \
complete test file in one ```go block, and nothing else.";

pub const NO_TEST: &str = "Your last answer had no test. Send a ```go block with a function of the form func TestName(t *testing.T).";
pub const CUT_OFF: &str = "Your last answer was cut off before its end. Write a shorter test.";
pub const BROKEN_TEST: &str =
    "Your last test did not compile. Write it anew, avoiding these errors:";

pub fn file(path: &RepoPath, code: &str) -> String {
    format!("// file: {path}\n```go\n{}\n```", code.trim_end())
}

/// The commit message, and these files as they stand.
pub fn problem(message: &str, paths: &[RepoPath], tree: &Worktree) -> String {
    let files = paths.iter().map(|path| match tree.get(path) {
        Some(found) => format!("\n\n{}", file(path, &String::from_utf8_lossy(found.bytes))),
        None => format!("\n\nThe file {path} does not exist yet."),
    });
    format!("<message>\n{message}\n</message>{}", files.collect::<String>())
}
