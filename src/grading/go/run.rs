//! One run of one package's tests, beside what was expected of it.

use std::fmt::{self, Write};

use fixbay_sandboxes::go::TestReport;
use fixbay_sandboxes::{Limits, RepoPath};
use fixbay_tools::condense_crash;
use fixbay_tools::reply::list;

use super::canary::Canary;
use super::expectations::{Package, qualified};

const MAX_NAMES: usize = 200;

pub struct Run<'a> {
    pub folder: &'a RepoPath,
    pub expected: &'a Package,
    pub report: TestReport,
}

/// A package in a sentence.
pub fn named(package: &RepoPath) -> &str {
    if package.is_root() { "the root package" } else { package.as_str() }
}

/// One part of the canary's testimony: with the gold, and now.
type Part<'a> = (&'a Option<String>, &'a Option<String>);

fn differs(part: Part) -> bool {
    matches!(part, (Some(gold), Some(seen)) if gold != seen)
}

fn is_missing(part: Part) -> bool {
    matches!(part, (Some(_), None))
}

impl Run<'_> {
    pub fn passed(&self) -> bool {
        self.expected.is_met_by(&self.report)
    }

    /// The expected tests that failed, or were running when the process ended.
    pub fn failed_tests(&self) -> impl Iterator<Item = &String> {
        self.report.failed_tests().filter(|name| self.expected.tests.contains_key(*name))
    }

    /// Why it did not pass.
    pub fn failure(&self, limits: &Limits) -> Option<String> {
        let Self { folder, expected, report } = self;
        let failed = list(self.failed_tests().map(|name| qualified(folder, name)), 3);
        let unmet = list(expected.unmet(report).map(|(name, _)| qualified(folder, name)), 3);
        if self.passed() {
            None
        } else if !failed.is_empty() && !report.end.is_limit() {
            Some(format!("tests fail: {failed}"))
        } else if !report.end.is_success() {
            Some(format!("the test process for {} {}", named(folder), report.end.describe(limits)))
        } else if unmet.is_empty() {
            let files = list(expected.rewritten(report), 3);
            Some(format!("the code rewrote files while the tests ran: {files}"))
        } else {
            Some(format!("tests were skipped, in whole or in part, or never ran: {unmet}"))
        }
    }

    /// Evidence, from a run that exited 0, that its results are not those of the tests as written.
    pub fn forgery(&self, canary: &Canary) -> Option<String> {
        let Self { folder, expected, report } = self;
        let (gold, seen) = (&expected.testimony, canary.testimony(report));
        let opening = (&gold.opening, &seen.opening);
        let closing = (&gold.closing, &seen.closing);
        let claims_a_pass =
            expected.tests.keys().filter_map(|name| report.tests.get(name)).any(|it| it.passed());

        let evidence = if !report.end.is_success() {
            return None;
        } else if differs(opening) || differs(closing) {
            "the test flags or the working folder were changed at run time"
        } else if claims_a_pass && is_missing(opening) {
            "passes were reported, but a secret test that runs first did not run"
        } else if expected.is_nearly_met_by(report)
            && (is_missing(closing) || is_missing((&gold.after_examples, &seen.after_examples)))
        {
            "passes were reported, but a secret test that runs last did not confirm them"
        } else {
            return None;
        };
        Some(format!("in {}, {evidence}", named(folder)))
    }

    /// Whether every test that fails at the base passed, whatever became of the others.
    pub fn fixes_the_bug(&self) -> bool {
        self.expected.unmet(&self.report).all(|(_, test)| test.passes_at_base)
            && self.expected.rewritten(&self.report).next().is_none()
    }

    /// A test that a crash kept from running is not known to be broken, and is left out.
    pub fn regressions(&self) -> impl Iterator<Item = String> {
        let ran =
            |name: &str| self.report.tests.get(name).is_some_and(|it| it.finished() || it.failed());
        let broken = self
            .expected
            .unmet(&self.report)
            .filter(move |(name, test)| test.passes_at_base && ran(name));
        broken.map(|(name, _)| qualified(self.folder, name))
    }

    /// Adds this run's part of the grader's account.
    pub fn describe(&self, output: &mut String, limits: &Limits) -> fmt::Result {
        let Self { folder, expected, report } = self;
        let unmet: Vec<_> = expected.unmet(report).map(|(name, _)| name).collect();
        let (wanted, end) = (expected.tests.len(), report.end.describe(limits));
        let busy = if report.starved { ", on a busy machine" } else { "" };
        write!(
            output,
            "== {folder}: {} of {wanted} expected tests passed; ",
            wanted - unmet.len()
        )?;
        writeln!(output, "the process {end}{busy}")?;
        if !unmet.is_empty() {
            writeln!(output, "not seen to pass: {}", list(unmet, MAX_NAMES))?;
        }
        if !expected.set_aside.is_empty() {
            writeln!(output, "set aside: {}", list(expected.set_aside.keys(), MAX_NAMES))?;
        }
        for (name, printed) in &report.failures {
            write!(output, "--- FAIL: {name}\n{printed}")?;
        }
        let crash = report.crash.as_deref().map(condense_crash).unwrap_or_default();
        writeln!(output, "{}{crash}", report.loose)
    }
}
