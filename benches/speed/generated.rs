//! Repositories of any size.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::subject::Subject;

pub fn subject(work: &Path, packages: usize, others: usize) -> Subject {
    let repos = tempfile::tempdir_in(work).unwrap().keep();
    Subject::new(generate(&repos, packages, others), &repos, work)
}

/// A repository of packages with ten files of 5 KB each, and `others` more files of that size.
/// The task is in the last package.
fn generate(repos: &Path, packages: usize, others: usize) -> Value {
    let name = format!("{}-files", packages * 10 + others);
    let root = repos.join(&name);
    let source = |package: usize, file: usize| {
        let function = |n| {
            format!(
                "\n// Scale{package}x{file}x{n} multiplies its input, and has a comment of ordinary length.\nfunc Scale{package}x{file}x{n}(value int) int {{\n\treturn value * {n}\n}}\n"
            )
        };
        format!("package p{package}\n{}", (2..38).map(function).collect::<String>())
    };
    for (package, file) in
        (0..packages).flat_map(|package| (0..10).map(move |file| (package, file)))
    {
        fs::create_dir_all(root.join(format!("p{package}"))).unwrap();
        fs::write(root.join(format!("p{package}/f{file}.go")), source(package, file)).unwrap();
    }
    for number in 0..others {
        fs::create_dir_all(root.join(format!("data/{}", number / 100))).unwrap();
        fs::write(root.join(format!("data/{}/{number}.txt", number / 100)), source(number, 10))
            .unwrap();
    }
    let last = packages - 1;
    let test = |name: &str, want: usize| {
        format!(
            "package p{last}\n\nimport \"testing\"\n\nfunc {name}(t *testing.T) {{\n\tif Scale{last}x0x2(0) != 0 || {want} > 0 && Scale{last}x0x2(1) != {want} {{\n\t\tt.Fail()\n\t}}\n}}\n"
        )
    };
    fs::write(root.join(format!("p{last}/old_test.go")), test("TestOld", 0)).unwrap();
    fs::write(root.join("go.mod"), "module example.com/generated\n\ngo 1.22\n").unwrap();
    let script = "git init -q && git add -A && GIT_COMMITTER_DATE='@0 +0000' git -c user.name=bench -c user.email=bench@example.com commit -qm base --date='@0 +0000' && git rev-parse HEAD";
    let parent = String::from_utf8(
        Command::new("sh").args(["-c", script]).current_dir(&root).output().unwrap().stdout,
    )
    .unwrap();
    let (path, before) = (format!("p{last}/f0.go"), source(last, 0));
    json!({
        "repo": name, "sha": parent.trim(), "parent": parent.trim(), "subject": "Wrong factor", "packages": [format!("p{last}")],
        "before": { &path: before }, "after": { &path: before.replacen("value * 2", "value * 3", 1) },
        "tests": { format!("p{last}/new_test.go"): test("TestNew", 3) },
    })
}
