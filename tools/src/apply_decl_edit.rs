//! `apply_decl_edit`: replace, add or delete whole declarations by name.

use fixbay_sandboxes::SandboxError;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::go::{EditError, Editor, Resolver};
use crate::reply::missing;
use crate::{Arguments, Context, Output, Tool, ToolError, arguments, diff, refuse};

pub const TOOL: Tool = Tool {
    name: "apply_decl_edit",
    description: "Edit a Go file by sending whole top-level declarations (func, method, type, var, const). \
                  Each replaces the one of its name or is appended; the rest of the file stays. Imports \
                  and formatting are taken care of, doc comments are kept unless you send new ones, and \
                  a missing file is created. Replies with the diff.",
    read_only: false,
    needs_toolchain: true,
    schema: arguments::schema::<Edit>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Edit {
    /// A .go file
    path: String,
    /// Only the declarations that change, each one complete
    #[serde(default)]
    code: String,
    /// Names to remove, such as F or T.M
    #[serde(default)]
    delete: Vec<String>,
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let edit: Edit = arguments::parse(arguments)?;
    let tree = context.tree;
    let path = tree.resolve(&edit.path)?;
    tree.check_write(&path, 0)?;
    if !path.name().ends_with(".go") {
        return refuse(format!("{path} is not a Go file; use edit_file"));
    }
    let Ok(source) = tree.get(&path).map(|file| str::from_utf8(file.bytes)).transpose() else {
        return refuse(format!("{path} is not valid UTF-8; use edit_file"));
    };
    if source.is_none() && !edit.delete.is_empty() {
        return refuse(missing(tree, &path));
    }

    let (kit, _) = context.go();
    let toolchain = &kit.env.module_of(&path).unwrap_or(&kit.env.modules[0]).toolchain;
    let modules: Vec<_> =
        kit.env.modules.iter().map(|it| (it.folder.clone(), it.path.clone())).collect();
    let index = std::fs::read_to_string(&kit.package_index).map_err(SandboxError::from)?;
    let editor = Editor {
        gofmt: &|source| toolchain.format(&kit.env.sandbox, source, context.cancel),
        resolver: Resolver {
            tree,
            path: &path,
            modules: &modules,
            index: &index,
            module_cache: &kit.env.module_cache,
        },
    };
    match editor.edit(source, &edit.code, &edit.delete) {
        Ok(edited) => diff::write(tree, path, edited.text.as_bytes(), true, &edited.notes),
        Err(EditError::Sandbox(error)) => Err(error.into()),
        Err(error) => refuse(format!("{path} is unchanged: {error}")),
    }
}
