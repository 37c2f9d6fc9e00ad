//! Tests run as they would in a plain checkout, and a task that cannot judge says why.

use std::process::Command;

use serde_json::json;

use crate::environments::{bash, site_packages};
use crate::harness::*;
use crate::{provisions, walk};

#[test]
fn go_tests_have_a_repository_a_deadline_and_one_file_system() {
    let Some(()) = provisions::git() else { return };
    let body = r#"must := func(err error) { t.Helper(); if err != nil { t.Fatal(err) } }
must(exec.Command("git", "fsck").Run())
if _, isSet := t.Deadline(); !isSet { t.Fatal("no deadline") }
must(os.Rename(t.TempDir(), "moved"))
must(os.Rename("data", "moved/data"))
must(os.Rename("moved/data", "data"))
if os.Mkdir("/elsewhere", 0o755) == nil { t.Fatal("the root can be written") }"#;
    let old = test("os os/exec", "TestCheckout", body);
    let row = calc(&[("old_test.go", &old), ("data/file", "")]);
    Folder::for_each_back_end(Folder::new, |folder| {
        let mut client = folder.serve(&row, &[]);
        client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
        assert_eq!(client.call("go_test_visible", json!({})), "ok .: 1 passed");
        assert_has(&client.call("submit", json!({})), "Solved");
        assert_eq!(folder.results()[0]["test_counts"]["others_passed"], 1);
    });
}

#[test]
fn python_tests_can_rename_folders_and_find_no_emptied_one() {
    let Some(folder) = walk::folder() else { return };
    let test = format!(
        "import importlib.util, os, tempfile\n{}    os.rename('data', tempfile.mkdtemp() + '/data')\n    assert not importlib.util.find_spec('old')\n",
        walk::TEST
    );
    let base = [("calc.py", walk::BUGGY), ("data/file", "x"), ("old/mod.py", "x = 1\n")];
    let mut row = walk::row(
        &base,
        &[(&[("calc.py", walk::FIXED), ("tests/test_calc.py", &test)], &[walk::TARGET])],
    );
    let removal = "diff --git a/old/mod.py b/old/mod.py\ndeleted file mode 100644\n--- a/old/mod.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-x = 1\n";
    row["bugs"][0]["gold_patch"] =
        format!("{}{removal}", row["bugs"][0]["gold_patch"].as_str().unwrap()).into();
    assert_verdict(
        &folder.submit(&row, &[("calc.py", walk::FIXED), ("old/mod.py", "")], &[]),
        "solved",
        "",
    );
}

#[test]
fn bash_keeps_the_same_changes_in_a_small_tree_and_a_large_one() {
    for files in [0, 1001] {
        let mut row = calc(&[("a/b/one", "1"), ("a/two", "2"), ("file", "3"), ("keep/four", "4")]);
        (0..files).for_each(|number| row["files"][format!("many/{number}")] = json!(""));
        let folder = Folder::new();
        let mut client = folder.serve(&row, &["--setting=bash"]);
        bash(
            &mut client,
            "rm -r a/b file && mkdir file && mv a/two file && mv keep kept && echo 5 >> kept/four",
        );
        let seen = bash(&mut client, "git status --short --no-renames -uall && cat kept/four");
        let wanted = "exit code 0\n D a/b/one\n D a/two\n D file\n D keep/four\n?? file/two\n?? kept/four\n45";
        assert_eq!(seen, wanted, "with {files} more files");
    }
}

fn environment_under_tmp() -> Option<(tempfile::TempDir, std::path::PathBuf)> {
    let programs = provisions::environment(&[provisions::PYTEST])?;
    let home = tempfile::tempdir_in("/tmp").unwrap();
    let venv = home.path().join("venv");
    Done::of(Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(&venv)).succeeded();
    let site = site_packages(&venv.join("bin"));
    Done::of(Command::new("cp").arg("-rT").args([site_packages(&programs), site])).succeeded();
    Done::of(Command::new("chmod").args(["-R", "a+rX"]).arg(home.path())).succeeded();
    Some((home, venv))
}

#[test]
fn a_package_that_leaves_the_users_environment_costs_no_score() {
    let Some((home, venv)) = environment_under_tmp() else { return };
    let installed = site_packages(&venv.join("bin")).join("needed/part.py");
    std::fs::create_dir(installed.parent().unwrap()).unwrap();
    std::fs::write(&installed, "").unwrap();
    let test = format!("{}    import needed.part\n", walk::TEST);
    let written = [("calc.py", walk::FIXED), ("tests/test_calc.py", &test)];
    let row = walk::row(&[("calc.py", walk::BUGGY)], &[(&written, &[walk::TARGET])]);
    let folder = Folder::new();
    let options = ["--env", venv.to_str().unwrap()];
    folder.finding(&["prepare", options[0], options[1]], &row);
    let mut client = folder.serve(&row, &options);
    client.call("edit_file", json!({ "path": "calc.py", "new_text": walk::FIXED }));
    std::fs::rename(&installed, home.path().join("away")).unwrap();
    let reply = client.call("submit", json!({}));
    assert!(!reply.contains("Score:"), "{reply}");
    assert_eq!(folder.results()[0]["reward"], json!(null));
}

#[test]
fn bash_works_with_an_environment_under_tmp() {
    let Some((_home, venv)) = environment_under_tmp() else { return };
    let folder = Folder::new();
    let mut client =
        folder.serve(&walk::calc(&[]), &["--setting=bash", "--env", venv.to_str().unwrap()]);
    assert_eq!(
        bash(&mut client, "sed -i 's/n + 2/n * 2/' calc.py; echo kept > /tmp/note"),
        "exit code 0"
    );
    assert_eq!(bash(&mut client, "cat /tmp/note"), "exit code 0\nkept");
    assert_has(&client.call("submit", json!({})), "Solved");
}

#[test]
fn tests_do_not_compile_if_the_code_does_not() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &[]);
    client.call(
        "edit_file",
        json!({ "path": "broken.go", "new_text": "package calc\nvar x int = \"\"\n" }),
    );
    let reply = client.request("tools/call", json!({ "name": "go_build", "arguments": {} }));
    let data = &reply["_meta"]["fixbay"];
    assert_eq!(*data, json!({ "ok": false, "tests_compile": false }), "{reply}");
}

#[test]
fn a_gold_that_vet_dislikes_is_graded_without_vet() {
    let sloppy = go_file("fmt", "func Show() { fmt.Printf(\"%s\", 1) }");
    let result = Folder::new().submit(&calc(&[("show.go", &sloppy)]), &[("calc.go", FIXED)], &[]);
    assert_verdict(&result, "solved", "");
}

#[test]
fn an_invalid_task_shows_its_cause_and_what_the_gold_printed() {
    let folder = Folder::new();
    let with_cgo = "package calc\n\n// int two() { return 2; }\nimport \"C\"\n\nfunc two() int { return int(C.two()) }\n";
    let stub = "//go:build !cgo\n\npackage calc\n\nfunc two() int { panic(\"a stub\") }\n";
    let cases = [
        (vec![("c.go", with_cgo)], "undefined: two"),
        (vec![("c.go", with_cgo), ("stub.go", stub)], "panic: a stub"),
    ];
    for (files, printed) in cases {
        let mut row = calc(&files);
        row["after"]["calc.go"] = FIXED.replace("* 2", "* two()").into();
        let finding = folder.finding(&["prepare"], &row);
        assert_verdict(&finding, "invalid", "It uses cgo, which is off here, in example.com/calc.");
        assert_has(finding["output"].as_str().unwrap(), printed);
        folder.run(&["prepare", "tasks.jsonl"]).failed(1, printed);
        folder.submit(&row, &[("calc.go", FIXED)], &[]);
        assert_has(&folder.last_account(), printed);
    }
}

#[test]
fn the_test_data_of_a_go_task_with_bugs_is_the_tasks_own() {
    let Some(()) = provisions::git() else { return };
    let body = "if want, _ := os.ReadFile(\"test.txt\"); fmt.Sprint(Double(5)) != string(want) { t.Fatal() }";
    let checks = test("fmt os", "TestDouble", body);
    let wanting = |want| {
        let written = [("calc.go", FIXED), ("calc_test.go", &*checks), ("test.txt", want)];
        walk::row(
            &[("go.mod", GO_MOD), ("calc.go", BUGGY)],
            &[(&written, &["calc_test.go::TestDouble"])],
        )
    };
    let folder = Folder::new();
    assert_verdict(&folder.finding(&["prepare"], &wanting("10")), "valid", "");
    assert_verdict(&folder.finding(&["prepare"], &wanting("11")), "invalid", "TestDouble fails");
}
