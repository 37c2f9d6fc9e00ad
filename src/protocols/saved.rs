//! go-swe-bench's saved answers: its file-level, loop and self-test rows, with their verdicts.

use std::collections::BTreeMap;

use fixbay_sandboxes::RepoPath;
use serde::Deserialize;
use serde_json::Value;

use crate::BadInput;
use crate::grading::TestClass;
use crate::results::Outcome;
use crate::rows::Row;
use crate::settings::Setting;

pub struct Saved {
    pub setting: Setting,
    pub(super) answers: Vec<String>,
    /// What upstream's own editor made of a loop's answers.
    pub(super) final_files: BTreeMap<RepoPath, String>,
    pub(super) repairs: usize,
    /// Upstream's verdict, worded as [`Saved::disagreement`] words fixbay's.
    stored: Option<String>,
}

#[derive(Deserialize)]
struct Fields {
    output: Option<String>,
    #[serde(default)]
    verdict: Value,
    rounds: Option<Vec<Round>>,
    ladder: Option<Vec<bool>>,
    final_files: Option<BTreeMap<RepoPath, String>>,
    kept: Option<bool>,
    test: Option<String>,
}

#[derive(Deserialize)]
struct Round {
    output: Option<String>,
}

fn passes(ladder: &[bool]) -> String {
    ladder.iter().map(|passed| if *passed { "pass" } else { "fail" }).collect::<Vec<_>>().join(", ")
}

fn class(label: &str) -> &str {
    match label {
        "USEFUL" => TestClass::Useful.name(),
        "FALSE-ALARM" => TestClass::FalseAlarm.name(),
        "nocompile" => TestClass::NotCompiling.name(),
        "no-test" => TestClass::Absent.name(),
        other => other,
    }
}

impl Saved {
    /// `bare` is the setting of a row that has only an `output`.
    pub fn parse(row: Row, bare: Setting) -> Result<Self, BadInput> {
        let fields: Fields = row.parse()?;
        let mut saved = Self {
            setting: bare,
            answers: vec![fields.output.unwrap_or_default()],
            final_files: BTreeMap::new(),
            repairs: 0,
            stored: None,
        };
        if let Some(rounds) = fields.rounds {
            saved.setting = Setting::DeclLoop;
            saved.repairs =
                rounds.len().max(fields.ladder.as_ref().map_or(0, Vec::len)).saturating_sub(1);
            saved.answers =
                rounds.into_iter().map(|round| round.output.unwrap_or_default()).collect();
            (saved.final_files, saved.stored) =
                (fields.final_files.unwrap_or_default(), fields.ladder.as_deref().map(passes));
        } else if fields.kept.is_some() {
            (saved.setting, saved.stored) =
                (Setting::SelfTest, fields.verdict.as_str().map(|label| class(label).into()));
            // After a discarded retry, `output` is not what was scored.
            saved.answers =
                fields.test.map_or(saved.answers, |test| vec![format!("```go\n{test}\n```")]);
        } else {
            saved.stored = fields.verdict.as_bool().map(|passed| passes(&[passed]));
        }
        Ok(saved)
    }

    /// Upstream stores a failed request as an answer, and scores it.
    pub(super) fn failed_request(&self) -> Option<&str> {
        self.answers.iter().find_map(|answer| {
            answer.strip_prefix("ERR ").filter(|name| !name.contains(char::is_whitespace))
        })
    }

    /// The stored verdict and this one, if they differ.
    pub fn disagreement(&self, outcome: &Outcome) -> Option<[String; 2]> {
        let own = match (outcome.reward, outcome.test) {
            (None, _) => outcome.status.name().into(),
            (_, Some(class)) => class.name().into(),
            (Some(reward), _) if outcome.ladder.is_empty() => passes(&[reward == 1]),
            _ => passes(&outcome.ladder),
        };
        self.stored.clone().filter(|stored| *stored != own).map(|stored| [stored, own])
    }
}
