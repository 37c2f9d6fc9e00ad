//! Estimates and their 95% intervals.
//!
//! Tasks from one repository resemble each other, and CodeWalk's even share bugs. So a repository,
//! not a task, is taken as the independent draw.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};

const NORMAL: f64 = 1.959_964;

/// A value for each task, with the task's repository.
pub type Values<'a> = [(&'a str, f64)];

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    pub tasks: usize,
    pub repositories: usize,
}

/// The chance that `k` of a task's episodes, drawn without replacement, hold a solved one.
pub fn pass_at(k: usize, episodes: usize, solved: usize) -> f64 {
    1.0 - (0..k)
        .map(|drawn| (episodes - solved).saturating_sub(drawn) as f64 / (episodes - drawn) as f64)
        .product::<f64>()
}

/// Each repository's sum and count. The tasks of a lone repository are taken one by one, which
/// speaks of that repository only.
fn clusters(values: &Values) -> (Vec<(f64, f64)>, usize) {
    let mut sums: BTreeMap<&str, (f64, f64)> = BTreeMap::new();
    for (repository, value) in values {
        let (sum, count) = sums.entry(repository).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
    let repositories = sums.len();
    let draws = if repositories > 1 {
        sums.into_values().collect()
    } else {
        values.iter().map(|(_, value)| (*value, 1.0)).collect()
    };
    (draws, repositories)
}

/// The mean, and its cluster-robust variance.
fn moments(clusters: &[(f64, f64)]) -> (f64, f64) {
    let (tasks, draws): (f64, _) =
        (clusters.iter().map(|(_, count)| count).sum(), clusters.len() as f64);
    let mean = clusters.iter().map(|(sum, _)| sum).sum::<f64>() / tasks;
    let squares: f64 = clusters.iter().map(|(sum, count)| (sum - mean * count).powi(2)).sum();
    (mean, squares * draws / (draws - 1.0).max(1.0) / tasks.powi(2))
}

/// Wilson's interval, on as many independent tasks as would give the variance that was seen: at
/// most all of them, and at least one for each repository.
pub fn share(values: &Values) -> Option<Estimate> {
    let (draws, repositories) = Some(clusters(values)).filter(|_| !values.is_empty())?;
    let (value, variance) = moments(&draws);
    let effective =
        if value <= 0.0 || value >= 1.0 { 0.0 } else { value * (1.0 - value) / variance };
    let size = effective.clamp(draws.len() as f64, values.len() as f64);
    let weight = NORMAL.powi(2) / size;
    let half = NORMAL * (value * (1.0 - value) / size + weight / size / 4.0).sqrt();
    let [low, high] =
        [-half, half].map(|side| ((value + weight / 2.0 + side) / (1.0 + weight)).clamp(0.0, 1.0));
    Some(Estimate {
        value,
        low: low.min(value),
        high: high.max(value),
        tasks: values.len(),
        repositories,
    })
}

/// The mean of paired differences with Student's interval, and the two-sided p of a sign test.
pub fn difference(values: &Values) -> Option<(Estimate, f64)> {
    let (draws, repositories) = Some(clusters(values)).filter(|_| !values.is_empty())?;
    let (value, variance) = moments(&draws);
    let count = draws.len() as f64;
    let student = StudentsT::new(0.0, 1.0, count - 1.0)
        .map_or(2.0, |t| t.inverse_cdf(0.975) * variance.sqrt());
    // Draws that all agree show no spread. Others could still be as common as the rule of three allows.
    let half = if variance < 1e-12 { 3.0 / count } else { student };
    let [better, worse] =
        [1.0, -1.0].map(|sign| draws.iter().filter(|(sum, _)| sum * sign > 1e-9).count() as u64);
    let p = Binomial::new(0.5, better + worse)
        .map_or(1.0, |coin| (2.0 * coin.cdf(better.min(worse))).min(1.0));
    Some((
        Estimate {
            value,
            low: (value - half).max(-1.0),
            high: (value + half).min(1.0),
            tasks: values.len(),
            repositories,
        },
        p,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounded(estimate: Estimate) -> [f64; 3] {
        [estimate.value, estimate.low, estimate.high].map(|it| (it * 1000.0).round() / 1000.0)
    }

    #[test]
    fn copies_of_a_task_do_not_narrow_its_interval() {
        let names: Vec<String> = (0..20).map(|number| number.to_string()).collect();
        let once: Vec<_> = names
            .iter()
            .enumerate()
            .map(|(index, name)| (name.as_str(), f64::from(index < 5)))
            .collect();
        // Wilson's interval for 5 of 20.
        assert_eq!(rounded(share(&once).unwrap()), [0.25, 0.112, 0.469]);
        assert_eq!(rounded(share(&once.repeat(10)).unwrap()), [0.25, 0.112, 0.469]);
        assert_eq!(rounded(share(&once[5..]).unwrap()), [0.0, 0.0, 0.204]);
    }

    #[test]
    fn pass_at_k_counts_the_draws_that_hold_a_success() {
        // Of the ten pairs among five episodes, three have neither of the two that were solved.
        assert!((pass_at(2, 5, 2) - 0.7).abs() < 1e-12);
        assert_eq!([pass_at(1, 4, 1), pass_at(4, 4, 1), pass_at(4, 4, 0)], [0.25, 1.0, 0.0]);
    }

    #[test]
    fn a_paired_difference_has_students_interval_and_a_sign_test() {
        let values = [
            ("a", 1.0),
            ("b", 1.0),
            ("c", 1.0),
            ("d", 1.0),
            ("e", 1.0),
            ("f", -1.0),
            ("g", 0.0),
            ("h", 0.0),
        ];
        let (estimate, p) = difference(&values).unwrap();
        assert_eq!(rounded(estimate), [0.5, -0.132, 1.0]);
        assert!((p - 14.0 / 64.0).abs() < 1e-9);
    }
}
