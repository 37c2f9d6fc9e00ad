//! `py_test_visible`: run the task's targets, or any other tests in the tree.

use std::collections::{BTreeMap, BTreeSet};

use std::sync::LazyLock;

use fixbay_sandboxes::python::{Outcome, PytestOptions, PytestReport, Python, file_of, selects};
use fixbay_sandboxes::{Excerpt, SandboxError};
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::reply::{ROOM, clip, count, list, missing, shorten};
use crate::{Arguments, Context, Output, Tool, ToolError, arguments, refuse};

pub const TOOL: Tool = Tool {
    name: "py_test_visible",
    description: "Run tests with pytest. Default: only the tests that must pass. Other \
                  failures are marked as new or as already failing before your changes. If one test \
                  runs, what it prints is shown even when it passes.",
    read_only: true,
    needs_toolchain: true,
    is_slow: true,
    schema: arguments::schema::<Test>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Test {
    /// pytest ids, files or folders, such as tests/test_x.py::TestX::test_y
    #[serde(default)]
    tests: Vec<String>,
}

const MAX_TESTS: usize = 1000;
const MAX_LISTED: usize = 40;
/// Failures whose output is shown. The others are named.
const MAX_SHOWN: usize = 8;
const ID_BYTES: usize = 300;

pub fn spell_out(context: &Context, arguments: Arguments) -> Result<Arguments, ToolError> {
    let Test { tests } = arguments::parse(arguments)?;
    let tests = if tests == context.brief.targets { Vec::new() } else { tests };
    Ok(Arguments::from_iter([("tests".into(), tests.into())]))
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let test: Test = arguments::parse(arguments)?;
    if test.tests.len() > MAX_TESTS {
        return refuse(format!("`tests` may have {MAX_TESTS} entries; name files or folders"));
    }
    let (tree, python) = (context.tree, context.python());
    let mut tests = Vec::new();
    for id in &test.tests {
        if id.starts_with('-') {
            return refuse("`tests` takes ids, files and folders, and none of pytest's options");
        }
        let path = tree.resolve(file_of(id))?;
        if tree.get(&path).is_none() && !tree.is_folder(&path) {
            return refuse(missing(tree, &path));
        }
        tests.push(format!("{}{}", path.as_str(), &id[file_of(id).len()..]));
    }
    if tests.is_empty() {
        tests = context.brief.targets.clone();
    }
    let report = python.pytest(&tests, &PytestOptions::default())?;

    let targets =
        context.brief.targets.iter().filter(|target| tests.iter().any(|it| selects(it, target)));
    let states: Vec<(&String, &str)> =
        targets.map(|it| (it, report.outcome(it).map_or("not run", Outcome::name))).collect();
    let is_target = |id: &str| context.brief.targets.iter().any(|target| selects(target, id));
    let mut failures: Vec<_> =
        report.tests.iter().filter(|(_, it)| it.outcome.is_failure()).collect();
    let others: Vec<String> =
        failures.iter().map(|(id, _)| id.to_string()).filter(|id| !is_target(id)).collect();
    let marks = marks(python, &others)?;
    // What was broken before is shown only on request, since it is rarely the agent's business.
    let is_old =
        |(id, _): &mut (&String, _)| marks.get(*id) == Some(&ALREADY) && !tests.contains(id);
    let old: Vec<_> =
        failures.extract_if(.., is_old).map(|(id, _)| shorten(id, ID_BYTES)).collect();
    let is_shown =
        |target: &str| failures.iter().take(MAX_SHOWN).any(|(id, _)| selects(target, id));
    let mut text = summary(&report, python, &states, is_shown);
    if !old.is_empty() {
        text += &format!(
            "\nAlready failing before your changes (name one for its output): {}",
            list(old, MAX_SHOWN)
        );
    }
    if tests == context.brief.targets && states.iter().all(|(_, state)| *state == "passed") {
        let folders: BTreeSet<_> = tests
            .iter()
            .map(|id| file_of(id).rsplit_once('/').map_or(".", |(folder, _)| folder))
            .collect();
        text += &format!(
            "\nNo other test was run; for those, set `tests` to [{}].",
            list(folders.iter().map(|it| json!(it)), 3)
        );
    }
    for id in tests
        .iter()
        .filter(|id| !is_target(id) && report.outcome(id).is_none() && report.broken.is_empty())
    {
        text += &format!(
            "\nNo test ran for {}.",
            shorten(if id.is_empty() { "." } else { id }, ID_BYTES)
        );
    }
    let (skipped, broken): (Vec<_>, Vec<_>) =
        report.broken.iter().partition(|(_, output)| output.starts_with("Skipped as a whole"));
    let broken =
        broken.into_iter().map(|(id, output)| (format!("{id} cannot be collected"), output));
    let skipped = skipped.into_iter().map(|(id, output)| (id.clone(), output));
    let failed = failures.iter().map(|(id, result)| {
        let mark = marks.get(*id).map(|mark| format!(" ({mark})")).unwrap_or_default();
        (
            format!("{} {}{mark}", result.outcome.name().to_uppercase(), shorten(id, ID_BYTES)),
            &result.output,
        )
    });
    let alone = report.tests.iter().filter(|(_, it)| {
        report.tests.len() == 1 && !it.outcome.is_failure() && !it.output.is_empty()
    });
    let sections: Vec<_> = broken
        .chain(failed)
        .chain(skipped)
        .chain(alone.map(|(id, it)| (id.clone(), &it.output)))
        .collect();
    let room = (ROOM - 1500).saturating_sub(text.len()) / sections.len().clamp(1, MAX_SHOWN);
    for (index, (title, output)) in sections.iter().take(MAX_SHOWN).enumerate() {
        let is_repeated =
            !output.is_empty() && sections[..index].iter().any(|(_, earlier)| earlier == output);
        let body = match is_repeated {
            true => ", as above".into(),
            false => {
                format!("\n{}", Excerpt::of(without_middle_frames(output), room.clamp(200, 4000)))
            }
        };
        text += format!("\n--- {title}{body}").trim_end();
    }
    if let Some(rest) = sections.get(MAX_SHOWN..).filter(|rest| !rest.is_empty()) {
        text += &format!(
            "\n[Run these to see their output: {}]",
            list(rest.iter().map(|(title, _)| title), 8)
        );
    }
    if !report.is_complete || report.tests.is_empty() && report.broken.is_empty() {
        text += &format!("\n{}", Excerpt::of(report.loose.trim(), 2000));
    }

    let text = text.replace(&format!("{}/", tree.base().location()), "");
    let ok = report.end.is_success()
        && report.is_complete
        && states.iter().all(|(_, state)| *state == "passed");
    let targets: BTreeMap<_, _> = states.into_iter().collect();
    Ok(Output {
        data: Some(json!({ "ok": ok, "targets": targets })),
        ..clip(text.trim_end(), ROOM, "run fewer tests").into()
    })
}

/// A long traceback keeps its first frame, which is the test, and its last ones.
fn without_middle_frames(output: &str) -> String {
    static FRAMES: LazyLock<Regex> = LazyLock::new(|| {
        let frame = r"\S+:\d+: in .*\n(?:    .*\n)*";
        Regex::new(&format!("(?m)^({frame})(?:{frame}){{2,}}((?:{frame}){{3}})"))
            .expect("the pattern is fixed")
    });
    FRAMES.replace_all(output, "$1[frames left out]\n$2").into()
}

/// The counts, then each target that needs work and whose failure is not shown below.
fn summary(
    report: &PytestReport,
    python: Python,
    states: &[(&String, &str)],
    is_shown: impl Fn(&str) -> bool,
) -> String {
    let mut counts: BTreeMap<Outcome, usize> = BTreeMap::new();
    report.tests.values().for_each(|result| *counts.entry(result.outcome).or_default() += 1);
    let mut text = match list(
        counts.iter().rev().map(|(outcome, count)| format!("{count} {}", outcome.name())),
        9,
    ) {
        none if none.is_empty() => "No test ran.".into(),
        counts => counts + ".",
    };
    if !report.is_complete || report.end.is_limit() {
        text += &format!(" pytest {} before its end.", report.end.describe(&python.env.limits));
    }
    let (passing, mut failing): (Vec<_>, Vec<&(&String, &str)>) =
        states.iter().partition(|(_, state)| *state == "passed");
    if !states.is_empty() {
        text += &format!(" Of the tests that must pass, {} of {} do.", passing.len(), states.len());
    }
    let mut listed = 0;
    failing.retain(|(target, _)| !is_shown(target));
    for (target, state) in failing.iter().take(MAX_LISTED) {
        if text.len() < ROOM / 3 {
            text += &format!("\n{state} {}", shorten(target, ID_BYTES));
            listed += 1;
        }
    }
    if listed < failing.len() {
        text += &format!("\n[and {}]", count(failing.len() - listed, "other"));
    }
    text
}

const ALREADY: &str = "already failing before your changes";

/// How each of these failing tests fared at the base, where that can be told.
fn marks(
    python: Python,
    failing: &[String],
) -> Result<BTreeMap<String, &'static str>, SandboxError> {
    if python.tree.changes().is_empty() {
        return Ok(failing.iter().map(|id| (id.clone(), ALREADY)).collect());
    }
    let base = python.tree.pristine();
    let (old, own): (Vec<String>, Vec<String>) = failing
        .iter()
        .take(MAX_LISTED)
        .cloned()
        .partition(|id| base.base().get(file_of(id)).is_some());
    let mut marks: BTreeMap<_, _> = own.into_iter().map(|id| (id, "your test")).collect();
    if !old.is_empty() {
        let then = Python { tree: &base, ..python }.pytest(&old, &PytestOptions::default())?;
        let mark = |id: String| {
            then.outcome(&id).map(|it| (id, if it.is_failure() { ALREADY } else { "new" }))
        };
        marks.extend(old.into_iter().filter_map(mark));
    }
    Ok(marks)
}
