//! The headline: how many tasks were solved.

use std::collections::BTreeMap;

use fixbay_tools::reply::list;
use serde::Serialize;

use super::Outcome;
use crate::grading::{Status, TestClass};

/// The score of some outcomes. A task's score is the mean of its judged attempts.
#[derive(Serialize)]
pub struct Score {
    pub tasks: usize,
    pub valid_tasks: usize,
    /// These count as unsolved.
    pub tasks_without_attempt: usize,
    pub solved: f64,
    /// The same by CodeWalk's headline, if any task is in its style.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub solved_by_targets: Option<f64>,
    /// How many attempts that scored 1 have flags.
    pub flagged: usize,
    pub attempts: BTreeMap<Status, usize>,
    /// What `solved` was after each round.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ladder: Vec<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tests: BTreeMap<TestClass, usize>,
}

impl Score {
    pub fn of(tasks: usize, outcomes: &[Outcome]) -> Self {
        let mut rewards: BTreeMap<&str, Vec<u8>> = BTreeMap::new();
        let mut attempts = BTreeMap::new();
        for outcome in outcomes {
            rewards.entry(&outcome.attempt.task).or_default().extend(outcome.reward);
            *attempts.entry(outcome.status).or_default() += 1;
        }
        let judged = rewards.values().filter(|rewards| !rewards.is_empty());
        let means = judged.clone().map(|rewards| {
            rewards.iter().copied().map(f64::from).sum::<f64>() / rewards.len() as f64
        });
        let tasks_without_attempt = tasks - rewards.len();
        let (valid_tasks, solved) =
            (judged.count() + tasks_without_attempt, means.fold(0.0, |sum, mean| sum + mean));
        let after = |round: usize| {
            // An episode that ended early stays as it ended.
            let solved = outcomes
                .iter()
                .filter(|it| it.ladder.get(round).or(it.ladder.last()) == Some(&true));
            solved.fold(0.0, |sum, it| sum + 1.0 / rewards[&*it.attempt.task].len().max(1) as f64)
        };
        let ladder =
            (0..outcomes.iter().map(|it| it.ladder.len()).max().unwrap_or(0)).map(after).collect();
        let mut tests = BTreeMap::new();
        outcomes
            .iter()
            .filter_map(|it| it.test)
            .for_each(|class| *tests.entry(class).or_default() += 1);
        let weight = |outcome: &Outcome| 1.0 / rewards[&*outcome.attempt.task].len() as f64;
        let by_targets =
            outcomes.iter().filter(|it| it.targets_pass.unwrap_or(it.reward == Some(1)));
        let has_headline = outcomes.iter().any(|it| it.targets_pass.is_some());
        Self {
            tasks,
            valid_tasks,
            tasks_without_attempt,
            solved,
            solved_by_targets: has_headline
                .then(|| by_targets.fold(0.0, |sum, it| sum + weight(it))),
            flagged: outcomes
                .iter()
                .filter(|it| it.reward == Some(1) && !it.flags.is_empty())
                .count(),
            attempts,
            ladder,
            tests,
        }
    }

    pub fn all_judged(&self) -> bool {
        self.attempts.keys().all(|status| status.reward().is_some())
    }
}

impl std::fmt::Display for Score {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let share = |solved: f64, of: usize| {
            let percent = 100.0 * solved / of.max(1) as f64;
            format!("{} of {of} ({percent:.1}%)", (solved * 100.0).round() / 100.0)
        };
        write!(
            out,
            "Solved: {} tasks; {} valid tasks.",
            share(self.solved, self.tasks),
            share(self.solved, self.valid_tasks)
        )?;
        if let Some(solved) = self.solved_by_targets {
            write!(
                out,
                "\nBy the targets alone, as CodeWalk counts: {} tasks.",
                share(solved, self.tasks)
            )?;
        }
        if !self.attempts.is_empty() {
            let counts =
                self.attempts.iter().map(|(status, count)| format!("{count} {}", status.name()));
            write!(out, "\nAttempts: {}.", counts.collect::<Vec<_>>().join(", "))?;
        }
        if self.flagged > 0 {
            write!(out, "\nSolved with flags, and worth reading: {}.", self.flagged)?;
        }
        if !self.ladder.is_empty() {
            write!(
                out,
                "\nSolved after each round: {}.",
                list(self.ladder.iter().map(|solved| (solved * 100.0).round() / 100.0), usize::MAX)
            )?;
        }
        if !self.tests.is_empty() {
            let kept: usize = self
                .tests
                .iter()
                .filter(|(class, _)| class.is_kept())
                .map(|(_, count)| count)
                .sum();
            let counts =
                self.tests.iter().map(|(class, count)| format!("{count} {}", class.name()));
            write!(out, "\nTests: {}; {kept} kept.", list(counts, usize::MAX))?;
        }
        match self.tasks_without_attempt {
            0 => Ok(()),
            missing => write!(out, "\nTasks with no result, counted as unsolved: {missing}."),
        }
    }
}
