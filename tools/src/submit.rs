//! `submit`: asks the episode to end. The episode calls the grader and words the reply.

use schemars::JsonSchema;

use crate::{Effect, Output, Tool, arguments};

pub const TOOL: Tool = Tool {
    name: "submit",
    description: "Hand in your changes to be graded. This ends the episode: nothing can be changed afterwards.",
    read_only: false,
    needs_toolchain: false,
    is_slow: true,
    schema: arguments::schema::<Submit>,
    run: |_, _| Ok(Output { effect: Effect::Submit, ..Output::default() }),
};

#[derive(JsonSchema)]
struct Submit {}
