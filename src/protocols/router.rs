//! The strict router: it keeps the preferred fix unless a kept test fails on that and passes on the other.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::attempts::Attempts;
use crate::grading::{self, TestState};
use crate::prepare::Prepared;

pub struct Router {
    pub preferred: Attempts,
    pub alternate: Attempts,
    pub gate: Attempts,
}

#[derive(Serialize)]
pub struct Choice {
    task: String,
    switched: bool,
    /// Each one's stored verdict. No hidden test is run again.
    preferred: bool,
    alternate: bool,
}

impl Router {
    pub fn choose(&self, prepared: &Prepared) -> Result<Choice> {
        let task = prepared.task.id.clone();
        let switched = match self.gate.tree(prepared)? {
            Some(tests) => {
                let is_green = |side: &Attempts| match side.tree(prepared)? {
                    Some(fix) => grading::try_own_tests(prepared, &tests, &fix)
                        .map(|trial| trial.state == TestState::Green),
                    None => Ok(false),
                };
                !is_green(&self.preferred)? && is_green(&self.alternate)?
            }
            None => false,
        };
        let [preferred, alternate] =
            [&self.preferred, &self.alternate].map(|side| side.has_solved(&task));
        Ok(Choice { task, switched, preferred, alternate })
    }
}

impl Choice {
    fn is_solved(&self) -> bool {
        if self.switched { self.alternate } else { self.preferred }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let choice = match (self.switched, self.preferred, self.alternate) {
            (false, ..) => "kept",
            (true, false, true) => "good switch",
            (true, true, false) => "bad switch",
            (true, ..) => "neutral switch",
        };
        write!(
            out,
            "{:9}{choice:15}{}",
            if self.is_solved() { "solved" } else { "unsolved" },
            self.task
        )
    }
}

#[derive(Serialize)]
pub struct Tally {
    tasks: usize,
    preferred: usize,
    alternate: usize,
    routed: usize,
    /// Solved by either.
    oracle: usize,
}

impl Tally {
    pub fn of(choices: &[Choice]) -> Self {
        let count =
            |holds: fn(&Choice) -> bool| choices.iter().filter(|choice| holds(choice)).count();
        Self {
            tasks: choices.len(),
            preferred: count(|it| it.preferred),
            alternate: count(|it| it.alternate),
            routed: count(Choice::is_solved),
            oracle: count(|it| it.preferred || it.alternate),
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { tasks, preferred, alternate, routed, oracle } = self;
        write!(
            out,
            "Of {tasks} tasks: preferred {preferred}, alternate {alternate}, routed {routed}, oracle {oracle}."
        )
    }
}
