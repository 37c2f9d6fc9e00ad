//! Bases, modules and toolchains.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::harness::*;
use crate::provisions;

/// Publishes a module in a proxy folder, and points the folder's commands at it.
pub fn publish(folder: &mut Folder, module: &str, version: &str, files: &[(&str, &str)]) {
    let stem = format!("proxy/{}/@v/{version}", module.replace('A', "!a"));
    let manifest = format!("module {module}\n\ngo 1.22\n");
    folder.write(&format!("{stem}.mod"), &manifest);
    folder.write(
        &format!("{stem}.info"),
        json!({ "Version": version, "Time": "2099-01-01T00:00:00Z" }).to_string(),
    );
    let mut archive =
        zip::ZipWriter::new(fs::File::create(folder.path(&format!("{stem}.zip"))).unwrap());
    for (path, text) in [files, &[("go.mod", &manifest)]].concat() {
        archive
            .start_file(
                format!("{module}@{version}/{path}"),
                zip::write::SimpleFileOptions::default(),
            )
            .unwrap();
        archive.write_all(text.as_bytes()).unwrap();
    }
    archive.finish().unwrap();
    folder.env.push(("GOPROXY", format!("file://{}", folder.path("proxy").display())));
}

#[test]
fn links_modes_and_submodules_come_through_and_lead_nowhere_outside() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    folder.write("secret.txt", "host secret");
    let test = go_file(
        "os os/exec testing",
        r#"func TestTree(t *testing.T) {
	target, _ := os.Readlink("alias.go.txt")
	script, _ := exec.Command("./run.sh").Output()
	entries, err := os.ReadDir("sub")
	_, outside := os.ReadFile("absolute")
	t.Log(target, string(script), len(entries), err, outside != nil)
}"#,
    );
    folder.commit(
        "repos/acme__calc",
        &[
            ("go.mod", GO_MOD),
            ("calc.go", BUGGY),
            ("tree_test.go", &test),
            ("run.sh", "#!/bin/sh\nprintf old"),
            ("docs/a.md", "a"),
        ],
    );
    let inside = |name: &str| folder.path(&format!("repos/acme__calc/{name}"));
    fs::set_permissions(inside("run.sh"), fs::Permissions::from_mode(0o755)).unwrap();
    let secret = folder.path("secret.txt");
    for (link, target) in [
        ("alias.go.txt", "calc.go"),
        ("manual", "docs"),
        ("up", "../.."),
        ("loop", "loop"),
        ("absolute", secret.to_str().unwrap()),
    ] {
        symlink(target, inside(link)).unwrap();
    }
    folder.git("repos/acme__calc", &["add", "-A"]);
    folder.git(
        "repos/acme__calc",
        &["update-index", "--add", "--cacheinfo", &format!("160000,{},sub", "5b".repeat(20))],
    );
    folder.git("repos/acme__calc", &["commit", "-qm", "links"]);
    let row = calc_at(&folder.git("repos/acme__calc", &["rev-parse", "HEAD"]));

    symlink("repos", folder.path("linked-repos")).unwrap();
    let mut client = folder.serve(&row, &["--repos", "linked-repos"]);
    assert_eq!(
        client.call("read_file", json!({ "path": "manual/a.md" })),
        "docs/a.md (1 line)\n1\ta"
    );
    assert_has(&client.call("read_file", json!({ "path": "sub" })), "git submodule");
    assert_has(&client.call("read_file", json!({ "path": "loop" })), "loop of symbolic links");
    assert_has(
        &client.call("edit_file", json!({ "path": "sub/x.go", "new_text": "x" })),
        "refused: sub is not a folder",
    );
    for path in ["absolute", "up/secret.txt", "up/new.txt", "manual/../../x"] {
        assert_has(&client.call("read_file", json!({ "path": path })), "leads outside");
        assert_has(
            &client.call("edit_file", json!({ "path": path, "new_text": "x" })),
            "leads outside",
        );
    }
    assert_has(&client.call("grep", json!({ "pattern": "host secret" })), "No matches");
    assert_has(
        &client.call("edit_file", json!({ "path": "alias.go.txt", "new_text": FIXED })),
        "Edited calc.go",
    );
    client.call("edit_file", json!({ "path": "run.sh", "old_text": "old", "new_text": "new" }));
    assert_has(
        &client.call("go_test_visible", json!({ "run": "Tree" })),
        "calc.go new 0 <nil> true",
    );
    assert_has(&client.call("submit", json!({})), "Solved");
    assert_eq!(
        folder
            .git("repos/acme__calc", &["status", "--porcelain", "--ignore-submodules"])
            .replace("D sub", ""),
        ""
    );
}

#[test]
fn an_edit_keeps_bytes_that_are_not_utf8() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::new();
    folder.write("repos/acme__calc/latin1.txt", b"caf\xe9\r\nold\r\n\xff");
    let parent = folder.commit("repos/acme__calc", &[("go.mod", GO_MOD), ("calc.go", BUGGY)]);
    let mut client = folder.serve(&calc_at(&parent), &["--repos", "repos"]);
    assert_has(&client.call("read_file", json!({ "path": "latin1.txt" })), "caf\u{fffd}");
    client
        .call("edit_file", json!({ "path": "latin1.txt", "old_text": "old", "new_text": "ne\nw" }));
    let episode = folder.episodes().remove(0);
    folder.run(&["call", episode.to_str().unwrap(), "submit"]).succeeded();
    folder.git("repos/acme__calc", &["apply", episode.join("patch.diff").to_str().unwrap()]);
    assert_eq!(
        fs::read(folder.path("repos/acme__calc/latin1.txt")).unwrap(),
        b"caf\xe9\r\nne\r\nw\r\n\xff"
    );
}

#[test]
fn a_base_is_fetched_by_commit_or_read_from_any_kind_of_clone() {
    let Some(()) = provisions::git() else { return };
    let folder = Folder::with_own_cache();
    let read = |row, options: &[&str]| {
        folder.serve(&row, options).call("read_file", json!({ "path": "calc.go" }))
    };
    let parent = folder.commit("origin", &[("go.mod", GO_MOD), ("calc.go", BUGGY)]);
    folder.commit("origin", &[("calc.go", FIXED)]);
    let mut row = calc_at(&parent);
    row["repo_url"] = format!("file://{}", folder.path("origin").display()).into();
    assert_has(&read(row.clone(), &[]), "n + 2");

    row["parent"] = "de".repeat(20).into();
    folder.write_rows("tasks.jsonl", &[row.clone()]);
    folder
        .run(&["prepare", "tasks.jsonl"])
        .failed(2, "tasks.jsonl: line 1: cannot fetch commit dede");
    folder.git("", &["clone", "-q", "--bare", "origin", "repos/acme__calc"]);
    for command in ["prepare", "serve"] {
        folder
            .run(&[command, "tasks.jsonl", "--repos", "repos"])
            .failed(2, "tasks.jsonl: line 1: commit dede");
    }
    assert_has(
        &read(calc_at(&folder.git("origin", &["rev-parse", "HEAD"])), &["--repos", "repos"]),
        "n * 2",
    );

    folder.git("", &["init", "-q", "--object-format=sha256", "long/acme__calc"]);
    let parent = folder.commit("long/acme__calc", &[("go.mod", GO_MOD), ("calc.go", BUGGY)]);
    assert_eq!(parent.len(), 64);
    // Shared clones usually belong to someone else. Only root can make one so.
    for owned in ["long/acme__calc", "long/acme__calc/.git"] {
        let _ = std::os::unix::fs::chown(folder.path(owned), Some(54321), None);
    }
    assert_has(&read(calc_at(&parent), &["--repos", "long"]), "n + 2");
}

#[test]
fn modules_are_downloaded_once_and_a_failed_download_is_tried_again() {
    let mut folder = Folder::with_own_cache();
    let manifest = format!("{GO_MOD}\nrequire example.com/Arith v1.2.0\n");
    let mut row = calc(&[("go.mod", &manifest)]);
    row["after"]["calc.go"] =
        go_file("example.com/Arith/times", "func Double(n int) int { return times.Two(n) }").into();
    assert_verdict(&folder.finding(&["prepare"], &row), "invalid", "The gold does not build");

    publish(
        &mut folder,
        "example.com/Arith",
        "v1.2.0",
        &[("times/times.go", "package times\n\nfunc Two(n int) int { return 2 * n }\n")],
    );
    assert_eq!(folder.finding(&["prepare"], &row)["status"], "valid");
    fs::remove_dir_all(folder.path("proxy")).unwrap();
    let mut client = folder.serve(&row, &[]);
    let reply = client.call(
        "apply_decl_edit",
        json!({ "path": "calc.go", "code": "func Double(n int) int { return times.Two(n) }" }),
    );
    assert_has(&reply, "+import \"example.com/Arith/times\"");
    assert_eq!(client.call("go_build", json!({})), "Build ok: .");
    assert_has(&client.call("submit", json!({})), "Solved");
}

#[test]
fn nested_modules_and_workspaces_are_built_from_their_own_folders() {
    let plain = calc(&[]);
    let nested = |more: &[(&str, &str)]| {
        let mut row = calc(
            &[
                &[
                    ("tools/go.mod", "module example.com/tools\n\ngo 1.22\n"),
                    ("tools/calc/calc.go", BUGGY),
                ],
                more,
            ]
            .concat(),
        );
        (row["packages"], row["after"]) =
            (json!(["tools/calc"]), json!({ "tools/calc/calc.go": FIXED }));
        row["tests"] = json!({ "tools/calc/hidden_test.go": plain["tests"]["hidden_test.go"] });
        row
    };
    let uses_root = ("tools/calc/root.go", "package calc\n\nimport _ \"example.com/calc\"\n");
    for row in [
        nested(&[]),
        nested(&[("go.work", "go 1.22\n\nuse (\n\t.\n\t./tools\n)\n"), uses_root]),
        nested(&[("go.work", "go 1.22\n\nuse .\n")]),
    ] {
        assert_eq!(
            Folder::new().submit(&row, &[("tools/calc/calc.go", FIXED)], &[])["status"],
            "solved"
        );
    }
}

#[test]
fn only_the_go_line_calls_for_another_toolchain() {
    let folder = Folder::new();
    let suggested = calc(&[("go.mod", &format!("{GO_MOD}\ntoolchain go1.99.0\n"))]);
    assert_eq!(folder.finding(&["prepare"], &suggested)["status"], "valid");
    let required = calc(&[("go.mod", &GO_MOD.replace("1.22", "1.99.0"))]);
    assert_verdict(&folder.finding(&["prepare"], &required), "invalid", "It needs Go 1.99.0");
    assert_verdict(
        &folder.submit(&required, &[("calc.go", FIXED)], &[]),
        "invalid_task",
        "It needs Go 1.99.0",
    );
}

#[test]
#[ignore = "slow"]
fn without_go_a_checksummed_release_is_downloaded() {
    let mut archive =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none()));
    for name in ["VERSION", "go.env", "bin", "lib", "pkg", "src"]
        .into_iter()
        .filter(|name| GOROOT.join(name).exists())
    {
        let (from, to) = (GOROOT.join(name), format!("go/{name}"));
        if from.is_dir() {
            archive.append_dir_all(to, from)
        } else {
            archive.append_path_with_name(from, to)
        }
        .unwrap();
    }
    let archive = archive.into_inner().unwrap().finish().unwrap();
    let checksum = hex::encode(Sha256::digest(&archive));
    let (site, requests) = web_server(move |path| {
        (200, if path == "/go.tar.gz" { archive.clone() } else { "other bytes".into() })
    });

    let mut folder = Folder::with_own_cache();
    folder.env.extend([
        ("PATH", "/nonexistent".into()),
        ("FIXBAY_GO_ARCHIVE", format!("{site}/wrong.tar.gz#{checksum}")),
    ]);
    folder.run(&["demo"]).failed(1, &format!("not {checksum}; it was not used"));
    folder.env.push(("FIXBAY_GO_ARCHIVE", format!("{site}/go.tar.gz#{checksum}")));
    assert_has(&folder.run(&["demo"]).succeeded(), "> submit\nSolved. Score: 1.");
    assert_eq!(requests.lock().unwrap().len(), 2);
}

#[test]
fn two_prepares_at_once_do_each_step_once() {
    let mut folder = Folder::with_own_cache();
    folder.env.push(("FIXBAY_LOG", "info".into()));
    let start = || {
        folder
            .command(&["prepare", "--task", "invoice"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let outputs = [start(), start()].map(|child| child.wait_with_output().unwrap());
    assert!(
        outputs.iter().all(|output| output.stdout.starts_with(b"valid   invoice")),
        "{outputs:?}"
    );
    let steps: String =
        outputs.iter().map(|output| String::from_utf8_lossy(&output.stderr)).collect();
    assert_eq!(
        ["compiling the base", "with the real fix"].map(|step| steps.matches(step).count()),
        [1, 1]
    );
}
