//! What there is to say about one run.

use std::collections::BTreeMap;

use fixbay_tools::reply::count;
use serde::Serialize;
use serde_json::Value;

use super::Run;
use super::statistics::{Estimate, pass_at, share};
use crate::grading::{Failure, Flag, Status};
use crate::results::{Ending, Outcome, Score};
use crate::runs::RunFolder;

#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    pub settings: Value,
    /// What a reader must know to trust the figures.
    pub caveats: Vec<String>,
    pub planned_episodes: usize,
    pub unfinished_episodes: usize,
    pub score: Score,
    pub pass_at: BTreeMap<usize, Estimate>,
    /// pass@1 by the benchmark's own rule.
    pub upstream: Option<Estimate>,
    /// pass@1 by CodeWalk's headline, on the tasks in its style.
    pub targets: Option<Estimate>,
    /// The flags of the episodes that scored 1.
    pub flags: Vec<Flagged>,
    pub bugs_fixed: Option<Estimate>,
    /// How often a file that the gold edits was edited.
    pub right_file: Option<Estimate>,
    pub splits: Vec<Split>,
    /// Why episodes scored 0, the commonest first.
    pub failures: Vec<(&'static str, usize)>,
    /// Totals and medians over the judged episodes.
    pub spent: Vec<Spent>,
    /// Upstream's arms and how many tasks each solved, for a run on its registered set.
    pub published: &'static [(&'static str, usize)],
}

#[derive(Serialize)]
pub struct Flagged {
    pub task: String,
    pub sample: Option<usize>,
    #[serde(flatten)]
    pub flag: Flag,
}

#[derive(Serialize)]
pub struct Split {
    pub by: &'static str,
    pub groups: Vec<(String, Estimate)>,
}

#[derive(Serialize)]
pub struct Spent {
    pub what: &'static str,
    pub total: f64,
    pub median: f64,
}

type Tasks<'a> = [Vec<&'a Outcome>];
type Measure = fn(&Outcome) -> Option<f64>;

pub fn repository(outcome: &Outcome) -> &str {
    outcome.facts.repo.as_deref().unwrap_or(&outcome.attempt.task)
}

pub fn reward(outcome: &Outcome) -> Option<f64> {
    outcome.reward.map(f64::from)
}

pub fn mean(episodes: &[&Outcome], measure: Measure) -> Option<f64> {
    let values: Vec<f64> = episodes.iter().filter_map(|outcome| measure(outcome)).collect();
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

/// Every task weighs the same, however many episodes it has.
fn estimate(tasks: &Tasks, measure: Measure) -> Option<Estimate> {
    share(
        &tasks
            .iter()
            .filter_map(|episodes| Some((repository(episodes[0]), mean(episodes, measure)?)))
            .collect::<Vec<_>>(),
    )
}

impl Summary {
    pub fn of(run: &Run) -> Self {
        let outcomes: Vec<Outcome> =
            run.outcomes.values().map(|(_, outcome)| outcome.clone()).collect();
        let tasks: Vec<Vec<&Outcome>> = run.judged().into_values().collect();
        let planned_episodes = run.planned.values().sum();
        let most = tasks.iter().map(Vec::len).max().unwrap_or(0);
        let pass_at_k = |k: usize| {
            let chance = |episodes: &Vec<&Outcome>| {
                pass_at(
                    k,
                    episodes.len(),
                    episodes.iter().filter(|it| it.reward == Some(1)).count(),
                )
            };
            let enough = tasks.iter().filter(|episodes| episodes.len() >= k);
            Some((
                k,
                share(
                    &enough
                        .map(|episodes| (repository(episodes[0]), chance(episodes)))
                        .collect::<Vec<_>>(),
                )?,
            ))
        };
        let mut failures: BTreeMap<&str, usize> = BTreeMap::new();
        outcomes
            .iter()
            .filter_map(why_it_failed)
            .for_each(|why| *failures.entry(why).or_default() += 1);
        let mut failures: Vec<_> = failures.into_iter().collect();
        failures.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        Self {
            name: run.name.clone(),
            settings: run.settings.clone(),
            caveats: caveats(run, &outcomes),
            planned_episodes,
            unfinished_episodes: planned_episodes - outcomes.len(),
            score: Score::of(run.tasks(), &outcomes),
            pass_at: (1..=most)
                .filter(|k| k.is_power_of_two() || [5, 10, most].contains(k))
                .filter_map(pass_at_k)
                .collect(),
            upstream: estimate(&tasks, |it| it.upstream_pass.map(f64::from)),
            targets: estimate(&tasks, |it| it.targets_pass.map(f64::from)),
            flags: flags(&outcomes),
            bugs_fixed: estimate(&tasks, |it| {
                Some(f64::from(it.bugs_fixed.min(it.bugs)) / f64::from(it.bugs.max(1)))
            })
            .filter(|_| outcomes.iter().any(|it| it.bugs > 1)),
            right_file: estimate(&tasks, |it| it.right_file.map(f64::from)),
            splits: splits(&tasks),
            failures,
            spent: spent(&tasks),
            published: super::published::baselines(run),
        }
    }
}

fn flags(outcomes: &[Outcome]) -> Vec<Flagged> {
    let mut all = Vec::new();
    for Outcome { attempt, flags, .. } in outcomes.iter().filter(|it| it.reward == Some(1)) {
        let flagged = |flag: &Flag| Flagged {
            task: attempt.task.clone(),
            sample: attempt.sample,
            flag: flag.clone(),
        };
        all.extend(flags.iter().map(flagged));
    }
    all
}

fn caveats(run: &Run, outcomes: &[Outcome]) -> Vec<String> {
    let (episodes, in_files) =
        (run.planned.values().sum::<usize>(), run.files.values().sum::<usize>());
    let unsealed = outcomes.iter().filter(|it| !it.attempt.sealed).count();
    let restarts = run
        .folders
        .iter()
        .filter(|_| run.chosen.is_none())
        .map(|folder| RunFolder(folder.clone()).restarts())
        .sum();
    let caveats = [
        (
            episodes > outcomes.len(),
            format!(
                "Unfinished: {} of {}. The same run command goes on with them.",
                episodes - outcomes.len(),
                count(episodes, "episode")
            ),
        ),
        (
            run.files.is_empty() && run.chosen.is_none(),
            "This is no run's folder, so only tasks with a result are counted.".into(),
        ),
        (
            in_files > run.planned.len(),
            format!(
                "It covers {} of the file's {in_files} tasks: a filter left the rest out, or a part is missing.",
                run.planned.len()
            ),
        ),
        (
            restarts > 0,
            format!(
                "It took {} after an error or an interruption.",
                count(restarts, "fresh start")
            ),
        ),
        (
            run.assisted > 0,
            format!(
                "Left out, since an operator's command was used: {}.",
                count(run.assisted, "episode")
            ),
        ),
        (
            unsealed > 0,
            format!("In {} the agent could have reached the answers.", count(unsealed, "episode")),
        ),
    ];
    caveats.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat)).collect()
}

fn splits(tasks: &Tasks) -> Vec<Split> {
    let mut sizes: Vec<usize> =
        tasks.iter().filter_map(|episodes| episodes[0].facts.gold_lines).collect();
    sizes.sort_unstable();
    let by_size = |outcome: &Outcome| {
        let (lines, [small, medium]) = (
            outcome.facts.gold_lines?,
            [1, 2].map(|third| sizes[(sizes.len() * third).div_ceil(3) - 1]),
        );
        Some(match lines {
            _ if lines <= small => (0, format!("up to {small} lines")),
            _ if lines <= medium => (1, format!("{} to {medium} lines", small + 1)),
            _ => (2, format!("over {medium} lines")),
        })
    };
    let by_cutoff =
        |outcome: &Outcome| match outcome.facts.base_date? <= outcome.attempt.model.cutoff? {
            true => Some((0, "before the cutoff".into())),
            false => Some((1, "after the cutoff".into())),
        };
    let split = |by: &'static str, group: &dyn Fn(&Outcome) -> Option<(u32, String)>| {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for episodes in tasks {
            group(episodes[0])
                .into_iter()
                .for_each(|group| groups.entry(group).or_default().push(episodes.clone()));
        }
        let groups: Vec<_> = groups
            .into_iter()
            .filter_map(|((_, name), tasks)| Some((name, estimate(&tasks, reward)?)))
            .collect();
        // That every fix predates the cutoff is worth knowing too.
        (groups.len() > 1 || by == "date" && groups.len() == 1).then_some(Split { by, groups })
    };
    let all = [
        split("level", &|outcome| Some((outcome.bugs, format!("level {}", outcome.bugs)))),
        split("status at the base", &|outcome| Some((0, outcome.facts.parent_status.clone()?))),
        split("size of the real fix", &by_size),
        split("date", &by_cutoff),
    ];
    all.into_iter().flatten().collect()
}

/// The first reason that applies, from the most specific.
pub fn why_it_failed(outcome: &Outcome) -> Option<&'static str> {
    Some(match (outcome.status, outcome.failure, outcome.effort.ended) {
        (Status::Tampered, ..) => "tampered with the tests",
        (Status::Solved | Status::InvalidTask | Status::Error, ..) => return None,
        _ if let Some(class) = outcome.test => class.name(),
        (_, Some(Failure::DoesNotApply), _) => "the patch does not apply",
        (_, _, Ending::OutOfCalls | Ending::OutOfTurns) => "ran out of turns or calls",
        (_, _, Ending::OutOfTime | Ending::Expired) => "ran out of time",
        (_, _, Ending::OutOfTokens | Ending::OutOfDollars) => "ran out of tokens or money",
        (_, _, Ending::OutOfContext) => "overfilled its context",
        (_, Some(Failure::NoChange), _) => "changed no source",
        (_, Some(Failure::DoesNotBuild), _) => "the code does not build or import",
        _ if outcome.bugs_fixed == outcome.bugs => "fixed the bug and broke something else",
        _ if outcome.bugs_fixed > 0 => "fixed some of the bugs",
        _ if outcome.right_file == Some(false) => "edited the wrong files",
        _ => "the right file, but a wrong fix",
    })
}

fn spent(tasks: &Tasks) -> Vec<Spent> {
    let measures: [(_, Measure); 6] = [
        ("seconds", |it| Some(it.effort.seconds)),
        ("calls", |it| Some(it.effort.calls.into())),
        ("turns", |it| Some(it.effort.usage?.turns.into())),
        ("tokens in", |it| Some(it.effort.usage?.tokens_in as f64)),
        ("tokens out", |it| Some(it.effort.usage?.tokens_out as f64)),
        ("dollars", |it| it.effort.usage?.cost),
    ];
    let spent = |(what, measure): (&'static str, Measure)| {
        let mut values: Vec<f64> =
            tasks.iter().flatten().filter_map(|outcome| measure(outcome)).collect();
        values.sort_by(f64::total_cmp);
        let median = (values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0;
        Some(Spent { what, total: values.iter().sum(), median })
    };
    measures.into_iter().filter_map(spent).collect()
}
