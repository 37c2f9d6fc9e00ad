//! Working through many tasks on several threads, with progress on standard error.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use fixbay_sandboxes::host;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use parking_lot::Mutex;

use crate::cli::Batch;
use crate::idle;
use crate::prepare::Prepared;
use crate::results::{Outcome, Score};
use crate::settings::Settings;
use crate::task::Task;
use crate::terminal::{note, print, spinner};

/// Each job runs Go, which itself uses up to eight cores.
const MAX_DEFAULT_JOBS: usize = 8;

pub struct Jobs {
    threads: usize,
    /// Further threads, which take an item only while a core is idle.
    spare_threads: usize,
    json: bool,
    bars: MultiProgress,
    total: ProgressBar,
}

/// Checks the machine and every task before anything slow begins.
pub fn check_tasks(tasks: Vec<Task>, settings: &Settings) -> Result<Vec<Prepared>> {
    let tasks =
        tasks.into_iter().map(|task| Prepared::new(task, settings)).collect::<Result<Vec<_>>>()?;
    tasks.iter().try_for_each(Prepared::check)?;
    settings.sandbox().probe(settings.open_cache()?.root())?;
    Ok(tasks)
}

impl Jobs {
    pub fn new(jobs: Option<u16>, json: bool) -> Result<Self> {
        let style =
            ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed}, {eta} left  {wide_msg}")?;
        let (bars, total) = (
            MultiProgress::new(),
            ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear),
        );
        let threads = jobs.map_or(host::cores().min(MAX_DEFAULT_JOBS), usize::from);
        Ok(Self { threads, spare_threads: 0, json, total: bars.add(total), bars })
    }

    pub fn plan(options: &Batch, tasks: Vec<Task>) -> Result<(Self, Vec<Prepared>)> {
        let tasks = check_tasks(tasks, &options.machine.settings)?;
        Ok((Self::new(options.jobs, options.machine.json)?, tasks))
    }

    /// Tests that sleep leave the cores free for other items.
    pub fn filling_idle_cores(self) -> Self {
        // Idle cores that this process may not use cannot be told from its own.
        Self {
            spare_threads: if host::cores() == host::online_cores() { self.threads } else { 0 },
            ..self
        }
    }

    /// Runs `work` on each item and returns the results in order. The first error stops the rest.
    pub fn map<T: Send, R: Send>(
        &self,
        items: Vec<T>,
        work: impl Fn(T, &Self) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let threads = self.threads.min(items.len());
        self.total.set_length(items.len() as u64);
        let (queue, results) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
        let failed = AtomicBool::new(false);
        let next = || queue.lock().next().filter(|_| !failed.load(Ordering::Relaxed));
        let is_over = || failed.load(Ordering::Relaxed) || queue.lock().len() == 0;
        let when_idle = || {
            while !is_over() && !idle::stays_idle() {}
            next()
        };
        std::thread::scope(|scope| {
            for thread in 0..threads + self.spare_threads {
                let take: &(dyn Fn() -> Option<(usize, T)> + Sync) =
                    if thread < threads { &next } else { &when_idle };
                scope.spawn(|| {
                    while let Some((index, item)) = take() {
                        let result = work(item, self);
                        failed.fetch_or(result.is_err(), Ordering::Relaxed);
                        results.lock().push((index, result));
                        self.total.inc(1);
                    }
                });
            }
        });
        self.total.finish_and_clear();
        let mut results = results.into_inner();
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Shows the task's steps for as long as the returned bar lives.
    pub fn watch(&self, prepared: &Prepared) -> ProgressBar {
        let bar = self.spinner(&prepared.task.id);
        prepared.show_steps_on(&bar);
        bar
    }

    pub fn spinner(&self, label: &str) -> ProgressBar {
        self.bars.add(spinner(label))
    }

    pub fn note(&self, text: String) {
        self.bars.suspend(|| note(text));
    }

    pub fn show_tally(&self, tally: String) {
        self.total.set_message(tally);
    }

    /// Prints one finished item, as JSON if that was asked for.
    pub fn report(&self, value: &impl serde::Serialize, text: String) -> Result<()> {
        let line = if self.json { serde_json::to_string(value)? } else { text };
        Ok(self.bars.suspend(|| print(line.trim_end()))?)
    }

    pub fn report_outcome(&self, outcome: &Outcome) -> Result<()> {
        let reason = outcome.reason.as_deref().unwrap_or_default();
        self.report(
            outcome,
            format!("{:12} {}  {reason}", outcome.status.name(), outcome.attempt.task),
        )
    }

    /// Prints the score, and says whether everything was judged.
    pub fn report_score(&self, tasks: usize, outcomes: &[Outcome]) -> Result<bool> {
        let score = Score::of(tasks, outcomes);
        self.report(&serde_json::json!({ "score": score }), score.to_string())?;
        Ok(score.all_judged())
    }
}
