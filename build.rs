//! The built-in tasks are embedded by a macro, whose inputs Cargo cannot see.

fn main() {
    println!("cargo::rerun-if-changed=examples/tasks");
}
