//! `go_build`: compile, with errors in tests kept apart from errors in the code.

use fixbay_sandboxes::RepoPath;
use fixbay_sandboxes::go::Compile;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::go::Graph;
use crate::reply::{ROOM, clip, count, list};
use crate::{Arguments, Context, Output, Tool, ToolError, arguments, packages};

pub const TOOL: Tool = Tool {
    name: "go_build",
    description: "Compile packages and their tests without running anything. Default: the packages you \
                  changed and their importers.",
    read_only: true,
    needs_toolchain: true,
    is_slow: true,
    schema: arguments::schema::<Build>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Build {
    /// Folders, such as ./parser or ./...
    #[serde(default)]
    packages: Vec<String>,
}

/// Such a package is for another platform, which is no error when nobody asked for it by name.
const NOT_FOR_HERE: &str = "build constraints exclude all Go files";

fn select(context: &Context, build: &Build) -> Result<Vec<RepoPath>, ToolError> {
    let graph = Graph::of(context.tree);
    packages::select(context.go().1, &graph, &build.packages, |changed| {
        graph.with_importers(changed)
    })
}

pub fn spell_out(context: &Context, arguments: Arguments) -> Result<Arguments, ToolError> {
    let packages = select(context, &arguments::parse(arguments)?)?;
    Ok(Arguments::from_iter([("packages".into(), json!(packages))]))
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let build: Build = arguments::parse(arguments)?;
    let (kit, go) = context.go();
    let packages = select(context, &build)?;
    let compilation = go.compile(&packages, Compile::CodeAndTests)?;
    if let Some(end) = compilation.stopped {
        let text = format!("The build {}. Try fewer packages.", end.describe(&kit.env.limits));
        return Ok(Output {
            data: Some(json!({ "ok": false, "tests_compile": false })),
            ..text.into()
        });
    }

    let [errors, test_errors] = [false, true].map(|in_tests| {
        let problems = compilation.problems.iter().filter(|problem| problem.in_tests == in_tests);
        let problems = problems
            .filter(|problem| packages.len() == 1 || !problem.text.starts_with(NOT_FOR_HERE));
        problems.map(|problem| problem.text.as_str()).collect::<String>()
    });
    let mut text = match compilation.compiled.len() {
        _ if !errors.is_empty() => {
            format!("Build failed:\n{}", clip(errors.trim_end(), ROOM * 2 / 3, "fix these first"))
        }
        1..=5 => format!("Build ok: {}", list(&compilation.compiled, 5)),
        many => format!("Build ok: {}", count(many, "package")),
    };
    if !test_errors.is_empty() {
        text += "\nTest files do not compile. A right fix can cause that in old tests; update them if you want to run them:\n";
        text += &clip(test_errors.trim_end(), ROOM / 4, "fix these first");
    }
    // No test compiles without the code.
    let tests_compile = errors.is_empty() && test_errors.is_empty();
    Ok(Output {
        data: Some(json!({ "ok": errors.is_empty(), "tests_compile": tests_compile })),
        ..text.into()
    })
}
