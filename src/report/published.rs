//! The figures that GuildLM published for go-swe-bench v0's evaluation set, as of 2026-09-23.

use super::Run;
use crate::runs::TaskFile;

pub const TASKS: usize = 51;
/// The digest that a run's plan has for a file of exactly those tasks.
const REGISTERED_IDS: &str = "3ae202dd2b198de17815771d041b0fc6";

const FIXERS: [(&str, usize); 8] = [
    ("qwen3-coder:30b, file-level", 11),
    ("qwen3-coder:30b, file-level, lenient", 12),
    ("qwen2.5-coder:7b, file-level", 0),
    ("qwen2.5-coder:7b, file-level, strict", 9),
    ("qwen3-coder:30b, decl-loop", 15),
    ("qwen3-coder:30b, decl-loop with a gate", 17),
    ("qwen2.5-coder:7b, decl-loop with a gate", 10),
    ("both loops, routed", 18),
];
const WRITERS: [(&str, usize); 3] = [
    ("qwen3-coder:30b", 4),
    ("qwen3-coder:30b, with a neighbour and both retries", 7),
    ("the commits' own tests", 35),
];

/// Each arm and how many tasks it solved, if the run is on that set.
pub fn baselines(run: &Run) -> &'static [(&'static str, usize)] {
    // A folder that `grade` wrote has no plan.
    let own = TaskFile::with(run.planned.keys().cloned().collect()).ids;
    match run.files.contains_key(REGISTERED_IDS) || own == REGISTERED_IDS {
        true if run.settings["setting"] == "self-test" => &WRITERS,
        true => &FIXERS,
        false => &[],
    }
}
