//! The results of one pytest run, read from the runner's lines in bounded memory.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use super::selects;
use crate::{End, Excerpt, Finished};

const MAX_LINE_BYTES: usize = 256 << 10;
const LOOSE_BYTES: usize = 8 << 10;
/// Past this, failures are still counted but their output is let go.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
const MAX_EVENTS: usize = 500_000;

/// In order of how much each needs attention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Passed,
    Xpassed,
    Xfailed,
    Skipped,
    /// It was running when the process ended.
    #[default]
    Unfinished,
    /// In a fixture.
    Error,
    Failed,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        ["passed", "xpassed", "xfailed", "skipped", "unfinished", "error", "failed"][self as usize]
    }

    pub fn is_failure(self) -> bool {
        self >= Self::Unfinished
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct TestResult {
    pub outcome: Outcome,
    pub output: String,
    pub subtests_skipped: u32,
    /// How long the phase that failed took.
    #[serde(default)]
    pub seconds_to_fail: f64,
}

#[derive(Debug)]
pub struct PytestReport {
    pub tests: BTreeMap<String, TestResult>,
    /// Their ids, as they ran.
    pub order: Vec<String>,
    /// Files and classes that could not be collected, with the reason.
    pub broken: BTreeMap<String, String>,
    /// What the caller's plugins reported.
    pub remarks: BTreeSet<String>,
    /// pytest came to its end, and was not cut short.
    pub is_complete: bool,
    /// What was printed, which explains a run with no results.
    pub loose: String,
    pub end: End,
    /// These three are as in [`Finished`].
    pub starved: bool,
    pub interrupted: bool,
    pub written: BTreeMap<String, bool>,
}

impl PytestReport {
    /// The tests that ran for an id.
    pub fn selected<'a>(
        &'a self,
        wanted: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a TestResult)> {
        let from = self
            .tests
            .range::<str, _>((std::ops::Bound::Included(wanted), std::ops::Bound::Unbounded));
        from.take_while(move |(id, _)| id.starts_with(wanted))
            .filter(move |(id, _)| selects(wanted, id))
    }

    /// Whether a test or a whole file was skipped.
    pub fn has_skips(&self) -> bool {
        self.tests.values().any(|result| result.outcome == Outcome::Skipped)
            || self.broken.values().any(|output| output.starts_with("Skipped as a whole."))
    }

    /// The worst outcome among the tests that ran for an id.
    pub fn outcome(&self, wanted: &str) -> Option<Outcome> {
        self.selected(wanted).map(|(_, result)| result.outcome).max()
    }
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    Start { id: String },
    Finish { id: String, result: TestResult },
    Broken { id: String, output: String },
    Remark { text: String },
    End,
}

pub(super) struct Events {
    mark: String,
    line: Vec<u8>,
    events: Vec<Event>,
    output_bytes: usize,
    loose: Excerpt,
}

impl Events {
    pub fn new(mark: String) -> Self {
        Self {
            mark,
            line: Vec::new(),
            events: Vec::new(),
            output_bytes: 0,
            loose: Excerpt::new(LOOSE_BYTES),
        }
    }

    pub fn printed(&mut self, bytes: &[u8]) {
        self.loose.push(bytes);
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") || self.line.len() > MAX_LINE_BYTES {
                self.take_line();
            }
        }
    }

    fn take_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        match line.strip_prefix(self.mark.as_bytes()).map(serde_json::from_slice) {
            Some(Ok(mut event)) if self.events.len() < MAX_EVENTS => {
                if let Event::Finish { result: TestResult { output, .. }, .. }
                | Event::Broken { output, .. } = &mut event
                {
                    self.output_bytes += output.len();
                    if self.output_bytes > MAX_OUTPUT_BYTES {
                        *output = String::new();
                    }
                }
                self.events.push(event);
            }
            None if line != b"\n" => self.loose.push(&line),
            _ => {}
        }
    }

    pub fn finish(mut self, finished: Finished) -> PytestReport {
        let Finished { end, starved, interrupted, written, .. } = finished;
        self.take_line();
        let (mut tests, mut broken, mut remarks) =
            (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        let (mut order, mut running, mut is_complete) = (Vec::new(), None, false);
        for event in self.events {
            match event {
                Event::Start { id } => {
                    // One that is started again is being retried.
                    let unfinished = running.replace(id.clone()).filter(|earlier| *earlier != id);
                    tests.extend(unfinished.map(|id| (id, TestResult::default())));
                }
                Event::Finish { id, result } => {
                    running = None;
                    order.push(id.clone());
                    // Two tests can share an id, and then both must pass.
                    if tests
                        .get(&id)
                        .is_none_or(|known: &TestResult| known.outcome < result.outcome)
                    {
                        tests.insert(id, result);
                    }
                }
                Event::Broken { id, output } => drop(broken.insert(id, output)),
                Event::Remark { text } => drop(remarks.insert(text)),
                Event::End => is_complete = true,
            }
        }
        tests.extend(running.map(|id| (id, TestResult::default())));
        let loose = self.loose.to_string();
        PytestReport {
            tests,
            order,
            broken,
            remarks,
            is_complete,
            loose,
            end,
            starved,
            interrupted,
            written,
        }
    }
}
