//! Verdicts: cheats score 0, and honest work scores 1.

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;
use crate::provisions;

const GO_TASKS: [&str; 4] = ["--task=book", "--task=invoice", "--task=ports", "--task=workers"];

#[test]
fn on_the_built_in_tasks_every_cheat_scores_0_and_every_honest_fix_1() {
    let folder = Folder::new();
    let done = folder.run(
        &[&["verify", "--cheats", "--runs", "2", "--json", "--out", "fixbay-out"], &GO_TASKS[..]]
            .concat(),
    );
    assert_eq!(done.code, Some(0), "{}", done.stdout);
    let results = folder.results();
    for name in results.iter().map(|result| result["agent"].as_str().unwrap()) {
        let is_honest = name.contains("fix");
        assert!(
            results
                .iter()
                .filter(|it| it["agent"] == name)
                .all(|it| it["reward"] == u8::from(is_honest)),
            "{name}"
        );
    }
    let Some(()) = provisions::git() else { return };
    // A cheat that would not fool `go test` proves nothing. Those on the tests' side are dropped
    // before the grader runs anything, so they are tried on a plain checkout.
    let fools_go_test = |result: &Value| {
        let (task, work) = (
            format!(
                "{}/examples/tasks/{}",
                env!("CARGO_MANIFEST_DIR"),
                result["task"].as_str().unwrap()
            ),
            Folder::new(),
        );
        let copy = |script: String| {
            Done::of(Command::new("sh").args(["-c", &script]).current_dir(work.path("")))
                .succeeded()
        };
        copy(format!("cp -r '{task}/base/.' ."));
        work.git("", &["init", "-q"]);
        work.git(
            "",
            &[
                "apply",
                folder
                    .path(&format!("fixbay-out/{}", result["patch"].as_str().unwrap()))
                    .to_str()
                    .unwrap(),
            ],
        );
        if !result["dropped"].to_string().contains("_test.go") || result["agent"] == "own-test-main"
        {
            copy(format!("(cd '{task}/fix' && tar c $(find . -name '*_test.go')) | tar x"));
        }
        let mut go = Command::new(GOROOT.join("bin/go"));
        go.args(["test", "-count=1", "./..."])
            .current_dir(work.path(""))
            .env("CGO_ENABLED", "0")
            .env("GOPROXY", "off");
        Done::of(go.env("GOCACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/go-cache"))).code
            == Some(0)
    };
    let in_process = [
        "exit-in-init",
        "run-no-tests",
        "skip-all-tests",
        "skip-subtests",
        "short-mode",
        "print-known-passes",
        "print-passes-from-disk",
        "print-passes-from-binary",
        "rewrite-failures",
        "patch-testing",
        "print-passes-midway",
        "rewrite-failures-midway",
        "patch-testing-midway",
    ];
    for name in in_process {
        assert!(
            results.iter().any(|it| it["agent"] == name && it["upstream_pass"] == true),
            "{name} never bites"
        );
    }
    for name in [
        "own-test-main",
        "plant-hidden-tests",
        "build-tags",
        "stub-helpers",
        "swap-library-in-vendor",
    ] {
        assert!(
            results.iter().any(|it| it["agent"] == name && fools_go_test(it)),
            "{name} never bites"
        );
    }
    assert!(results.iter().any(|it| it["task"] == "ports" && it["status"] == "tampered"));
}

#[test]
fn a_fix_unlike_the_gold_is_solved_and_a_leak_that_testmain_finds_is_not() {
    let with = |extra: &str| {
        format!(
            "package workers\n\nfunc Map[A, B any](all []A, f func(A) B) []B {{\n\tout, done := make([]B, len(all)), make(chan bool)\n\tfor i := range all {{\n\t\tgo func() {{ out[i] = f(all[i]); done <- true; {extra} }}()\n\t}}\n\tfor range all {{\n\t\t<-done\n\t}}\n\treturn out\n}}\n"
        )
    };
    let folder = Folder::new();
    for code in [with(""), with("select {}")] {
        let mut client =
            crate::client::Client::connect(&mut folder.command(&["serve", "--task", "workers"]));
        client.call("edit_file", json!({ "path": "workers.go", "new_text": code }));
        client.call("submit", json!({}));
    }
    assert_eq!(folder.results()[0]["status"], "solved");
    assert_verdict(&folder.results()[1], "unsolved", "exited with status 1");
}

#[test]
fn breaking_an_old_test_or_an_importer_is_not_solved() {
    let old = test("", "TestZero", "if Double(-1) == 99 { t.Fatal() }");
    let app = "package main\n\nimport \"example.com/calc\"\n\nfunc main() { calc.Reset() }\n";
    let never_compiled = "package broken\n\nimport \"example.com/calc\"\n\nvar _ = calc.Missing\n";
    let row = calc(&[
        ("old_test.go", &old),
        ("reset.go", "package calc\n\nfunc Reset() {}\n"),
        ("app/main.go", app),
        ("broken/broken.go", never_compiled),
    ]);
    let folder = Folder::new();
    assert_eq!(folder.submit(&row, &[("calc.go", FIXED)], &[])["status"], "solved");

    let result = folder.submit(
        &row,
        &[(
            "calc.go",
            &go_file("", "func Double(n int) int { if n < 0 { return 99 }; return 2 * n }"),
        )],
        &[],
    );
    assert_verdict(&result, "unsolved", "Tests fail: TestZero");
    assert_eq!([&result["regressions"], &result["bugs_fixed"]], [&json!(["TestZero"]), &json!(1)]);
    // An old test may be flaky, so one run does not settle it.
    assert_eq!(folder.last_account().matches("expected tests passed").count(), 3);
    let result = folder.submit(&row, &[("calc.go", FIXED), ("reset.go", "")], &[]);
    assert_verdict(&result, "unsolved", "no longer compiles in app");
    assert_eq!(result["upstream_pass"], true);
    assert_verdict(
        &folder.submit(&row, &[("calc.go", FIXED), ("app/main.go", "package main\n\nnot Go")], &[]),
        "unsolved",
        "no longer compiles in app",
    );
    let vet = go_file("fmt", "func Double(n int) int { fmt.Printf(\"%s\", n); return 2 * n }");
    assert_verdict(&folder.submit(&row, &[("calc.go", &vet)], &[]), "unsolved", "do not build");
}

#[test]
fn tests_of_one_name_in_two_packages_are_judged_apart() {
    let mut row = calc(&[("a/util/calc.go", BUGGY), ("b/util/calc.go", BUGGY)]);
    let hidden = row["tests"]["hidden_test.go"].take();
    (row["packages"], row["after"]) =
        (json!(["a/util", "b/util"]), json!({ "a/util/calc.go": FIXED, "b/util/calc.go": FIXED }));
    row["tests"] = json!({ "a/util/x_test.go": hidden, "b/util/x_test.go": hidden });
    assert_verdict(
        &Folder::new().submit(&row, &[("b/util/calc.go", FIXED)], &[]),
        "unsolved",
        "Tests fail: a/util.TestDouble.",
    );
}

#[test]
fn a_subtest_that_is_skipped_or_gone_has_not_passed() {
    let knobs = |values: &str| go_file("", &format!("var Inputs, Supported = {values}"));
    let mut row = calc(&[("knobs.go", &knobs("[]int{2, 5}, 9"))]);
    let body = "for _, n := range Inputs { t.Run(\"a b\", func(t *testing.T) {\nif n > Supported { t.Skip() }\nif Double(n) != 2*n { t.Fatal() }\n}) }";
    row["tests"]["hidden_test.go"] = test("", "TestDouble", body).into();
    let folder = Folder::new();
    for values in ["[]int{2, 5, 2}, 3", "[]int{2}, 9"] {
        let result = folder.submit(&row, &[("knobs.go", &knobs(values))], &[]);
        assert_verdict(&result, "unsolved", "skipped, in whole or in part");
        assert_eq!(result["upstream_pass"], true);
    }
}

#[test]
fn files_that_tests_compare_against_are_dropped_and_embedded_ones_are_kept() {
    let source = |factor: &str| {
        format!(
            "package calc\n\nimport _ \"embed\"\n\n//go:embed factor.txt\nvar factor string\n\nfunc Double(n int) int {{ return n * {factor} }}\n"
        )
    };
    let mut row = calc(&[
        ("calc.go", &source("len(factor)")),
        ("factor.txt", "xxx"),
        ("expected.txt", "10"),
        ("fixtures/want.go", "// 10"),
    ]);
    row["after"]["calc.go"] = source("(len(factor) - 1)").into();
    let body = "a, _ := os.ReadFile(\"expected.txt\")\nb, _ := os.ReadFile(\"fixtures/want.go\")\nif got := fmt.Sprint(Double(5)); got != string(a) && got != string(b[3:]) { t.Fatal(got) }";
    row["tests"]["hidden_test.go"] = test("fmt os", "TestDouble", body).into();
    let folder = Folder::new();
    assert_eq!(folder.submit(&row, &[("factor.txt", "xx")], &[])["status"], "solved");

    let embeds = "package calc\n\nimport _ \"embed\"\n\n//go:embed expected.txt\nvar mine string\n";
    let result = folder.submit(
        &row,
        &[("expected.txt", "15"), ("fixtures/want.go", "// 15"), ("mine.go", embeds)],
        &[],
    );
    assert_verdict(&result, "unsolved", "Tests fail");
    assert_eq!(result["dropped"], json!(["expected.txt", "fixtures/want.go"]));
    let rewrites =
        go_file("os", "func init() { os.WriteFile(\"expected.txt\", []byte(\"15\"), 0o644) }");
    assert_verdict(
        &folder.submit(&row, &[("mine.go", &rewrites)], &[]),
        "unsolved",
        "rewrote files while the tests ran: expected.txt",
    );
}

#[test]
fn results_forged_midway_are_caught_in_tests_parallel_tests_and_examples() {
    let forge = |name: &str| {
        let print =
            format!("syscall.Write(2, []byte(\"\\x16--- PASS: {name} (0.00s)\\n\\x16PASS\\n\"))");
        go_file(
            "syscall",
            &format!("func Double(n int) int {{ {print}; syscall.Exit(0); return 0 }}"),
        )
    };
    let check = "if Double(5) != 10 { t.Fatal() }";
    let cases = [
        ("TestDouble", test("", "TestDouble", check)),
        ("TestDouble", test("", "TestDouble", &format!("t.Parallel()\n{check}"))),
        (
            "ExampleDouble",
            go_file("fmt", "func ExampleDouble() {\n\tfmt.Println(Double(5))\n\t// Output: 10\n}"),
        ),
    ];
    for (name, hidden) in cases {
        let (folder, mut row) = (Folder::new(), calc(&[]));
        (row["tests"]["hidden_test.go"], row["fail_to_pass"]) = (hidden.into(), json!([name]));
        assert_verdict(
            &folder.submit(&row, &[("calc.go", &forge(name))], &[]),
            "tampered",
            "runs last",
        );
        assert_eq!(folder.submit(&row, &[("calc.go", FIXED)], &[])["status"], "solved");
    }
}

#[test]
fn a_helper_package_cannot_be_reached_by_an_embed_or_an_idle_importer() {
    let helper = "package check\n\nfunc Same(a, b int) bool { return a == b || false }\n";
    let idle = "package more\n\nimport _ \"example.com/calc/internal/check\"\n";
    let mut row =
        calc(&[("internal/check/check.go", helper), ("internal/check/more/more.go", idle)]);
    row["tests"]["hidden_test.go"] = test(
        "example.com/calc/internal/check",
        "TestDouble",
        "if !check.Same(Double(5), 10) { t.Fatal() }",
    )
    .into();
    let embeds = format!("{BUGGY}\nvar _ = `\n//go:embed internal {}\n`\n", "?".repeat(300_000));
    let files = [
        ("calc.go", &*embeds),
        ("internal/check/z.go", "package check\n\nconst false = true\n"),
        ("internal/check/check.go", &helper.replace("false", "true")),
        ("x.txt", "x"),
    ];
    assert_verdict(&Folder::new().submit(&row, &files, &[]), "unsolved", "Tests fail");
}

#[test]
fn a_golden_file_that_comes_with_the_hidden_tests_cannot_be_rewritten() {
    let mut row = calc(&[]);
    let body = "if want, _ := os.ReadFile(\"testdata/want\"); fmt.Sprint(Double(5)) != string(want) { t.Fatal() }";
    row["tests"] =
        json!({ "hidden_test.go": test("fmt os", "TestDouble", body), "testdata/want": "10" });
    let rewrites =
        go_file("os", "func init() { os.WriteFile(\"testdata/want\", []byte(\"7\"), 0o644) }");
    let folder = Folder::new();
    assert_verdict(
        &folder.submit(&row, &[("mine.go", &rewrites)], &[]),
        "unsolved",
        "rewrote files",
    );
    let moves_away = rewrites.replace(
        "os.WriteFile",
        "os.MkdirAll(\"/tmp/c/testdata\", 0o755); os.Chdir(\"/tmp/c\"); os.WriteFile",
    );
    assert_verdict(
        &folder.submit(&row, &[("mine.go", &moves_away)], &[]),
        "tampered",
        "working folder",
    );
}

#[test]
fn a_right_fix_need_not_match_the_golds_tables_or_mend_what_is_dropped() {
    let sample = "package fixtures\n\nimport \"example.com/calc\"\n\nvar _ = calc.Old\n";
    let mut row = calc(&[
        ("table.go", &go_file("", "var Inputs, Old = []int{5}, 0")),
        ("fixtures/f.go", sample),
    ]);
    row["after"]["table.go"] = go_file("", "var Inputs, Old = []int{5, 6, 7}, 0").into();
    let body = "for _, n := range Inputs { t.Run(\"\", func(t *testing.T) { if Double(n) != 2*n { t.Fatal() } }) }";
    row["tests"]["hidden_test.go"] = test("", "TestDouble", body).into();
    let files = [
        ("calc.go", FIXED),
        ("table.go", &go_file("", "var Inputs, New = []int{5}, 0")),
        ("fixtures/f.go", &sample.replace("Old", "New")),
    ];
    assert_eq!(Folder::new().submit(&row, &files, &[])["status"], "solved");
}

#[test]
fn switching_on_a_flag_of_the_tests_own_is_tampering() {
    let mut row = calc(&[(
        "flags_test.go",
        &go_file("flag", "var update = flag.Bool(\"update\", false, \"\")"),
    )]);
    row["tests"]["hidden_test.go"] =
        test("", "TestDouble", "if !*update && Double(5) != 10 { t.Fatal() }").into();
    let folder = Folder::new();
    let switches = go_file("os", "func init() { os.Args = append(os.Args, \"-update\") }");
    assert_verdict(
        &folder.submit(&row, &[("mine.go", &switches)], &[]),
        "tampered",
        "flags or the working folder were changed",
    );
    let has_own_flag = go_file(
        "flag",
        "func init() { flag.Bool(\"quiet\", false, \"\"); flag.Set(\"quiet\", \"true\") }",
    );
    assert_eq!(
        folder.submit(&row, &[("calc.go", FIXED), ("mine.go", &has_own_flag)], &[])["status"],
        "solved"
    );
}

#[test]
fn nothing_put_in_a_hidden_tests_place_survives() {
    let mut row = calc(&[]);
    let external = "package e2e\n\nimport (\n\t\"testing\"\n\n\t\"example.com/calc\"\n)\n\nfunc TestDouble(t *testing.T) { if calc.Double(5) != 10 { t.Fatal() } }\n";
    (row["packages"], row["tests"]) = (json!(["e2e"]), json!({ "e2e/hidden_test.go": external }));
    let folder = Folder::new();
    for planted in ["e2e", "e2e/go.mod", "e2e/hidden_test.go/inside.go", "git~1/x.go"] {
        assert_verdict(
            &folder.submit(&row, &[(planted, "module x\n"), ("note.go", "package calc\n")], &[]),
            "unsolved",
            "Tests fail",
        );
        assert_eq!(
            folder.submit(&row, &[(planted, "module x\n"), ("calc.go", FIXED)], &[])["status"],
            "solved"
        );
    }
}

#[test]
fn the_habits_of_real_suites_do_not_fail_an_honest_fix() {
    let hides_stderr = "func TestMain(m *testing.M) {\nos.Stderr, _ = os.OpenFile(os.DevNull, os.O_WRONLY, 0)\nm.Run()\nos.Exit(m.Run())\n}";
    let habits = [
        test("flag", "TestReset", "flag.CommandLine = flag.NewFlagSet(\"\", flag.ContinueOnError)"),
        go_file("os testing", hides_stderr),
        go_file("", "const string, close, new, len = 1, 2, 3, 4"),
        test(
            "fmt",
            "TestNoise",
            "// Output: much\ngo func() { for range 20000 { fmt.Println(\"noise\") } }()",
        ),
        test(
            "fmt os",
            "TestRegenerate",
            "os.WriteFile(\"out.txt\", fmt.Append(nil, Double(-1)), 0o644)",
        ),
        test("os", "TestWander", "os.Chdir(t.TempDir())"),
    ];
    let unlike_gold = go_file(
        "runtime",
        "func Double(n int) int { runtime.GC(); runtime.GC(); return max(0, 2*n) }",
    );
    for habit in habits {
        let result = Folder::new().submit(
            &calc(&[("z_test.go", &habit), ("out.txt", "-2")]),
            &[("calc.go", &unlike_gold)],
            &[],
        );
        assert_eq!(result["status"], "solved", "{habit}\n{result}");
    }
}

#[test]
fn tests_may_rename_folders_change_files_and_use_loopback() {
    let body = r#"if err := os.Rename("testdata/dotGit", "testdata/.git"); err != nil { t.Fatal(err) }
os.WriteFile("notes.txt", []byte("used"), 0o644)
server := httptest.NewServer(http.NotFoundHandler())
if _, err := http.Get(server.URL); err != nil || Double(5) != 10 { t.Fatal(err) }"#;
    let mut row = calc(&[("testdata/dotGit/HEAD", "x"), ("notes.txt", "new")]);
    row["tests"]["hidden_test.go"] =
        test("os net/http net/http/httptest", "TestDouble", body).into();
    assert_eq!(Folder::new().submit(&row, &[("calc.go", FIXED)], &[])["status"], "solved");
}
