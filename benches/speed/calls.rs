//! Starting an episode, and the quick calls.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use fixbay_sandboxes::host;
use fixbay_tools::go::{Keyword, Outline};
use serde_json::{Value, json};

use crate::client::{Client, memory_kb};
use crate::subject::{BINARY, Subject};
use crate::timing::{heading, is_installed, median, row, succeed, timed};

const LAUNCHES: usize = 7;
const REPEATS: usize = 41;
const FILE_SERVER: &str = "mcp-server-filesystem";
const BUBBLEWRAP: &str = "--unshare-all --die-with-parent --ro-bind /usr /usr --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
                          --proc /proc --dev /dev --tmpfs /tmp --chdir /repo";

/// The median of an action that comes after a pause, as an agent's calls do.
fn paced<T>(repeats: usize, mut action: impl FnMut(usize) -> T) -> f64 {
    median((0..repeats).map(|repeat| {
        std::thread::sleep(Duration::from_millis(20));
        timed(|| action(repeat))
    }))
}

fn program(command: &mut Command) -> f64 {
    match is_installed(command.get_program().to_str().unwrap()) {
        true => paced(REPEATS, |_| succeed(command)),
        false => f64::NAN,
    }
}

fn accepted(client: &mut Client, tool: &str, arguments: Value) {
    let reply = client.call(tool, arguments);
    assert!(!reply.starts_with("refused"), "{tool}: {reply}");
}

/// The first function of the first file that the fix changes: its path, its name and its code.
fn function(subject: &Subject) -> (String, String, String) {
    let found = subject.files("before").into_iter().find_map(|(path, text)| {
        let mut items = Outline::of(&text).declarations.into_iter();
        let item = items.find(|it| {
            it.keyword == Keyword::Func
                && it.names[0] != "init"
                && text[..it.code_end].ends_with("\n}")
        })?;
        Some((path, item.names[0].clone(), text[item.start..item.code_end].to_owned()))
    });
    found.unwrap_or_else(|| {
        (subject.files("before").remove(0).0, "added".into(), "func added() {\n}".into())
    })
}

fn measure(subject: &Subject) -> Vec<(&'static str, f64, f64)> {
    let ((path, name, code), tree) = (function(subject), subject.worktree());
    let file = tree.join(&path);
    // Both servers give the same lines.
    let (read, read_there) =
        (json!({ "path": path, "end_line": 100 }), json!({ "path": file, "head": 100 }));
    let start = |command: &mut Command, tool: &str, arguments: &Value| {
        let mut client = Client::connect(command.stderr(Stdio::null()));
        accepted(&mut client, tool, arguments.clone());
        client
    };
    let own = || start(&mut subject.fixbay("serve"), "read_file", &read);
    let other = || start(Command::new(FILE_SERVER).arg(&tree), "read_text_file", &read_there);
    let if_installed =
        |measure: &dyn Fn() -> f64| if is_installed(FILE_SERVER) { measure() } else { f64::NAN };

    let (launch, mut client) = (paced(LAUNCHES, |_| own()), own());
    std::thread::sleep(Duration::from_millis(300));
    let memory = memory_kb(&client.server, "VmRSS") as f64 / 1024.0;
    let pattern = format!(r"\b{}\b", name.rsplit('.').next().unwrap());
    let changed = |repeat: usize| {
        format!("{}\tif false {{\n\t\tprintln({repeat})\n\t}}\n}}", &code[..code.len() - 1])
    };
    let mut rows = vec![
        (
            "launch to first read_file; git worktree add",
            launch,
            median(
                (0..LAUNCHES)
                    .map(|_| subject.add_worktree().1)
                    .map(|mut git| timed(|| succeed(&mut git))),
            ),
        ),
        (
            "the same; the reference filesystem server",
            launch,
            if_installed(&|| paced(LAUNCHES, |_| other())),
        ),
        (
            "read_file; that server",
            paced(REPEATS, |_| accepted(&mut client, "read_file", read.clone())),
            if_installed(&|| {
                let mut server = other();
                paced(REPEATS, |_| {
                    server.request(
                        "tools/call",
                        json!({ "name": "read_text_file", "arguments": read_there }),
                    )
                })
            }),
        ),
        (
            "grep; ripgrep",
            paced(REPEATS, |_| accepted(&mut client, "grep", json!({ "pattern": pattern }))),
            program(
                Command::new("rg")
                    .args(["-n", "-e", &pattern, "-e", "^module ", "."])
                    .current_dir(&tree),
            ),
        ),
        (
            "apply_decl_edit; goimports",
            paced(REPEATS, |repeat| {
                accepted(
                    &mut client,
                    "apply_decl_edit",
                    json!({ "path": path, "code": changed(repeat) }),
                )
            }),
            program(Command::new("goimports").arg(&file).current_dir(&tree)),
        ),
    ];
    drop(client);

    let mut shell =
        Client::connect(subject.fixbay("serve").args(["--setting=bash", "--max-calls=0"]));
    let mut bubblewrap = Command::new("bwrap");
    bubblewrap.args(BUBBLEWRAP.split_whitespace()).arg("--bind").arg(&tree).args([
        "/repo",
        "/usr/bin/bash",
        "-c",
        "true",
    ]);
    rows.push((
        "an empty bash command; bubblewrap",
        paced(REPEATS, |_| accepted(&mut shell, "bash", json!({ "command": "true" }))),
        program(&mut bubblewrap),
    ));

    let episode = String::from_utf8(succeed(&mut subject.fixbay("start")).stdout).unwrap();
    let call = |tool: &str, arguments: Value| {
        succeed(Command::new(BINARY).args(["call", episode.trim(), tool, &arguments.to_string()]))
    };
    rows.push((
        "read_file through `call`",
        paced(REPEATS, |_| call("read_file", read.clone())),
        f64::NAN,
    ));
    rows.push((
        "apply_decl_edit through `call`",
        paced(REPEATS, |repeat| {
            call("apply_decl_edit", json!({ "path": path, "code": changed(repeat) }))
        }),
        f64::NAN,
    ));
    let megabytes = |folder: &std::path::Path| {
        host::walk_metadata(folder).map(|it| it.len()).sum::<u64>() as f64 / 1048576.0
    };
    rows.push((
        "MB on disk after those calls; a worktree",
        megabytes(episode.trim().as_ref()),
        megabytes(&tree),
    ));
    rows.push(("MB of memory when idle", memory, f64::NAN));
    fs::remove_dir_all(tree).unwrap();
    rows
}

pub fn report(subjects: &[&Subject]) {
    let measured: Vec<_> = subjects.iter().map(|subject| (*subject, measure(subject))).collect();
    // Generated repositories stand alone, and real ones are pooled.
    let group = |subject: &Subject| match subject.is_held_out {
        _ if subjects.len() <= 2 => subject.name.clone(),
        true => "median of the tasks held out".into(),
        false => "median of the tasks tuned on".into(),
    };
    for name in
        subjects.iter().map(|subject| group(subject)).collect::<std::collections::BTreeSet<_>>()
    {
        heading(&format!("Calls, {name}"), &["fixbay; the alternative", "ms", "ms", "ratio"]);
        let members: Vec<_> = measured
            .iter()
            .filter(|(subject, _)| group(subject) == name)
            .map(|(_, rows)| rows)
            .collect();
        for (place, (path, ..)) in members[0].iter().enumerate() {
            let of = |pick: fn(f64, f64) -> f64| {
                median(members.iter().map(|rows| pick(rows[place].1, rows[place].2)))
            };
            row(path, &[of(|own, _| own), of(|_, other| other), of(|own, other| other / own)]);
        }
    }
}
