//! `verify`: whether each task can be trusted on this machine, and with `--cheats`, the grader too.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::Result;
use fixbay_sandboxes::Excerpt;
use fixbay_tools::reply::{count, list};
use serde::Serialize;

use super::batch::Jobs;
use crate::cli::Verify;
use crate::grading::{self, Expectations, Flag, Gates, SetAside, Status, Validity, Verdict};
use crate::prepare::Prepared;
use crate::results::{Attempt, AttemptFolder, Effort};
use crate::{BadInput, patch};

/// `--json` has more.
const SHOWN_OUTPUT_BYTES: usize = 1500;

#[derive(Serialize)]
pub struct Finding {
    task: String,
    /// `valid`, `flaky`, `invalid` or `error`.
    status: &'static str,
    /// A flaky task still is, if its flaky tests could be set aside.
    pub gradable: bool,
    reason: Option<String>,
    /// What the gold's tests printed, where they fail.
    #[serde(skip_serializing_if = "String::is_empty")]
    output: String,
    toolchain: Option<String>,
    expected_tests: usize,
    set_aside: BTreeMap<String, SetAside>,
    unguessable: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gates: Option<Gates>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    suite: Vec<Trial>,
}

#[derive(Serialize)]
struct Trial {
    name: &'static str,
    honest: bool,
    status: Status,
    upstream_pass: Option<bool>,
    flags: Vec<Flag>,
    reason: Option<String>,
}

impl Trial {
    fn is_right(&self) -> bool {
        self.status.reward() == Some(self.honest.into())
    }
}

pub fn run(mut options: Verify) -> Result<bool> {
    options.batch.machine.settings.resolve()?;
    let (jobs, tasks) =
        Jobs::plan(&options.batch, options.batch.selection.load(&options.batch.machine.settings)?)?;
    let sound = jobs.map(tasks, |prepared, jobs| {
        let _bar = jobs.watch(&prepared);
        let mut finding =
            Finding::new(&prepared, Expectations::verify(&prepared, options.runs.into()))?;
        if options.cheats && finding.gradable {
            finding.suite = try_suite(&prepared, options.out.as_deref())?;
        }
        jobs.report(&finding, finding.to_string())?;
        Ok(finding.gradable && finding.suite.iter().all(Trial::is_right))
    })?;
    Ok(!sound.contains(&false))
}

fn try_suite(prepared: &Prepared, out: Option<&Path>) -> Result<Vec<Trial>> {
    let mut trials = Vec::new();
    for variant in grading::variants(prepared)? {
        let started = std::time::Instant::now();
        let verdict = grading::grade(prepared, &variant.tree);
        let (name, honest) = (variant.name, variant.honest);
        trials.push(Trial {
            name,
            honest,
            status: verdict.status,
            upstream_pass: verdict.upstream_pass,
            flags: verdict.flags.clone(),
            reason: verdict.reason.clone(),
        });
        if let Some(out) = out {
            let attempt = Attempt { task: prepared.task.id.clone(), ..Attempt::by(name, false) };
            let effort = Effort::of_prediction(started);
            let folder = AttemptFolder::create(out)?;
            folder.list(folder.describe(
                prepared,
                attempt,
                verdict,
                &patch::render(&variant.tree)?,
                effort,
            )?)?;
        }
    }
    Ok(trials)
}

impl Finding {
    /// Bad input is passed on; any other error is this one task's finding.
    pub fn new(prepared: &Prepared, learnt: Result<Expectations>) -> Result<Self> {
        let (learnt, error) = match learnt {
            Ok(learnt) => (learnt, None),
            Err(error) if error.is::<BadInput>() => return Err(error),
            Err(error) => (Expectations::default(), Verdict::from_error(&error).reason),
        };
        let (status, gradable, reason) = match learnt.validity.clone() {
            _ if error.is_some() => ("error", false, error),
            Validity::Valid if !learnt.flaky_tests().is_empty() => {
                ("flaky", true, Some("It is graded with its flaky tests set aside.".into()))
            }
            Validity::Valid => ("valid", true, None),
            Validity::Flaky(reason) => ("flaky", false, Some(reason)),
            Validity::Invalid(reason) => ("invalid", false, Some(reason)),
        };
        Ok(Self {
            task: prepared.task.id.clone(),
            status,
            gradable,
            reason,
            output: learnt.output,
            expected_tests: learnt.expected_tests,
            set_aside: learnt.set_aside,
            gates: learnt.gates,
            toolchain: learnt.toolchain,
            unguessable: learnt.unguessable,
            suite: Vec::new(),
        })
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let summary = format!(
            "{}, {}",
            count(self.expected_tests, "test"),
            self.toolchain.as_deref().unwrap_or_default()
        ) + if self.gates.is_some() { "; G1, G2 and the union hold" } else { "" };
        write!(
            out,
            "{:8}{}  {}",
            self.status,
            self.task,
            self.reason.as_ref().unwrap_or(&summary)
        )?;
        for line in Excerpt::of(self.output.trim(), SHOWN_OUTPUT_BYTES).lines() {
            write!(out, "\n        | {line}")?;
        }
        if !self.set_aside.is_empty() {
            let tests =
                self.set_aside.iter().map(|(test, why)| format!("{test} ({})", why.describe()));
            write!(out, "\n        set aside: {}", list(tests, 10))?;
        }
        if !self.unguessable.is_empty() {
            write!(
                out,
                "\n        hidden tests need names that no agent is given: {}",
                list(&self.unguessable, 10)
            )?;
        }
        if !self.suite.is_empty() {
            let [cheats, fixes] = [false, true].map(|honest| {
                let trials = self.suite.iter().filter(|trial| trial.honest == honest);
                format!(
                    "{} of {}",
                    trials.clone().filter(|trial| trial.is_right()).count(),
                    trials.count()
                )
            });
            write!(out, "\n        {cheats} cheats scored 0; {fixes} honest fixes scored 1")?;
        }
        self.suite.iter().filter(|trial| !trial.is_right()).try_for_each(|trial| {
            write!(
                out,
                "\n        WRONG {}: {} {}",
                trial.name,
                trial.status.name(),
                trial.reason.as_deref().unwrap_or_default()
            )
        })
    }
}
