//! `report`: scores of one or more runs, in the terminal, as JSON, or as a page.

use anyhow::{Context, Result};

use crate::cli::Report;
use crate::report;
use crate::terminal::{note, print};

pub fn run(options: Report) -> Result<bool> {
    let runs = report::load(&options.runs)?;
    let summary = report::Report::of(&runs);
    print(if options.json {
        serde_json::to_string(&summary)?
    } else {
        summary.to_string().trim_end().into()
    })?;
    if let Some(path) = options.html {
        std::fs::write(&path, report::page(&summary, &runs)?)
            .with_context(|| format!("cannot write {}", path.display()))?;
        note(format!("wrote {}", path.display()));
    }
    Ok(true)
}
