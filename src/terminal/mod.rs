//! Printing for people and pipes. Repositories and agents write much of this text, so control
//! characters never reach a terminal as such.

mod paint;

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use self::paint::{print_heading, print_patch, print_reply};

static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

/// Prints data to standard output.
pub fn print(text: impl AsRef<str>) -> io::Result<()> {
    let text = text.as_ref();
    let shown = if io::stdout().is_terminal() { &visible(text) } else { text };
    write_out(format!("{shown}\n").as_bytes())
}

/// A reader such as `head` may have all it wants. The work goes on, so that its exit status is true.
fn write_out(bytes: &[u8]) -> io::Result<()> {
    match io::stdout().write_all(bytes) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            READER_HAS_LEFT.store(true, Ordering::Relaxed);
            Ok(())
        }
        written => written,
    }
}

/// For a command whose only work is to print.
pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Ordering::Relaxed)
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
