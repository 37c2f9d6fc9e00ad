//! fixbay as its users meet it: the real binary, real Go and pytest, and real sandboxes.

mod cases;
mod client;
mod crashes;
mod editor;
mod environments;
mod episodes;
mod grading;
mod harness;
mod images;
mod leaks;
mod limits;
mod machine;
mod mcp;
mod predictions;
mod preparing;
mod provisions;
mod python_editor;
mod python_grading;
mod task_files;
mod verifying;
mod walk;
