//! `mine` and `compose`: rows on standard output, and what became of each candidate on standard error.

use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use fixbay_tools::reply::{count, shorten};

use super::batch::{Jobs, check_tasks};
use crate::BadInput;
use crate::cli::{Compose, Making, Mine};
use crate::grading::Verdict;
use crate::making::composing::Search;
use crate::making::mining::Candidate;
use crate::making::{self, Made, Source, Survey};
use crate::task::Selection;
use crate::terminal::{note, print, spinner};

/// go-swe-bench's own limits for a repository.
const DEPTH: usize = 400;
const MOST: usize = 6;

pub fn mine(mut options: Mine) -> Result<bool> {
    let settings = &mut options.making.settings;
    settings.resolve()?;
    settings.sandbox().probe(settings.open_cache()?.root())?;
    let unlimited = |limit: usize| if limit == 0 { usize::MAX } else { limit };
    let (depth, bar) = (unlimited(options.depth.unwrap_or(DEPTH)), spinner("reading the history"));
    let source = Source::open(&options.repo, options.commit.as_deref(), depth, settings)?;
    let Survey { rows, passed_over } =
        Survey::of(&source, options.commit.is_some(), depth, options.since)?;
    drop(bar);
    note(format!("{}: {}", source.name, count(rows.len(), "candidate")));
    passed_over
        .iter()
        .for_each(|(reason, number)| note(format!("{number:7} passed over: {reason}")));

    let candidates = rows.into_iter().map(|row| {
        let candidate = Candidate::new(row, &options.making.settings)?;
        Ok((
            format!(
                "{} {}",
                candidate.prepared.task.id,
                shorten(&candidate.prepared.task.subject, 60)
            ),
            candidate,
        ))
    });
    make(
        &options.making,
        candidates.collect::<Result<_>>()?,
        unlimited(options.max.unwrap_or(MOST)),
        |candidate, jobs| {
            let _bar = jobs.watch(&candidate.prepared);
            candidate.verify(options.making.runs.into())
        },
    )
}

pub fn compose(mut options: Compose) -> Result<bool> {
    options.making.settings.resolve()?;
    let settings = &options.making.settings;
    let tasks = check_tasks(Selection::of(options.source, options.ids).load(settings)?, settings)?;
    let bar = spinner("reading the fixes");
    let repositories = making::fixes_by_repository(&tasks)?;
    drop(bar);
    let starts = repositories
        .iter()
        .flat_map(|fixes| (0..fixes.len()).map(|first| (fixes[first].id.clone(), &fixes[first..])));
    make(&options.making, starts.collect(), usize::MAX, |fixes, jobs| {
        let bar = jobs.spinner(&fixes[0].id);
        let (level, runs) = (options.level.into(), options.making.runs.into());
        Search { level, runs, settings, watch: &|prepared| prepared.show_steps_on(&bar) }
            .task_from(fixes)
    })
}

/// Prints the rows of the first `most` candidates that give one. Returns whether all were judged.
fn make<T: Send>(
    options: &Making,
    candidates: Vec<(String, T)>,
    most: usize,
    work: impl Fn(T, &Jobs) -> Result<Made> + Sync,
) -> Result<bool> {
    let [kept, dropped, failed] = [(); 3].map(|()| AtomicUsize::new(0));
    let rows = Jobs::new(options.jobs, false)?.map(candidates, |(name, candidate), jobs| {
        // Candidates start in order, so every one that could be among the first has started.
        if kept.load(Ordering::Relaxed) >= most {
            return Ok(None);
        }
        let (tally, line, row) = match work(candidate, jobs) {
            Ok(Ok(row)) => (&kept, format!("kept    {name}"), Some(row)),
            Ok(Err(reason)) => (&dropped, format!("dropped {name}\n        {reason}"), None),
            Err(error) if error.is::<BadInput>() => return Err(error),
            Err(error) => {
                let verdict = Verdict::from_error(&error);
                let (tally, word) = if error.is::<crate::prepare::NotNow>() {
                    (&dropped, "dropped")
                } else {
                    (&failed, "error  ")
                };
                (
                    tally,
                    format!("{word} {name}\n        {}", verdict.reason.unwrap_or_default()),
                    None,
                )
            }
        };
        tally.fetch_add(1, Ordering::Relaxed);
        jobs.note(line);
        Ok(row)
    })?;
    let rows: Vec<_> = rows.into_iter().flatten().take(most).collect();
    rows.iter().try_for_each(|row| print(row.to_string()))?;
    let [dropped, failed] = [dropped, failed].map(AtomicUsize::into_inner);
    let limit = if rows.len() == most { " That is as many as --max allows." } else { "" };
    note(format!(
        "Wrote {}; {dropped} dropped, {failed} not judged.{limit}",
        count(rows.len(), "task")
    ));
    Ok(failed == 0)
}
