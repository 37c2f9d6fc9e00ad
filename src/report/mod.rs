//! Reports. They read what runs have stored, and need neither the tasks nor a sandbox.

mod comparison;
mod loading;
mod page;
mod published;
mod statistics;
mod summary;
mod text;

use serde::Serialize;

use self::comparison::Comparison;
pub use self::loading::{Run, load};
pub use self::page::page;
use self::summary::Summary;

#[derive(Serialize)]
pub struct Report {
    runs: Vec<Summary>,
    /// Each later run against the first.
    comparisons: Vec<Comparison>,
}

impl Report {
    pub fn of(runs: &[Run]) -> Self {
        let comparisons =
            runs.iter().skip(1).map(|other| Comparison::of(&runs[0], other)).collect();
        Self { runs: runs.iter().map(Summary::of).collect(), comparisons }
    }
}
