//! `show_task`: the statement, the budget and the changes so far.

use schemars::JsonSchema;

use crate::reply::{ROOM, clip};
use crate::{Arguments, Context, Output, Tool, ToolError, arguments, diff};

pub const TOOL: Tool = Tool {
    name: "show_task",
    description: "Show the bug to fix, the budget left and your diff so far.",
    read_only: true,
    needs_toolchain: false,
    is_slow: false,
    schema: arguments::schema::<Show>,
    run,
};

#[derive(JsonSchema)]
struct Show {}

fn run(context: &Context, _: Arguments) -> Result<Output, ToolError> {
    let tree = context.tree;
    let changes = match tree.changes().is_empty() {
        true => "No changes yet.".into(),
        false => diff::between(&tree.pristine(), tree),
    };
    let text = format!("{}\n\n{}\n{}", context.brief.statement, context.budget, changes.trim_end());
    Ok(clip(&text, ROOM, "read_file shows the files").into())
}
