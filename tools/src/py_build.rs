//! `py_build`: compile files with the task's own Python, and import their modules.

use fixbay_sandboxes::RepoPath;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use crate::python::{import_roots, module_name};
use crate::reply::{ROOM, clip, count, list, missing};
use crate::{Arguments, Context, Output, Tool, ToolError, arguments, refuse};

pub const TOOL: Tool = Tool {
    name: "py_build",
    description: "Compile Python files and import their modules, without running tests. Default: the \
                  files you changed.",
    read_only: true,
    needs_toolchain: true,
    is_slow: true,
    schema: arguments::schema::<Build>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Build {
    /// Files or folders
    #[serde(default)]
    paths: Vec<String>,
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let build: Build = arguments::parse(arguments)?;
    let tree = context.tree;
    let mut files: Vec<RepoPath> = Vec::new();
    for path in &build.paths {
        let path = tree.resolve(path)?;
        if tree.get(&path).is_none() && !tree.is_folder(&path) {
            return refuse(missing(tree, &path));
        }
        files.extend(tree.files_under(&path).map(|(file, _)| file).chain([path.clone()]));
    }
    if build.paths.is_empty() {
        files.extend(tree.changes().keys().cloned());
    }
    files.retain(|path| {
        path.name().ends_with(".py") && tree.get(path).is_some_and(|it| it.kind.is_regular())
    });
    files.sort();
    files.dedup();
    if files.is_empty() {
        return refuse(match build.paths.is_empty() {
            true => "no Python file is changed yet; name some in `paths`",
            false => "`paths` holds no Python file",
        });
    }

    let roots = import_roots(tree);
    let checked: Vec<_> =
        files.iter().map(|path| (path.to_string(), module_name(tree, &roots, path))).collect();
    let mut problems = context.python().check(&checked)?;
    problems.dedup_by(|one, other| one.text == other.text);
    let details =
        problems.iter().map(|problem| problem.text.as_str()).collect::<Vec<_>>().join("\n");
    let text = match (problems.first(), files.len()) {
        (Some(first), _) if first.on_import => {
            format!("The files compile, but importing fails:\n{details}")
        }
        (Some(_), _) => format!("Build failed:\n{details}"),
        (None, 1..=5) => format!("Build ok: {}", list(&files, 5)),
        (None, many) => format!("Build ok: {}", count(many, "file")),
    };
    Ok(Output {
        data: Some(json!({ "ok": problems.is_empty() })),
        ..clip(&text, ROOM, "fix these first").into()
    })
}
