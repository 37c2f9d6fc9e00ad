//! Clocks, and the tables that they fill.

use std::process::{Command, Output};
use std::time::Instant;

/// Milliseconds.
pub fn timed<T>(action: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let _kept = action();
    started.elapsed().as_secs_f64() * 1000.0
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

#[track_caller]
pub fn succeed(command: &mut Command) -> Output {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}: {done:?}");
    done
}

pub fn is_installed(program: &str) -> bool {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).exists())
}

pub fn heading(title: &str, columns: &[&str]) {
    println!(
        "\n## {title}\n\n| {} |\n|---|{}",
        columns.join(" | "),
        "---:|".repeat(columns.len() - 1)
    );
}

pub fn row(name: &str, values: &[f64]) {
    let cells = values.iter().map(|value| match *value {
        value if value.is_nan() => " |".into(),
        value => format!(
            " {value:.*} |",
            if value >= 100.0 {
                0
            } else if value >= 10.0 {
                1
            } else {
                2
            }
        ),
    });
    println!("| {name} |{}", cells.collect::<String>());
}

/// Each is whether its task is held out, fixbay's time and the alternative's.
pub fn totals(label: &str, all: &[(bool, f64, f64)]) {
    for (name, held_out) in [("tuned on", false), ("held out", true)] {
        let part: Vec<_> = all.iter().filter(|it| it.0 == held_out).collect();
        let (own, other) = part.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.1, sum.1 + it.2));
        if !part.is_empty() {
            let ratio = median(part.iter().map(|it| it.2 / it.1));
            row(
                &format!("**{label}, {name}: {} tasks, median ratio {ratio:.1}**", part.len()),
                &[own, other, other / own],
            );
        }
    }
}

/// The processor time of all the children that have been waited for, in milliseconds.
pub fn children_time() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat.rsplit(')').next().unwrap().split_whitespace().skip(13).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}
