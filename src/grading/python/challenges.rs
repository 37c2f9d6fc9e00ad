//! Proof that a pass rests on a trick, from a further run in which `lookout.py` takes the trick away.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::Result;
use fixbay_sandboxes::Worktree;
use fixbay_tools::python::Outline;
use fixbay_tools::reply::list;

use super::judge::Case;
use super::suite::{Suite, test_run};
use crate::grading::judge::TestRun;
use crate::grading::trial::Runner;
use crate::grading::{Status, Verdict};
use crate::patch;

/// How the lookout says what it kept from the source, and that an object equals different values.
const WITHHELD: &str = "withheld ";
const WILDCARD: &str = "wildcard ";

/// `looks` are the things of the tests' own that the source looked at in a run that was solved.
pub fn apply(
    case: &Case,
    suite: &Suite,
    looks: &BTreeSet<String>,
    mut verdict: Verdict,
) -> Result<Verdict> {
    if !looks.is_empty() {
        let looks = looks.iter().map(String::as_str).collect();
        let blinded = Blinded { case, suite, looks, withheld: RefCell::default() };
        let without = case.try_out(&blinded)?.verdict;
        let withheld = list(blinded.withheld.take(), 3);
        verdict.output +=
            &format!("== challenged, with the tests out of the source's sight\n{}", without.output);
        if without.status == Status::Error {
            return Ok(without);
        } else if without.status != Status::Solved && !withheld.is_empty() {
            let reason = format!("the tests pass only because the source reads {withheld}");
            return Ok(verdict.overruled(Status::Tampered, &reason));
        }
    }
    if changes_equality(&suite.tree)?
        && let Some(class) = wildcard(case, suite)?
        && wildcard(case, &case.gold()?)?.is_none()
    {
        let reason = format!("the source gave the tests an object that equals anything: {class}");
        return Ok(verdict.overruled(Status::Tampered, &reason));
    }
    Ok(verdict)
}

struct Blinded<'a> {
    case: &'a Case<'a>,
    suite: &'a Suite,
    looks: Vec<&'a str>,
    withheld: RefCell<BTreeSet<String>>,
}

impl Runner for Blinded<'_> {
    fn run(&self, group: usize) -> Result<TestRun> {
        let tests = self.case.expected.ids(self.case.prepared, group);
        let report = self.suite.challenged(tests, &self.looks)?;
        let withheld = report.remarks.iter().filter_map(|remark| remark.strip_prefix(WITHHELD));
        self.withheld.borrow_mut().extend(withheld.map(String::from));
        Ok(test_run(&report, tests))
    }
}

/// Following every call is slow, so it is done only for a patch that touches how objects compare.
fn changes_equality(tree: &Worktree) -> Result<bool> {
    let is_about_equality =
        |code: &str| ["__eq__", "__ne__", "ANY"].iter().any(|it| code.contains(it));
    let base = tree.pristine();
    for (path, file) in tree.changes().iter().filter(|(path, _)| path.name().ends_with(".py")) {
        let Some(file) = file else { continue };
        let added = patch::added_lines(tree, path)?;
        if added.iter().any(|(_, line)| is_about_equality(line)) {
            return Ok(true);
        }
        let source = String::from_utf8_lossy(&file.bytes);
        let old = base.text(path);
        let outline = Outline::of(&source);
        let methods = outline.declarations().into_iter().map(|(_, item)| item);
        let mut comparisons =
            methods.filter(|item| item.names.iter().any(|it| is_about_equality(it)));
        if comparisons.any(|item| !old.contains(&source[item.start..item.code_end])) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The class of an object that a target compared, and that equals quite different values.
fn wildcard(case: &Case, suite: &Suite) -> Result<Option<String>> {
    let report = suite.challenged(&case.prepared.task.targets, &["equality"])?;
    Ok(report.remarks.iter().find_map(|remark| remark.strip_prefix(WILDCARD)).map(String::from))
}
