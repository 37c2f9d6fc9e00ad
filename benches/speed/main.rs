//! Times fixbay beside its alternatives, through the interfaces that users call.
//!
//! `cargo bench --bench speed -- --help` gives the options. An alternative that is not on `PATH` is
//! left out of its row.

mod calls;
#[allow(dead_code)]
#[path = "../../tests/it/client.rs"]
mod client;
mod generated;
mod grading;
mod scale;
mod subject;
mod timing;
mod waiting;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

use crate::subject::Subject;

#[derive(Parser)]
struct Options {
    /// Real tasks, as JSON Lines. Without them, two repositories are generated
    #[arg(requires = "repos")]
    tasks: Option<PathBuf>,
    /// Their clones, as DIR/owner__name
    #[arg(long)]
    repos: Option<PathBuf>,
    /// For Python tasks, on both sides: an interpreter that has all that they need
    #[arg(long)]
    python: Option<PathBuf>,
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Leave out every third task of the file, which is kept for the final figures
    #[arg(long)]
    tuning: bool,
    /// cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Calls,
    Waiting,
    Grading,
    Saturated,
    Scale,
}

fn main() {
    let options = Options::parse();
    let work = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let wants = |part| options.only.is_empty() || options.only.contains(&part);
    let mut subjects = match options.tasks.zip(options.repos) {
        Some((tasks, repos)) => {
            Subject::all_in(&tasks, &repos, options.python.as_deref(), work.path())
        }
        None => [2, 200].map(|packages| generated::subject(work.path(), packages, 0)).into(),
    };
    subjects.retain(|subject| !(options.tuning && subject.is_held_out) && subject.prepare());
    let go: Vec<&Subject> = subjects.iter().filter(|subject| subject.is_go()).collect();
    if wants(Part::Calls) {
        calls::report(&go);
    }
    if wants(Part::Waiting) {
        waiting::report(&subjects);
    }
    if wants(Part::Grading) {
        grading::report(&go);
    }
    if wants(Part::Saturated) {
        waiting::report_saturated(&generated::subject(work.path(), 3, 0));
    }
    if wants(Part::Scale) {
        scale::report(work.path());
    }
}
