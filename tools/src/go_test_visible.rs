//! `go_test_visible`: run the tests that are in the tree.

use std::collections::BTreeSet;
use std::sync::Arc;

use fixbay_sandboxes::go::{BuildOptions, BuiltTests, Go, TestBinary, TestOptions, TestReport};
use fixbay_sandboxes::{Changes, RepoPath, SandboxError, host};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::go::{Graph, target};
use crate::reply::list;
use crate::test_summary::{PackageResult, summarise};
use crate::{Arguments, Context, Output, Tool, ToolError, arguments, baseline, packages, refuse};

pub const TOOL: Tool = Tool {
    name: "go_test_visible",
    description: "Vet and run the repository's tests and any you add. Each failure is marked as new or as \
                  already failing before your changes. Default: the packages you changed, and those of any tests that must pass.",
    read_only: true,
    needs_toolchain: true,
    is_slow: true,
    schema: arguments::schema::<Test>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Test {
    /// Folders, such as ./parser or ./...
    #[serde(default)]
    packages: Vec<String>,
    /// Only tests that match, as in go test -run. If one test matches, its output is shown even when it passes
    run: Option<String>,
}

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_PARALLEL: usize = 4;

/// An episode's latest test binaries, with the changes and the packages that they are of.
#[derive(Default)]
pub struct Linked(Mutex<Option<Link>>);

type Link = (Changes, Vec<RepoPath>, Arc<BuiltTests>);

impl Linked {
    /// Linking takes longer than most tests, and Go does not cache it.
    fn of(&self, go: Go, packages: &[RepoPath]) -> Result<Arc<BuiltTests>, SandboxError> {
        let mut latest = self.0.lock();
        let built = match latest.take() {
            Some((changes, known, built))
                if changes == *go.tree.changes()
                    && known == packages
                    && built.stopped.is_none()
                    && built.exist() =>
            {
                built
            }
            _ => Arc::new(go.build_tests(packages, BuildOptions::default())?),
        };
        *latest = Some((go.tree.changes().clone(), packages.into(), built.clone()));
        Ok(built)
    }
}

fn targets<'a>(context: &Context<'a>) -> Vec<(RepoPath, &'a str)> {
    context.brief.targets.iter().filter_map(|id| target(id)).collect()
}

fn select(context: &Context, graph: &Graph, named: &[String]) -> Result<Vec<RepoPath>, ToolError> {
    let with_targets = |changed: BTreeSet<_>| {
        changed
            .into_iter()
            .chain(targets(context).into_iter().map(|(package, _)| package))
            .collect()
    };
    packages::select(context.go().1, graph, named, with_targets)
}

pub fn spell_out(context: &Context, arguments: Arguments) -> Result<Arguments, ToolError> {
    let test: Test = arguments::parse(arguments)?;
    let packages = select(context, &Graph::of(context.tree), &test.packages)?;
    Ok(Arguments::from_iter([
        ("packages".into(), json!(packages)),
        ("run".into(), test.run.unwrap_or_default().into()),
    ]))
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let test: Test = arguments::parse(arguments)?;
    let pattern = test.run.filter(|pattern| !pattern.is_empty());
    if pattern.as_ref().is_some_and(|it| it.len() > MAX_PATTERN_BYTES || it.contains('\0')) {
        return refuse(format!("`run` must be text of at most {MAX_PATTERN_BYTES} bytes"));
    }
    let (kit, go) = context.go();
    let graph = Graph::of(context.tree);
    let (targets, packages) = (targets(context), select(context, &graph, &test.packages)?);
    let tested: Vec<_> =
        packages.iter().filter(|package| graph.has_tests(package)).cloned().collect();
    if tested.is_empty() {
        let importers = graph.with_importers(packages.iter().cloned().collect());
        let hint = match list(importers.iter().filter(|package| graph.has_tests(package)), 8) {
            none if none.is_empty() => "Write one in a _test.go file.".into(),
            some => format!("Importers with tests: {some}."),
        };
        return Ok(format!("No tests in {}. {hint}", list(&packages, 5)).into());
    }

    let built = context.workshop().linked.of(go, &tested)?;
    let options = TestOptions {
        keep_first_output: pattern.is_some(),
        run: pattern,
        ..TestOptions::default()
    };
    let mut results = Vec::new();
    for (binary, report) in built.binaries.iter().zip(run_all(go, &built.binaries, &options)?) {
        let own = targets.iter().filter(|(package, _)| *package == binary.package);
        let targets: BTreeSet<&str> = own.map(|(_, test)| *test).collect();
        let at_base = baseline::failures_at_base(kit, go, &binary.package, &report, &targets)?;
        results.push(PackageResult { package: &binary.package, report, at_base, targets });
    }
    Ok(summarise(
        &built,
        &results,
        if options.run.is_some_and(|run| run.contains('/')) { 0 } else { targets.len() },
        &kit.env.limits,
    ))
}

fn run_all(
    go: Go,
    binaries: &[TestBinary],
    options: &TestOptions,
) -> Result<Vec<TestReport>, SandboxError> {
    let queue = Mutex::new(binaries.iter().enumerate());
    let work = || {
        let next = || queue.lock().next();
        std::iter::from_fn(next)
            .map(|(index, binary)| (index, go.run_tests(binary, options)))
            .collect::<Vec<_>>()
    };
    let mut reports = std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..host::cores().min(MAX_PARALLEL).min(binaries.len()))
            .map(|_| scope.spawn(work))
            .collect();
        let mut reports = work();
        reports.extend(helpers.into_iter().flat_map(|helper| {
            helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }));
        reports
    });
    reports.sort_by_key(|(index, _)| *index);
    reports.into_iter().map(|(_, report)| report).collect()
}
