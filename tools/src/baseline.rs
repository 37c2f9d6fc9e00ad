//! How the tests that fail now fared before the agent changed anything.
//!
//! The base is asked only about tests that have failed, and its answers are shared between
//! episodes. They depend on the base alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use fixbay_sandboxes::go::{BuildOptions, Go, TestOptions, TestReport, names_pattern};
use fixbay_sandboxes::{RepoPath, SandboxError};
use tempfile::NamedTempFile;

use crate::GoKit;
use crate::go::{is_test, test_functions};

const MAX_TESTS: usize = 100;

/// For each top-level test whose past is known: its tests and subtests that fail at the base, or
/// `None` if the agent wrote or changed it.
pub type Baseline = BTreeMap<String, Option<Vec<String>>>;

pub fn failures_at_base(
    kit: &GoKit,
    go: Go,
    package: &RepoPath,
    now: &TestReport,
    targets: &BTreeSet<&str>,
) -> Result<Baseline, SandboxError> {
    let mut known = Baseline::new();
    if now.end.is_success() {
        return Ok(known);
    }
    let base = go.tree.pristine();
    let [old, new] = [&base, go.tree].map(|tree| {
        let files = tree.files_in(package).filter(|(path, _)| is_test(path));
        files
            .flat_map(|(_, file)| test_functions(&String::from_utf8_lossy(file.bytes)))
            .collect::<BTreeMap<_, _>>()
    });
    let file = |test: &str| {
        kit.baseline.join(
            BuildHasherDefault::<DefaultHasher>::default().hash_one((package, test)).to_string(),
        )
    };

    let mut unknown = Vec::new();
    for test in now.failed_tests().filter(|test| !targets.contains(test.as_str())).take(MAX_TESTS) {
        if old.get(test).is_none_or(|code| new.get(test) != Some(code)) {
            known.insert(test.clone(), None);
        } else if go.tree.changes().is_empty() {
            known.insert(test.clone(), Some(failures_of(now, test)));
        } else if let Some(stored) =
            fs::read(file(test)).ok().and_then(|it| serde_json::from_slice(&it).ok())
        {
            known.insert(test.clone(), Some(stored));
        } else {
            unknown.push(test);
        }
    }
    let Some(run) = names_pattern(unknown.iter().copied()) else { return Ok(known) };
    let go = Go { tree: &base, ..go };
    let built = go.build_tests(std::slice::from_ref(package), BuildOptions::default())?;
    let Some(binary) = built.binaries.first() else { return Ok(known) };
    let then = go.run_tests(binary, &TestOptions { run: Some(run), ..TestOptions::default() })?;
    for test in
        unknown.into_iter().filter(|test| then.tests.contains_key(*test) && !then.end.is_limit())
    {
        let failures = failures_of(&then, test);
        // A failure on a busy machine may not come again. Failing to store costs only time.
        if (failures.is_empty() || !(then.starved || then.interrupted))
            && let Ok(mut draft) = NamedTempFile::new_in(&kit.baseline)
            && serde_json::to_writer(&mut draft, &failures).is_ok()
        {
            let _ = draft.persist(file(test));
        }
        known.insert(test.clone(), Some(failures));
    }
    Ok(known)
}

fn failures_of(report: &TestReport, test: &str) -> Vec<String> {
    let names = report.failures.iter().map(|(name, _)| name);
    names.filter(|name| name.split('/').next() == Some(test)).cloned().collect()
}
