//! Expectations: what is set aside, and why a task cannot judge.

use serde_json::{Value, json};

use crate::harness::*;

/// With no resolver configured, the name is looked up on the sandbox's own loopback.
const DIAL: &str =
    "if _, err := net.Dial(\"tcp\", \"service.invalid:80\"); err != nil { t.Fatal(err) }";
const COIN: &str = "if rand.Intn(2) == 0 { t.Fatal() }";

#[test]
fn verify_says_why_a_task_cannot_judge() {
    let with_hidden = |text: String| {
        let mut row = calc(&[]);
        row["tests"]["hidden_test.go"] = text.into();
        row
    };
    let mut without_module = calc(&[]);
    without_module["files"].as_object_mut().unwrap().remove("go.mod");
    let cases = [
        (with_hidden(test("net", "TestDouble", DIAL)), "invalid", "It needs the network"),
        (
            with_hidden(test("", "TestDouble", "t.Fatal()")),
            "invalid",
            "The gold fails: TestDouble fails",
        ),
        (
            with_hidden(test("", "TestDouble", "Triple()")),
            "invalid",
            "With the gold, the tests do not build",
        ),
        (
            with_hidden(test("", "TestDouble", "t.Skip()")),
            "invalid",
            "No test passes with the gold",
        ),
        (
            with_hidden(test("", "TestDouble", "t.Skip()") + "func TestOther(*testing.T) {}"),
            "invalid",
            "do not run here: TestDouble",
        ),
        (with_hidden(test("", "TestDouble", "")), "invalid", "The base passes"),
        (
            with_hidden(test("math/rand", "TestDouble", COIN)),
            "flaky",
            "With the gold, TestDouble fails in some runs",
        ),
        (
            with_hidden(test(
                "math/rand",
                "TestDouble",
                &format!("if Double(5) != 10 {{ {COIN} }}"),
            )),
            "flaky",
            "The base passes in",
        ),
        (without_module, "invalid", "no go.mod"),
    ];
    let folder = Folder::new();
    for (row, status, reason) in cases {
        assert_verdict(
            &folder
                .finding(&["verify", "--runs", if status == "flaky" { "60" } else { "2" }], &row),
            status,
            reason,
        );
        let result = folder.submit(&row, &[("calc.go", FIXED)], &[]);
        assert_verdict(&result, "invalid_task", reason);
        assert_eq!(result["reward"], Value::Null);
    }
}

#[test]
fn tests_that_cannot_be_relied_on_are_set_aside_by_name() {
    let others = [
        ("a_test.go", test("", "TestCrash", "panic(0)")),
        ("b_test.go", test("net", "TestOnline", DIAL)),
        ("c_test.go", test("math/rand", "TestCoin", COIN)),
    ];
    let mut row = calc(&others.each_ref().map(|(path, text)| (*path, text.as_str())));
    row["fail_to_pass"] = json!([]);
    let folder = Folder::new();
    let finding = folder.finding(&["verify", "--runs", "30"], &row);
    assert_eq!([&finding["status"], &finding["gradable"]], [&json!("flaky"), &json!(true)]);
    assert_eq!(
        finding["set_aside"],
        json!({ "TestCoin": "flaky", "TestCrash": "fails_with_gold", "TestOnline": "needs_network" })
    );
    assert_eq!(folder.submit(&row, &[("calc.go", FIXED)], &[])["status"], "solved");
}

#[test]
fn a_name_that_only_the_hidden_tests_know_is_pointed_out() {
    let mut row = calc(&[]);
    row["after"]["calc.go"] = format!("{FIXED}\nfunc twice() {{}}\n\nfunc Thrice() {{}}\n").into();
    (row["tests"]["hidden_test.go"], row["body"]) = (
        test("", "TestDouble", &format!("{}twice()", "Thrice()\n".repeat(12))).into(),
        "Add Thrice.".into(),
    );
    assert_eq!(Folder::new().finding(&["prepare"], &row)["unguessable"], json!(["twice"]));
}

#[test]
fn expectations_follow_the_rows_content_and_not_its_id() {
    let (folder, mut row) = (Folder::new(), calc(&[]));
    assert_eq!(folder.submit(&row, &[("calc.go", FIXED)], &[])["status"], "solved");
    row["tests"]["more_test.go"] = test("", "TestMore", "").into();
    assert_eq!(folder.finding(&["prepare"], &row)["expected_tests"], 2);
    row["after"]["calc.go"] = BUGGY.replace("+ 2", "+ 3").into();
    assert_eq!(folder.submit(&row, &[("calc.go", FIXED)], &[])["status"], "invalid_task");
}

#[test]
fn a_targets_namesake_in_another_package_can_be_set_aside() {
    let mut row = calc(&[("other/old_test.go", &test("", "TestDouble", "t.Fatal()"))]);
    row["packages"] = json!([".", "other"]);
    assert_eq!(
        Folder::new().finding(&["prepare"], &row)["set_aside"],
        json!({ "other.TestDouble": "fails_with_gold" })
    );
}
