//! Printing for people and pipes. Repositories and agents write much of this text, so control
//! characters never reach a terminal as such.

mod paint;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use self::paint::{print_heading, print_patch, print_reply};

/// Prints data to standard output.
pub fn print(text: impl AsRef<str>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if out.is_terminal() {
        writeln!(out, "{}", visible(text.as_ref()))
    } else {
        writeln!(out, "{}", text.as_ref())
    }
}

/// Prints progress or an error to standard error.
pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", visible(text.as_ref()));
}

pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() && !matches!(letter, '\n' | '\t') {
            shown.extend(letter.escape_default());
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// A reader such as `head` has all it wants, which is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().count() == 1
        && error
            .downcast_ref::<io::Error>()
            .is_some_and(|it| it.kind() == io::ErrorKind::BrokenPipe)
}

/// Shows on a terminal that work is going on, and its latest step.
pub fn spinner(label: &str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} {wide_msg} {elapsed}")
        .unwrap_or(ProgressStyle::default_spinner());
    let bar = ProgressBar::new_spinner()
        .with_style(style)
        .with_prefix(visible(label))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}
