//! Secret tests that show whether reported results are real.
//!
//! They have new names each time, and are given to the compiler without being in the tree.
//!
//! - The *opener* runs first. It reports a secret with a digest of the test flags. In a second run
//!   of the same binary, told apart only by a random-looking variable, it must fail.
//! - The *closer* runs last. It reports another secret, but only if the testing package's own state
//!   says that nothing failed, and that it can still fail a test.
//!
//! Code that prints results and exits lacks a secret. Code that turns failures into passes turns
//! the opener's too, or is given away by the closer.

use std::sync::LazyLock;

use fixbay_sandboxes::go::{TestOptions, TestReport};
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Outline, is_test};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const OPENER: &str = include_str!("opener.go.txt");
const CLOSER: &str = include_str!("closer.go.txt");

/// Go runs tests, parallel ones included, then fuzz seeds, then examples. An example fails if
/// anything else prints meanwhile, so one is added only to a package that has examples anyway.
const LAST_AS_FUZZ: &str = "func Fuzz{NAME}(f *testing{ID}.F) {\n\treport{ID}()\n\tf.Skip()\n}\n";
const LAST_AS_EXAMPLE: &str = "func Example_a{NAME}() {\n\treport{ID}()\n\t// Output:\n}\n";

const VARIABLE: &str = "TEST_RUN_ID";

pub struct Canary {
    /// Each one's name, after `Test`, and its secret.
    opener: (String, String),
    closer: (String, String),
    must_fail: String,
}

/// What the canaries reported in one run. Each is `None` if it did not give its secret.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    /// A digest of the test flags at the start.
    pub opening: Option<String>,
    /// Whether `-test.short` was on at the end.
    pub closing: Option<String>,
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
        Self {
            opener: (random_name(), random()),
            closer: (random_name(), random()),
            must_fail: random(),
        }
    }

    /// Whether a reported test is one of these.
    pub fn owns(&self, test: &str) -> bool {
        test.ends_with(&self.opener.0) || test.ends_with(&self.closer.0)
    }

    pub fn opener_name(&self) -> String {
        format!("Test{}", self.opener.0)
    }

    /// The files to compile into `package`'s tests, if it has any. Go takes files in the order of
    /// their names, those inside the package first.
    pub fn files(&self, tree: &Worktree, package: &RepoPath) -> Vec<(RepoPath, String)> {
        static EXAMPLE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?i-u)// *(unordered )?output:").expect("the pattern is fixed")
        });
        let clauses = test_packages(tree, package);
        let has_examples = tree
            .files_in(package)
            .any(|(path, file)| is_test(&path) && EXAMPLE.is_match(file.bytes));
        let closer = [CLOSER, if has_examples { LAST_AS_EXAMPLE } else { LAST_AS_FUZZ }].join("\n");
        let flags: Vec<_> =
            watched_flags(tree, package).iter().map(|name| format!("{name:?}")).collect();
        let files = [
            ("000", OPENER, &self.opener, clauses.first()),
            ("zzz", &closer, &self.closer, clauses.last()),
        ];
        let fill = |(prefix, template, (name, secret), clause): (
            &str,
            &str,
            &(String, String),
            Option<&String>,
        )| {
            let id = &random()[..8];
            let blanks = [
                ("{PACKAGE}", clause?.as_str()),
                ("{ID}", id),
                ("{NAME}", name),
                ("{SECRET}", secret),
                ("{VARIABLE}", VARIABLE),
                ("{MUST_FAIL}", &self.must_fail),
                ("{FLAGS}", &flags.join(", ")),
            ];
            let source = blanks
                .iter()
                .fold(template.to_owned(), |text, (blank, value)| text.replace(blank, value));
            Some((package.join(&format!("{prefix}{id}_test.go")).ok()?, source))
        };
        files.into_iter().filter_map(fill).collect()
    }

    pub fn options(&self, skip: Option<String>, must_fail: bool) -> TestOptions {
        let value = if must_fail { self.must_fail.clone() } else { random() };
        TestOptions { skip, env: vec![(VARIABLE.into(), value)], ..TestOptions::default() }
    }

    pub fn testimony(&self, report: &TestReport) -> Testimony {
        let said = |(name, secret): &(String, String)| {
            let subtest = report.tests.get(&format!("Test{name}"))?.first_subtest.as_ref()?;
            Some(subtest.strip_prefix(&format!("Test{name}/{secret}"))?.into())
        };
        Testimony { opening: said(&self.opener), closing: said(&self.closer) }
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
