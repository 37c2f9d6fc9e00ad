//! Times an episode's start and every tool through MCP, as a client sees them.
//!
//! `cargo bench --bench episode` generates three repositories, and times git and Go on them too.
//! `cargo bench --bench episode -- TASKS [OPTION]...` takes each task of a file instead, and passes
//! the options, such as `--repos DIR`, on to fixbay.

#[allow(dead_code)]
#[path = "../tests/it/client.rs"]
mod client;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fixbay_tools::go::{Keyword, Outline};
use serde_json::{Value, json};

use crate::client::{Client, memory_kb};

const BINARY: &str = env!("CARGO_BIN_EXE_fixbay");
const EPISODES: usize = 5;
const REPEATS: usize = 20;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|it| it != "--bench").collect();
    let work = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (rows, options) = match arguments.split_first() {
        Some((file, options)) => {
            let rows = fs::read_to_string(file).unwrap();
            (
                rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
                options.to_vec(),
            )
        }
        None => {
            let repos = work.path().join("repos");
            (
                vec![
                    generate(&repos, 2, 0),
                    generate(&repos, 200, 0),
                    generate(&repos, 200, 18_000),
                ],
                vec!["--repos".into(), repos.display().to_string()],
            )
        }
    };
    let mut table: BTreeMap<(usize, &str), Vec<String>> = BTreeMap::new();
    for row in &rows {
        let tasks = work.path().join("task.jsonl");
        fs::write(&tasks, row.to_string()).unwrap();
        let fixbay = |name: &str| {
            let mut command = Command::new(BINARY);
            command
                .arg(name)
                .arg(&tasks)
                .args(&options)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            command
        };
        if !fixbay("prepare").status().unwrap().success() {
            eprintln!("{} is not valid here", row["repo"]);
            continue;
        }
        table.entry((0, "")).or_default().push(row["repo"].as_str().unwrap_or_default().into());
        table.entry((1, "---")).or_default().push("---:".into());
        let mut samples = Samples::default();
        for number in 0..EPISODES {
            play(fixbay("serve").arg("--out").arg(work.path()), row, number, &mut samples);
        }
        for number in (0..EPISODES).filter(|_| arguments.is_empty()) {
            play_plainly(
                &work.path().join("repos").join(row["repo"].as_str().unwrap()),
                row,
                number,
                &mut samples,
            );
        }
        for (place, (name, mut values)) in samples.0.into_iter().enumerate() {
            values.sort_by(f64::total_cmp);
            table
                .entry((place + 2, name))
                .or_default()
                .push(format!("{:.2}", values[values.len() / 2]));
        }
    }
    println!("Medians, in milliseconds unless the row says MB.\n");
    table.iter().for_each(|((_, name), cells)| println!("| {name} | {} |", cells.join(" | ")));
}

#[derive(Default)]
struct Samples(Vec<(&'static str, Vec<f64>)>);

impl Samples {
    fn add(&mut self, name: &'static str, value: f64) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, values)) => values.push(value),
            None => self.0.push((name, vec![value])),
        }
    }

    fn time(&mut self, name: &'static str, client: &mut Client, arguments: Value) -> String {
        let started = Instant::now();
        let reply = client.call(name.split([' ', ',']).next().unwrap(), arguments);
        self.add(name, started.elapsed().as_secs_f64() * 1000.0);
        assert!(!reply.starts_with("refused"), "{name}: {reply}");
        reply
    }
}

/// Works on the first function of the first file that the fix changes.
fn play(serve: &mut Command, row: &Value, number: usize, samples: &mut Samples) {
    let fixed = row["after"].as_object().unwrap();
    let (path, name, code) = (fixed.iter())
        .find_map(|(path, text)| {
            let (text, before) = (text.as_str()?, row["before"][path].as_str()?);
            let is_old =
                |name: &str| name != "init" && Outline::of(before).names().any(|old| old == name);
            let mut items = Outline::of(text).declarations.into_iter();
            let item = items.find(|it| {
                it.keyword == Keyword::Func
                    && is_old(&it.names[0])
                    && text[..it.code_end].ends_with("\n}")
            })?;
            Some((path, item.names[0].clone(), &text[item.start..item.code_end]))
        })
        .expect("the fix changes a file with a function");

    let started = Instant::now();
    let mut client = Client::connect(serve);
    samples.add("launch to handshake", started.elapsed().as_secs_f64() * 1000.0);
    client.call("read_file", json!({ "path": path }));
    samples.add("launch to first read_file", started.elapsed().as_secs_f64() * 1000.0);
    std::thread::sleep(Duration::from_millis(300));
    samples.add("idle at the start, MB", memory_kb(&client.server, "VmRSS") as f64 / 1024.0);

    // A statement that differs each time, so that no cache has the result.
    let changed = |repeat: usize| {
        format!(
            "{}\tif false {{\n\t\tprintln({number}, {repeat})\n\t}}\n{}",
            &code[..=code.find("{\n").unwrap() + 1],
            &code[code.find("{\n").unwrap() + 2..]
        )
    };
    for repeat in 0..REPEATS {
        samples.time("read_file", &mut client, json!({ "path": path }));
        samples.time("read_file, a symbol", &mut client, json!({ "path": path, "symbol": name }));
        samples.time(
            "grep, whole tree",
            &mut client,
            json!({ "pattern": format!(r"\b{}\(", name.rsplit('.').next().unwrap()) }),
        );
        samples.time(
            "apply_decl_edit",
            &mut client,
            json!({ "path": path, "code": changed(repeat) }),
        );
        let (old, new) =
            (format!("println({number}, {repeat})"), format!("println({number}, {repeat}, 0)"));
        samples.time(
            "edit_file",
            &mut client,
            json!({ "path": path, "old_text": old, "new_text": new }),
        );
        samples.time("show_task", &mut client, json!({}));
    }
    for (other, text) in fixed {
        client.call("edit_file", json!({ "path": other, "new_text": format!("{}\nvar _ = {number}\n", text.as_str().unwrap()) }));
    }
    samples.time("go_build, after an edit", &mut client, json!({}));
    samples.time("go_test_visible", &mut client, json!({ "packages": row["packages"] }));
    assert!(samples.time("submit", &mut client, json!({})).starts_with("Solved"));
    std::thread::sleep(Duration::from_millis(1200));
    samples.add("idle after all calls, MB", memory_kb(&client.server, "VmRSS") as f64 / 1024.0);
}

/// The same steps without fixbay, and without a sandbox: a worktree, and Go with its own warm cache.
fn play_plainly(repository: &Path, row: &Value, number: usize, samples: &mut Samples) {
    let tree = repository.with_extension(number.to_string());
    let mut time = |name: &'static str, folder: &Path, script: &str| {
        let started = Instant::now();
        let done = Command::new("sh")
            .args(["-c", script])
            .current_dir(folder)
            .env("CGO_ENABLED", "0")
            .output()
            .unwrap();
        assert!(done.status.success(), "{script}: {done:?}");
        samples.add(name, started.elapsed().as_secs_f64() * 1000.0);
    };
    time(
        "plain: git worktree add",
        repository,
        &format!("git worktree add -q --detach {}", tree.display()),
    );
    time("plain: git grep", &tree, "git grep -nE '\\bScale1x0x2\\('");
    let package = row["packages"][0].as_str().unwrap();
    for (path, text) in row["after"].as_object().unwrap() {
        fs::write(tree.join(path), text.as_str().unwrap()).unwrap();
    }
    time("plain: go build, after an edit", &tree, &format!("go build ./{package}"));
    time("plain: go test", &tree, &format!("go test -count=1 ./{package}"));
    fs::remove_dir_all(tree).unwrap();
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
