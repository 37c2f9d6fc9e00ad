//! Two runs, task by task, on the tasks that both have judged.

use serde::Serialize;

use super::Run;
use super::statistics::{Estimate, difference};
use super::summary::{mean, repository, reward};

#[derive(Serialize)]
pub struct Comparison {
    pub first: String,
    pub second: String,
    /// The second's pass@1 less the first's; `None` if they share no task.
    pub difference: Option<Estimate>,
    /// Of a sign test over the repositories.
    pub p: Option<f64>,
    /// The tasks whose scores differ, the largest gain first.
    pub flipped: Vec<Flip>,
}

#[derive(Serialize)]
pub struct Flip {
    pub task: String,
    pub first: f64,
    pub second: f64,
}

impl Comparison {
    pub fn of(first: &Run, second: &Run) -> Self {
        let (before, after) = (first.judged(), second.judged());
        let (mut differences, mut flipped) = (Vec::new(), Vec::new());
        for (task, episodes) in &before {
            let Some((first, second)) =
                mean(episodes, reward).zip(after.get(task).and_then(|it| mean(it, reward)))
            else {
                continue;
            };
            differences.push((repository(episodes[0]), second - first));
            flipped.extend((first != second).then(|| Flip {
                task: task.to_string(),
                first,
                second,
            }));
        }
        flipped.sort_by(|a, b| (b.second - b.first).total_cmp(&(a.second - a.first)));
        let (difference, p) = difference(&differences).unzip();
        Self { first: first.name.clone(), second: second.name.clone(), difference, p, flipped }
    }
}
