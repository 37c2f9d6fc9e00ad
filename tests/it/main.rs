//! fixbay as its users meet it: the real binary, real Go, and real sandboxes.

mod cases;
mod client;
mod crashes;
mod editor;
mod episodes;
mod grading;
mod harness;
mod leaks;
mod limits;
mod machine;
mod mcp;
mod predictions;
mod preparing;
mod task_files;
mod verifying;
