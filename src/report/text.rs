//! A report for the terminal.

use std::fmt::{self, Display, Formatter};

use fixbay_tools::reply::{count, list};

use super::statistics::Estimate;
use super::summary::Flagged;
use super::{Comparison, Report, Summary};

const MAX_FLIPS: usize = 20;
const MAX_FLAGS: usize = 20;

fn row(out: &mut Formatter, label: &str, estimate: &Estimate) -> fmt::Result {
    let [value, low, high] = [estimate.value, estimate.low, estimate.high].map(|it| it * 100.0);
    writeln!(
        out,
        "  {label:28}{value:6.1}%  [{low:5.1}, {high:5.1}]  {}",
        count(estimate.tasks, "task")
    )
}

impl Display for Report {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        self.runs.iter().try_for_each(|run| writeln!(out, "{run}"))?;
        self.comparisons.iter().try_for_each(|comparison| writeln!(out, "{comparison}"))?;
        write!(out, "Intervals are 95%, with a repository's tasks counted as related.")
    }
}

impl Display for Summary {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "== {}\n{}", self.name, self.score)?;
        self.caveats.iter().try_for_each(|caveat| writeln!(out, "{caveat}"))?;
        self.pass_at
            .iter()
            .try_for_each(|(k, estimate)| row(out, &format!("pass@{k}"), estimate))?;
        let others = [
            ("pass@1 by upstream's rule", self.upstream),
            ("pass@1 by the targets alone", self.targets),
            ("bugs fixed", self.bugs_fixed),
            ("edited a right file", self.right_file),
        ];
        others.iter().try_for_each(|(label, estimate)| {
            estimate.iter().try_for_each(|it| row(out, label, it))
        })?;
        if !self.published.is_empty() {
            writeln!(
                out,
                "Published by GuildLM, out of {}, under upstream's rule:",
                super::published::TASKS
            )?;
        }
        self.published.iter().try_for_each(|(arm, solved)| writeln!(out, "{solved:7}  {arm}"))?;
        for split in &self.splits {
            writeln!(out, "By {}:", split.by)?;
            split.groups.iter().try_for_each(|(name, estimate)| row(out, name, estimate))?;
        }
        if !self.failures.is_empty() {
            writeln!(out, "Why episodes failed:")?;
            self.failures
                .iter()
                .try_for_each(|(why, number)| writeln!(out, "{number:7}  {why}"))?;
        }
        if !self.flags.is_empty() {
            writeln!(out, "Flags on solved episodes:")?;
        }
        for Flagged { task, sample, flag } in self.flags.iter().take(MAX_FLAGS) {
            writeln!(out, "  {task}, sample {}: {flag}", sample.unwrap_or(0))?;
        }
        if self.flags.len() > MAX_FLAGS {
            writeln!(
                out,
                "  and {} more, which --json and --html give",
                self.flags.len() - MAX_FLAGS
            )?;
        }
        if !self.spent.is_empty() {
            writeln!(out, "{:18}{:>12}{:>12}", "Spent:", "total", "median")?;
        }
        self.spent.iter().try_for_each(|spent| {
            let digits = match spent.what {
                "dollars" => 3,
                "seconds" => 1,
                _ => 0,
            };
            writeln!(
                out,
                "  {:16}{:12.digits$}{:12.digits$}",
                spent.what, spent.total, spent.median
            )
        })
    }
}

impl Display for Comparison {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "== {} against {}", self.second, self.first)?;
        let Some((difference, p)) = self.difference.zip(self.p) else {
            return writeln!(out, "They have no judged task in common.");
        };
        row(out, "difference in pass@1", &difference)?;
        writeln!(out, "  sign test: p = {p:.3}")?;
        for (title, is_gain) in [("Better", true), ("Worse", false)] {
            let tasks: Vec<_> = self
                .flipped
                .iter()
                .filter(|flip| (flip.second > flip.first) == is_gain)
                .map(|flip| &flip.task)
                .collect();
            if !tasks.is_empty() {
                writeln!(
                    out,
                    "{title} on {}: {}",
                    count(tasks.len(), "task"),
                    list(tasks, MAX_FLIPS)
                )?;
            }
        }
        Ok(())
    }
}
