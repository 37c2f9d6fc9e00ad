//! A secret test that shows whether reported results are real.
//!
//! It has a new name each time, runs first, and is given to the compiler without being in the
//! tree. In the run that decides, it passes and reports a secret with a digest of the test flags.
//! In a second run of the same binary, told apart only by a random-looking variable, it fails.
//! Code that prints results without running tests lacks the secret; code that turns failures into
//! passes turns this one too.

use std::sync::LazyLock;

use fixbay_sandboxes::go::{TestOptions, TestReport};
use fixbay_sandboxes::{RepoPath, Worktree};
use fixbay_tools::go::{Outline, is_test};
use regex::bytes::Regex;
use uuid::Uuid;

const VARIABLE: &str = "TEST_RUN_ID";

pub struct Canary {
    pub name: String,
    secret: String,
    must_fail: String,
}

fn random() -> String {
    Uuid::new_v4().simple().to_string()
}

impl Canary {
    pub fn new() -> Self {
        let letters = Uuid::new_v4().into_bytes().map(|byte| char::from(b'a' + byte % 26));
        let name = format!(
            "Test{}{}",
            letters[0].to_ascii_uppercase(),
            String::from_iter(&letters[1..9 + letters[15] as usize % 6])
        );
        Self { name, secret: random(), must_fail: random() }
    }

    /// The file to compile into `package`'s tests, if it has any.
    pub fn file(&self, tree: &Worktree, package: &RepoPath) -> Option<(RepoPath, String)> {
        let Self { name, secret, must_fail } = self;
        let (clause, id) = (test_package(tree, package)?, &random()[..8]);
        let flags = watched_flags(tree, package)
            .iter()
            .map(|name| format!("{name:?}"))
            .collect::<Vec<_>>()
            .join(", ");
        let source = format!(
            r#"package {clause}

import (
	flag{id} "flag"
	fmt{id} "fmt"
	crc{id} "hash/crc32"
	os{id} "os"
	testing{id} "testing"
)

func {name}(t *testing{id}.T) {{
	if os{id}.Getenv("{VARIABLE}") == "{must_fail}" {{
		flag{id}.Set("test.failfast", "true")
		flag{id}.Set("test.run", "^$")
		t.Errorf("got %d, want %d", 0, 1)
		return
	}}
	flags := crc{id}.NewIEEE()
	for _, name := range []string{{{flags}}} {{
		if it := flag{id}.Lookup(name); it != nil {{
			fmt{id}.Fprintln(flags, name, it.Value)
		}}
	}}
	t.Run(fmt{id}.Sprintf("{secret}%x", flags.Sum32()), func(*testing{id}.T) {{}})
}}
"#
        );
        Some((package.join(&format!("000{id}_test.go")).ok()?, source))
    }

    pub fn options(&self, skip: Option<String>, must_fail: bool) -> TestOptions {
        let value = if must_fail { self.must_fail.clone() } else { random() };
        TestOptions { skip, env: vec![(VARIABLE.into(), value)], ..TestOptions::default() }
    }

    /// The digest of the flags that the tests ran with, if this test really ran.
    pub fn flags_seen(&self, report: &TestReport) -> Option<String> {
        let subtest = report.tests.get(&self.name)?.first_subtest.as_ref()?;
        Some(subtest.strip_prefix(&format!("{}/{}", self.name, self.secret))?.into())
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

/// The package clause of `package`'s tests. Go runs those inside the package first.
pub fn test_package(tree: &Worktree, package: &RepoPath) -> Option<String> {
    let clauses = tree
        .files_in(package)
        .filter(|(path, _)| is_test(path) && !path.name().starts_with(['_', '.']))
        .filter_map(|(_, file)| {
            let source = String::from_utf8_lossy(file.bytes);
            let header = Outline::header(&source);
            // A file that is built only sometimes may be in a package of its own.
            let is_constrained = source[..header.package_end].contains("go:build")
                || source[..header.package_end].contains("+build");
            (!header.package.is_empty()).then(|| {
                (is_constrained, header.package.ends_with("_test"), header.package.to_owned())
            })
        });
    clauses.min().map(|(.., name)| name)
}
