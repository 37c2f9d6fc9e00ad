use super::*;

const QUICKLY: Outcome = Outcome::Failed { seconds: 0.0 };
const SLOWLY: Outcome = Outcome::Failed { seconds: 2.0 };
const KILLED: End = End::Signalled(9);
const PASSED: Option<Outcome> = Some(Outcome::Passed);

/// A target `New` and an old test `Old`, each with two parts.
fn group() -> Group {
    let test =
        |is_target| ExpectedTest { is_target, fewest_parts_passed: 2, most_parts_skipped: 0 };
    Group {
        process: "the process".into(),
        prefix: "p.".into(),
        tests: [("New".into(), test(true)), ("Old".into(), test(false))].into(),
        written: ["log.txt".into()].into(),
        ..Group::default()
    }
}

fn run(new: Option<Outcome>, old: Option<Outcome>, end: End) -> TestRun {
    let result = |(name, outcome): (&str, Option<Outcome>)| {
        Some((name.into(), TestResult { outcome: outcome?, parts_passed: 2, parts_skipped: 0 }))
    };
    TestRun {
        is_complete: end.is_success(),
        results: [("New", new), ("Old", old)].into_iter().filter_map(result).collect(),
        written: ["log.txt".into()].into(),
        ..TestRun::ended(end)
    }
}

fn passing() -> TestRun {
    run(PASSED, PASSED, End::Exited(0))
}

fn failing(new: Outcome, old: Outcome) -> TestRun {
    run(Some(new), Some(old), End::Exited(1))
}

fn starved(run: TestRun) -> TestRun {
    TestRun { starved: true, ..run }
}

#[test]
fn only_a_failure_with_an_excuse_of_its_own_can_be_overturned() {
    use Evidence::{Certain, Doubtful, Excused};
    use Outcome::{Passed, Skipped, Unfinished};
    let cases = [
        ("all pass", starved(passing()), Evidence::None),
        ("a target fails", failing(SLOWLY, Passed), Certain),
        ("at once, on a busy machine", starved(failing(QUICKLY, Passed)), Certain),
        ("after a wait, on a busy machine", starved(failing(SLOWLY, Passed)), Excused),
        ("after a suspension", TestRun { interrupted: true, ..failing(SLOWLY, Passed) }, Excused),
        ("an old test fails", failing(Passed, QUICKLY), Excused),
        ("its excuse is not the target's", starved(failing(QUICKLY, SLOWLY)), Certain),
        ("a target crashes", starved(failing(Unfinished, Passed)), Doubtful),
        ("the process is killed", run(Some(Unfinished), None, KILLED), Excused),
        ("killed after a target failed", run(Some(QUICKLY), Some(Unfinished), KILLED), Certain),
        ("an old test hangs", starved(run(PASSED, Some(Unfinished), End::OutOfTime)), Doubtful),
        ("it dies before any test", starved(run(None, None, End::Exited(2))), Doubtful),
        ("it exits 0 before any test", starved(run(None, None, End::Exited(0))), Certain),
        ("a leak check fails", failing(Passed, Passed), Doubtful),
        ("a leak check fails on a busy machine", starved(failing(Passed, Passed)), Excused),
        ("a skip", starved(run(PASSED, Some(Skipped("skipped")), End::Exited(0))), Certain),
    ];
    for (what, run, evidence) in cases {
        assert_eq!(group().evidence(&run), evidence, "{what}");
    }
}

#[test]
fn a_ruling_names_the_cause_and_counts_only_passes_that_can_be_believed() {
    use Status::{Solved, Tampered, Unsolved};
    let mut shortened = passing();
    shortened.results.get_mut("New").unwrap().parts_passed = 1;
    let cases = [
        (passing(), Solved, "", [1, 1], vec![]),
        (failing(QUICKLY, Outcome::Passed), Unsolved, "tests fail: p.New", [0, 1], vec![]),
        (failing(Outcome::Passed, QUICKLY), Unsolved, "tests fail: p.Old", [1, 0], vec!["p.Old"]),
        (
            run(Some(Outcome::Unfinished), None, KILLED),
            Unsolved,
            "the process was killed by signal 9 in the middle of p.New",
            [0, 0],
            vec![],
        ),
        (
            shortened,
            Unsolved,
            "tests were skipped, in whole or in part, or never ran: p.New",
            [0, 1],
            vec![],
        ),
        (
            TestRun { written: ["want.txt".into()].into(), ..passing() },
            Unsolved,
            "the code rewrote files while the tests ran: want.txt",
            [0, 0],
            vec![],
        ),
        (
            TestRun { breakage: Some("no import".into()), ..run(None, None, End::Exited(1)) },
            Unsolved,
            "no import",
            [0, 0],
            vec!["p.Old"],
        ),
        (
            TestRun { tampering: Some("forged".into()), ..passing() },
            Tampered,
            "forged",
            [0, 0],
            vec![],
        ),
    ];
    for (run, status, reason, [targets_passed, others_passed], regressions) in cases {
        let ruling = rule(&[Decided { group: &group(), run, counts: true }], &Limits::default());
        let wanted = Ruling {
            status,
            reason: reason.into(),
            regressions: regressions.into_iter().map(String::from).collect(),
            test_counts: TestCounts { targets: 1, targets_passed, others: 1, others_passed },
        };
        assert_eq!(ruling, wanted);
    }
}

#[test]
fn a_group_that_does_not_count_only_reports_its_regressions() {
    let run = failing(Outcome::Passed, QUICKLY);
    let ruling = rule(&[Decided { group: &group(), run, counts: false }], &Limits::default());
    assert_eq!((ruling.status, ruling.regressions), (Status::Solved, vec!["p.Old".into()]));
}

#[test]
fn the_gold_explains_a_failure_only_by_failing_alike() {
    let both = || failing(SLOWLY, SLOWLY);
    let new = || failing(SLOWLY, Outcome::Passed);
    let old = || failing(Outcome::Passed, SLOWLY);
    let dead = || run(None, None, End::Exited(2));
    let cases = [
        (both(), vec![passing()], false),
        (both(), vec![old()], false),
        (both(), vec![old(), passing(), new()], true),
        (new(), vec![dead()], true),
        (dead(), vec![old()], false),
        (dead(), vec![dead()], true),
    ];
    for (number, (run, with_gold, is_explained)) in cases.into_iter().enumerate() {
        assert_eq!(group().is_explained_by(&run, &with_gold), is_explained, "case {number}");
    }
}
