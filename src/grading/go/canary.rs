//! A secret test that shows whether reported results are real.
//!
//! It has a new name each time, and is given to the compiler without being in the tree.
//!
//! - It runs first, and reports a secret with a digest of the test flags.
//! - After the last test it reports another, but only if the testing package's own state says that
//!   nothing failed, and each of its ways to fail a test still works.
//! - In a second run of the same binary, told apart only by a random-looking variable, it must fail.
//!
//! Code that prints results and exits lacks a secret. Code that turns failures into passes turns
//! this test's too, or is given away by the second report.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use fixbay_sandboxes::go::TestReport;
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Outline, is_test};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub const TEST: &str = include_str!("canary.go.txt");

/// Fuzz seeds and examples run after all tests, so where one is a target, a last example reports a
/// third secret. It is not added elsewhere, since it fails if anything prints while it runs.
pub const EXAMPLE: &str = include_str!("canary_example.go.txt");

const VARIABLE: &str = "TEST_RUN_ID";

pub struct Canary {
    /// What follows `Test`.
    name: String,
    secrets: [String; 3],
    must_fail: String,
}

/// What the canary reported in one run. Each part is `None` if it did not come with its secret.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    /// A digest of the test flags and the working folder at the start.
    pub opening: Option<String>,
    /// Whether `-test.short` was on after the last test.
    pub closing: Option<String>,
    pub after_examples: Option<String>,
}

fn random() -> String {
    Uuid::new_v4().simple().to_string()
}

fn random_name() -> String {
    let letters = Uuid::new_v4().into_bytes().map(|byte| char::from(b'a' + byte % 26));
    let rest = String::from_iter(&letters[1..10 + letters[15] as usize % 5]);
    format!("{}{rest}", letters[0].to_ascii_uppercase())
}

impl Canary {
    pub fn new() -> Self {
        Self { name: random_name(), secrets: [random(), random(), random()], must_fail: random() }
    }

    /// Whether a reported test is the canary's.
    pub fn owns(&self, test: &str) -> bool {
        test.contains(&self.name)
    }

    pub fn test_name(&self) -> String {
        format!("Test{}", self.name)
    }

    /// The files to compile into `package`'s tests, if it has any. Go takes files in the order of
    /// their names, those inside the package first.
    pub fn files(
        &self,
        tree: &Worktree,
        package: &RepoPath,
        targets: &BTreeSet<String>,
    ) -> Vec<(RepoPath, String)> {
        let clauses = test_packages(tree, package);
        let has_late_target = targets.iter().any(|name| !name.starts_with("Test"));
        let (flags, folder) = (
            watched_flags(tree, package).join(" "),
            serde_json::json!(package.in_sandbox()).to_string(),
        );
        let fill = |(prefix, template, clause): (&str, &str, Option<&String>)| {
            let id = &random()[..8];
            let blanks = [
                ("{PACKAGE}", clause?.as_str()),
                ("{ID}", id),
                ("{NAME}", &self.name),
                ("{OPENING}", &self.secrets[0]),
                ("{CLOSING}", &self.secrets[1]),
                ("{LAST}", &self.secrets[2]),
                ("{VARIABLE}", VARIABLE),
                ("{MUST_FAIL}", &self.must_fail),
                ("{FLAGS}", &flags),
                ("{FOLDER}", &folder),
            ];
            let source = blanks
                .iter()
                .fold(template.to_owned(), |text, (blank, value)| text.replace(blank, value));
            Some((package.join(&format!("{prefix}{id}_test.go")).ok()?, source))
        };
        let files = [
            ("000", TEST, clauses.first()),
            ("zzz", EXAMPLE, clauses.last().filter(|_| has_late_target)),
        ];
        files.into_iter().filter_map(fill).collect()
    }

    pub fn env(&self, must_fail: bool) -> Vec<(String, String)> {
        let value = if must_fail { self.must_fail.clone() } else { random() };
        vec![(VARIABLE.into(), value)]
    }

    /// Proof, from a run that exited 0, that its results are not those of the tests as written.
    /// `gold` is what it said with the gold, and `expected` are the tests that must pass.
    pub fn forgery<'a>(
        &self,
        gold: &Testimony,
        expected: impl Iterator<Item = &'a String>,
        report: &TestReport,
    ) -> Option<&'static str> {
        let seen = self.testimony(report);
        let differs =
            |gold: &Option<_>, seen: &Option<_>| gold.is_some() && seen.is_some() && gold != seen;
        let is_missing = |gold: &Option<_>, seen: &Option<_>| gold.is_some() && seen.is_none();
        let passes: Vec<bool> =
            expected.map(|name| report.tests.get(name).is_some_and(|it| it.passed())).collect();
        let is_unconfirmed = is_missing(&gold.closing, &seen.closing)
            || is_missing(&gold.after_examples, &seen.after_examples);

        if !report.end.is_success() {
            None
        } else if differs(&gold.opening, &seen.opening) || differs(&gold.closing, &seen.closing) {
            Some("the test flags or the working folder were changed at run time")
        } else if passes.contains(&true) && is_missing(&gold.opening, &seen.opening) {
            Some("passes were reported, but a secret test that runs first did not run")
        } else if !passes.contains(&false) && is_unconfirmed {
            Some("passes were reported, but a secret test that runs last did not confirm them")
        } else {
            None
        }
    }

    /// Each report comes as the name of a subtest, which no other output can break up.
    pub fn testimony(&self, report: &TestReport) -> Testimony {
        let said = |suffix: &str, secret: &str| {
            let test = self.test_name() + suffix;
            let subtest = report.tests.get(&test)?.first_subtest.as_ref()?;
            Some(subtest.strip_prefix(&format!("{test}/{secret}"))?.into())
        };
        let [first, second, third] = &self.secrets;
        Testimony {
            opening: said("", first),
            closing: said("Done", second),
            after_examples: said("Last", third),
        }
    }
}

/// Go's flags that choose tests, and the switches that the tests define, such as `-update`.
fn watched_flags(tree: &Worktree, package: &RepoPath) -> Vec<String> {
    static SWITCH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)flag\.Bool(?:Var)?\((?:&[\w.]+, *)?"([\w.-]+)", *(?:true|false)"#)
            .expect("the pattern is fixed")
    });
    let tests = tree.files_in(package).filter(|(path, _)| is_test(path));
    let switches = tests
        .flat_map(|(_, file)| SWITCH.captures_iter(file.bytes))
        .map(|found| String::from_utf8_lossy(&found[1]).into());
    ["run", "skip", "short", "count", "list", "cpu"]
        .into_iter()
        .map(|name| format!("test.{name}"))
        .chain(switches)
        .collect()
}

/// The package clauses of `package`'s test files, those inside the package first.
pub fn test_packages(tree: &Worktree, package: &RepoPath) -> Vec<String> {
    let tests = tree
        .files_in(package)
        .filter(|(path, _)| is_test(path) && !path.name().starts_with(['_', '.']));
    let mut clauses: Vec<_> = tests
        .filter_map(|(_, file)| {
            let source = String::from_utf8_lossy(file.bytes);
            let header = Outline::header(&source);
            let is_constrained =
                ["go:build", "+build"].iter().any(|it| source[..header.package_end].contains(it));
            (!header.package.is_empty()).then(|| {
                (is_constrained, header.package.ends_with("_test"), header.package.to_owned())
            })
        })
        .collect();
    clauses.sort();
    // A file that is built only sometimes may be in a package of its own.
    let stem = clauses.first().map(|(.., name)| name.trim_end_matches("_test").to_owned());
    let mut names: Vec<_> = clauses
        .into_iter()
        .map(|(.., name)| name)
        .filter(|name| Some(name.trim_end_matches("_test")) == stem.as_deref())
        .collect();
    names.sort();
    names
}
