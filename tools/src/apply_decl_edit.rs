//! `apply_decl_edit`: replace, add or delete whole declarations by name.

use fixbay_sandboxes::{RepoPath, SandboxError};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::go::{Editor, Resolver};
use crate::reply::missing;
use crate::{
    Arguments, Context, EditError, Edited, Language, Output, Tool, ToolError, arguments, diff,
    encoding, python, refuse,
};

pub const GO: Tool = Tool {
    name: "apply_decl_edit",
    description: "Edit a Go file by sending whole top-level declarations (func, method, type, var, const). \
                  Each replaces the one of its name or is appended; the rest of the file stays. Imports \
                  and formatting are taken care of, doc comments are kept unless you send new ones, and \
                  a missing file is created. Replies with the diff.",
    read_only: false,
    needs_toolchain: true,
    is_slow: false,
    schema: arguments::schema::<Edit>,
    run: |context, arguments| run(context, arguments, Language::Go),
};

pub const PYTHON: Tool = Tool {
    description: "Edit a Python file by sending whole functions, methods, classes, assignments or imports. \
                  Each replaces the one of its name, decorators included, or is added; the rest of the file \
                  stays. Put methods under `class Name:`, whose other members stay too. Indentation is \
                  taken care of, and a missing file is created. Replies with the diff.",
    needs_toolchain: false,
    run: |context, arguments| run(context, arguments, Language::Python),
    ..GO
};

#[derive(Deserialize, JsonSchema)]
struct Edit {
    path: String,
    /// Only the declarations that change, each one complete
    #[serde(default)]
    code: String,
    /// Names to remove, such as F or T.M
    #[serde(default)]
    delete: Vec<String>,
}

fn run(context: &Context, arguments: Arguments, language: Language) -> Result<Output, ToolError> {
    let edit: Edit = arguments::parse(arguments)?;
    let tree = context.tree;
    let path = tree.resolve(&edit.path)?;
    context.check_edit(&path)?;
    if Language::of(&path) != Some(language) {
        return refuse(format!("{path} is not a {} file; use edit_file", language.name()));
    }
    let Ok(source) = tree.get(&path).map(|file| str::from_utf8(file.bytes)).transpose() else {
        return refuse(format!("{path} is not valid UTF-8; use edit_file"));
    };
    if source.is_none() && !edit.delete.is_empty() {
        return refuse(missing(tree, &path));
    }
    encoding::check(&path, source.unwrap_or_default().as_bytes(), &edit.code)?;

    let edited = match language {
        Language::Go => edit_go(context, &path, source, &edit),
        Language::Python => python::edit(source, &edit.code, &edit.delete),
    };
    match edited {
        Ok(edited) => diff::write(tree, path, edited.text.as_bytes(), true, &edited.notes),
        Err(EditError::Sandbox(error)) => Err(error.into()),
        Err(error) => refuse(format!("{path} is unchanged: {error}")),
    }
}

fn edit_go(
    context: &Context,
    path: &RepoPath,
    source: Option<&str>,
    edit: &Edit,
) -> Result<Edited, EditError> {
    let (kit, _) = context.go();
    let toolchain = &kit.env.module_of(path).unwrap_or(&kit.env.modules[0]).toolchain;
    let modules: Vec<_> =
        kit.env.modules.iter().map(|it| (it.folder.clone(), it.path.clone())).collect();
    let index = std::fs::read_to_string(&kit.package_index).map_err(SandboxError::from)?;
    let editor = Editor {
        gofmt: &|source| toolchain.format(&kit.env.sandbox, source, context.cancel),
        resolver: Resolver {
            tree: context.tree,
            path,
            modules: &modules,
            index: &index,
            module_cache: &kit.env.module_cache,
        },
    };
    editor.edit(source, &edit.code, &edit.delete)
}
