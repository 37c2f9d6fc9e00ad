//! Words a test run for an agent: what broke first, then what was broken already, then the counts.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fixbay_sandboxes::go::{BuiltTests, TestReport};
use fixbay_sandboxes::{End, Excerpt, Limits, RepoPath, TREE};
use regex::Regex;
use serde_json::json;

use crate::Output;
use crate::baseline::Baseline;
use crate::reply::{ROOM, clip, list, shorten};

/// A few failures in full tell more than many in shreds. The others are named.
const MAX_FAILURES_SHOWN: usize = 4;
const MAX_FRAMES: usize = 16;
const OLD_FAILURE_BYTES: usize = 500;

pub struct PackageResult<'a> {
    pub package: &'a RepoPath,
    pub report: TestReport,
    pub at_base: Baseline,
    /// Its tests that the statement says must pass.
    pub targets: BTreeSet<&'a str>,
}

/// In the order shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Past {
    MustPass,
    Passed,
    Absent,
    Unknown,
    Failed,
}

struct Failure {
    past: Past,
    heading: String,
    output: String,
}

pub fn summarise(
    built: &BuiltTests,
    results: &[PackageResult],
    targets: usize,
    limits: &Limits,
) -> Output {
    let mut sections = Vec::new();
    if let Some(end) = built.stopped {
        sections.push(format!("The build {}. Try fewer packages.", end.describe(limits)));
    } else if !built.broken.is_empty() {
        let messages = clip(
            built.messages.trim_end(),
            if results.is_empty() { ROOM / 2 } else { ROOM / 4 },
            "fix these first",
        );
        sections.push(format!(
            "No tests ran in {}: the compiler or vet objects.\n{messages}",
            list(&built.broken, 5)
        ));
    }

    let mut failures: Vec<Failure> =
        results.iter().flat_map(|result| failures(result, limits, results.len() > 1)).collect();
    failures.sort_by_key(|failure| failure.past);
    let (shown, rest) = failures.split_at(failures.len().min(MAX_FAILURES_SHOWN));
    let room = ROOM - 3500 - sections.iter().map(String::len).sum::<usize>();
    let has_news = shown.iter().any(|failure| failure.past != Past::Failed);
    for failure in shown {
        let share = (room / shown.len()).saturating_sub(failure.heading.len());
        let share = if has_news && failure.past == Past::Failed {
            share.min(OLD_FAILURE_BYTES)
        } else {
            share
        };
        sections.push(
            format!("{}\n{}", failure.heading, Excerpt::of(&failure.output, share))
                .trim_end()
                .into(),
        );
    }
    if !rest.is_empty() {
        let headings =
            list(rest.iter().map(|failure| failure.heading.trim_start_matches("FAIL ")), 12);
        sections.push(format!(
            "[Also failing, shown if picked with `run`: {}]",
            shorten(&headings, 1000)
        ));
    }
    if failures.iter().any(|failure| failure.past == Past::Passed) {
        sections.push(
            "Tests marked as new failures passed before your changes. That is fine only if they expect the bug."
                .into(),
        );
    }
    if let [PackageResult { report, .. }] = results
        && report.end.is_success()
        && report.tests.len() == 1
        && !report.first_output.trim().is_empty()
    {
        sections.push(Excerpt::of(dedent(&report.first_output), room));
    }

    let mut counted: Vec<_> = results.iter().collect();
    counted.sort_by_key(|result| result.report.end.is_success());
    let counts: Vec<String> = counted.into_iter().map(counts).collect();
    sections.extend(
        (!counts.is_empty()).then(|| clip(&counts.join("\n"), 2000, "test fewer packages")),
    );
    if targets > 0 {
        let records = results
            .iter()
            .flat_map(|it| it.targets.iter().filter_map(|test| it.report.tests.get(*test)));
        let passing = records.filter(|record| record.passed()).count();
        sections.push(format!("Of the tests that must pass, {passing} of {targets} were seen to."));
    }
    let is_built = built.stopped.is_none() && built.broken.is_empty();
    let ok = is_built && results.iter().all(|it| it.report.end.is_success());
    let text = if sections.is_empty() {
        "No tests are built for this platform.".into()
    } else {
        sections.join("\n")
    };
    Output { data: Some(json!({ "ok": ok, "new_failures": has_news || !is_built })), ..text.into() }
}

fn counts(PackageResult { package, report, .. }: &PackageResult) -> String {
    let ok = report.end.is_success();
    let records = || report.tests.values();
    let counts = [
        (if ok { 0 } else { report.failed_tests().count() }, "failed"),
        (records().filter(|it| it.passed()).count(), "passed"),
        (records().filter(|it| it.skipped()).count(), "skipped"),
    ];
    let counts = list(
        counts
            .iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, word)| format!("{number} {word}")),
        3,
    );
    // A test passes when `run` matches none of its subtests.
    let counts = if counts.is_empty() || ok && report.loose.contains("no tests to run") {
        "no test ran"
    } else {
        &counts
    };
    let is_cut_short = !ok && (report.crash.is_some() || report.end.is_limit());
    format!(
        "{} {package}: {counts}{}",
        if ok { "ok" } else { "FAIL" },
        if is_cut_short { "; the run was cut short" } else { "" }
    )
}

fn failures(result: &PackageResult, limits: &Limits, name_package: bool) -> Vec<Failure> {
    let report = &result.report;
    if report.end.is_success() {
        return Vec::new();
    }
    let place = if name_package { format!(" in {}", result.package) } else { String::new() };
    let has_failed_child = |name: &str| {
        report
            .failures
            .iter()
            .any(|(other, _)| other.strip_prefix(name).is_some_and(|it| it.starts_with('/')))
    };
    let named = report
        .failures
        .iter()
        .filter(|(name, output)| !output.is_empty() || !has_failed_child(name));
    let mut failures: Vec<Failure> = named
        .map(|(name, output)| {
            let test = name.split('/').next().unwrap_or_default();
            let (past, mark) = match result.at_base.get(test) {
                _ if result.targets.contains(test) => (Past::MustPass, " (must pass)"),
                None => (Past::Unknown, ""),
                Some(None) => (Past::Absent, " (your test)"),
                Some(Some(failed)) if failed.contains(name) => {
                    (Past::Failed, " (already failing at the base)")
                }
                Some(Some(_)) => (Past::Passed, " (new failure)"),
            };
            Failure {
                past,
                heading: format!("FAIL {}{place}{mark}", shorten(name, 150)),
                output: dedent(output),
            }
        })
        .collect();

    let mut ending = report.crash.as_deref().map(condense_crash).unwrap_or_default();
    if !matches!(report.end, End::Exited(1 | 2)) || (failures.is_empty() && ending.is_empty()) {
        ending = format!("The test process {}.\n{ending}", report.end.describe(limits));
    }
    match failures.last_mut() {
        Some(last) => last.output = format!("{}\n{ending}", last.output).trim().into(),
        None => {
            let heading = format!("FAIL outside any test{place}");
            failures.push(Failure {
                past: Past::Unknown,
                heading,
                output: ending + &dedent(&report.loose),
            });
        }
    }
    failures
}

/// Takes off the indentation that Go gives a test's log, colour codes, and the tree's own path.
fn dedent(output: &str) -> String {
    static COLOUR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("\x1b\\[[0-9;]*m").expect("the pattern is fixed"));
    let output = COLOUR.replace_all(output, "");
    let lines = output.trim_end().lines().map(|line| line.strip_prefix("    ").unwrap_or(line));
    lines.collect::<Vec<_>>().join("\n").replace(&format!("{TREE}/"), "")
}

/// A panic's message and the frames that lie in the repository, without addresses.
pub fn condense_crash(dump: &str) -> String {
    let message = dump.lines().take_while(|line| !line.starts_with("goroutine ")).take(12);
    let noise = ["SIGQUIT", "PC=", "[signal ", "runtime stack:"];
    let message = message
        .take_while(|line| !line.starts_with(noise[3]))
        .filter(|line| !line.is_empty() && !noise.iter().any(|it| line.starts_with(it)));
    let mut text: String = message.map(|line| format!("{}\n", shorten(line, 500))).collect();
    let mut frames = Vec::new();
    for (call, place) in dump.lines().zip(dump.lines().skip(1)) {
        let Some(place) = place.strip_prefix(&format!("\t{TREE}/")) else { continue };
        let function =
            call.rsplit_once('(').filter(|_| call.ends_with(')')).map_or(call, |(name, _)| name);
        let function = function
            .split(" in goroutine")
            .next()
            .unwrap_or_default()
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let frame = format!("  at {function} ({})\n", place.split(' ').next().unwrap_or_default());
        if frames.len() < MAX_FRAMES && !call.starts_with("created by") && !frames.contains(&frame)
        {
            frames.push(frame);
        }
    }
    text.extend(frames);
    text
}
