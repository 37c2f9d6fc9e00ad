//! Reading task files: as people save them, from the Hub, and when they are wrong.

use serde_json::{Value, json};

use crate::harness::{Folder, calc, calc_at, web_server};

fn published() -> Value {
    let mut row = calc_at(&"a0".repeat(20));
    let rest = json!({ "body": null, "src_files": ["calc.go"], "test_files": ["hidden_test.go"], "parent_status": "test_fail", "before": {}, "gold_patch": "", "size": { "patch_lines": 1 } });
    row.as_object_mut().unwrap().extend(rest.as_object().unwrap().clone());
    row
}

const LISTING: &str = "acme__calc@f1f1f1f1  test_fail      Double is wrong\ncalc                                Double is wrong\n";

#[test]
fn a_file_as_people_save_it_gives_the_same_tasks() {
    let rows = [published(), calc(&[])];
    let forms = [
        format!("{}\n{}\n", rows[0], rows[1]),
        format!("\u{feff}{}\r\n\r\n  \r\n{}", rows[0], rows[1]),
        format!("\n{:#}\n", json!(rows)),
        format!("{:#}\n{:#}\n", rows[0], rows[1]),
    ];
    let folder = Folder::new();
    for form in forms {
        folder.write("tasks.jsonl", form);
        assert_eq!(folder.run(&["tasks", "tasks.jsonl"]).succeeded(), LISTING);
    }
}

#[test]
fn a_bad_row_is_named_by_file_line_and_cause() {
    let with = |field: &str, value: Value| {
        let mut row = published();
        row[field] = value;
        row.to_string()
    };
    let cases = [
        (published().to_string()[..90].to_owned(), "the row is cut short"),
        ("{\"repo\": nope}".into(), "not valid JSON"),
        ("7".into(), "a row must be a JSON object"),
        (format!("{}{}", "{\"a\":".repeat(100_000), "1"), "the row is cut short"),
        (json!({ "title": "x" }).to_string(), "not a go-swe-bench row"),
        (
            json!({ "instance_id": "x", "problem_statement": "y" }).to_string(),
            "this is a SWE-bench row",
        ),
        (with("packages", json!(".")), "`packages`: invalid type"),
        (with("packages", json!([])), "`packages` is empty"),
        (with("packages", json!(["../up"])), "`packages`: \"../up\" leads outside"),
        (with("after", json!({ "/etc/passwd": "" })), "`after`: \"/etc/passwd\" leads outside"),
        (
            with("tests", json!({ "a/../../x_test.go": "" })),
            "`tests`: \"a/../../x_test.go\" leads outside",
        ),
        (with("after", json!({ "other.go": "" })), "`after` has no text for calc.go"),
        (with("repo", json!("../acme")), "`repo` must be one folder name"),
        (with("parent", json!("--upload-pack=x")), "`parent` must be a full commit id"),
        (with("sha", json!("f1")), "`sha` must be a full commit id"),
        (calc(&[]).to_string(), "the task calc is already at tasks.jsonl: line 1"),
    ];
    let folder = Folder::new();
    for (row, cause) in cases {
        let mut after = calc(&[]);
        after["id"] = "after".into();
        folder.write("tasks.jsonl", format!("{}\n\n{row}\n{after}\n", calc(&[])));
        folder.run(&["tasks", "tasks.jsonl"]).failed(2, &format!("tasks.jsonl: line 3: {cause}"));
    }
    folder.write("tasks.jsonl", b"\n{\"subject\": \"caf\xe9\"}");
    folder.run(&["tasks", "tasks.jsonl"]).failed(2, "tasks.jsonl: line 2: not UTF-8");
    folder.write("tasks.jsonl", "\n");
    folder.run(&["tasks", "tasks.jsonl"]).failed(2, "there are no tasks");
    folder.run(&["tasks", "absent.jsonl"]).failed(2, "absent.jsonl: No such file");
    std::fs::File::create(folder.path("huge.jsonl")).unwrap().set_len(3 << 30).unwrap();
    folder.run(&["tasks", "huge.jsonl"]).failed(2, "larger than the limit of 2 GB");
}

#[test]
fn a_unique_part_of_an_id_chooses_a_task() {
    let folder = Folder::new();
    folder.write_rows("tasks.jsonl", &[published(), calc(&[])]);
    let chosen = |part| folder.run(&["tasks", "tasks.jsonl", "--json", "--task", part]);
    assert_eq!(chosen("f1f1").lines()[0]["task"], "acme__calc@f1f1f1f1");
    assert_eq!(chosen("calc").lines()[0]["task"], "calc");
    chosen("alc").failed(2, "`alc` is in several ids");
    chosen("calk").failed(2, "tasks.jsonl: no task has `calk` in its id; did you mean `calc`?");
    folder.run(&["serve", "tasks.jsonl"]).failed(2, "choose it with --task");
}

#[test]
fn the_hub_is_asked_once_and_its_token_stays_with_it() {
    let (storage, storage_requests) =
        web_server(|_| (200, format!("{}\n{}\n", published(), calc(&[])).into()));
    let (hub, hub_requests) = web_server(move |path| match path {
        "/datasets/guildlm/go-swe-bench-v0/resolve/main/go_swe_bench_v0.jsonl" => {
            (302, format!("{}/blob", storage.replace("127.0.0.1", "localhost")).into())
        }
        "/datasets/a/b/resolve/main/data/page.jsonl" => (200, "<html>".into()),
        _ => (404, Vec::new()),
    });
    let mut folder = Folder::with_own_cache();
    folder.env.extend([("HF_ENDPOINT", hub), ("HF_TOKEN", "hub-secret".into())]);
    for source in ["hf:guildlm/go-swe-bench-v0", "hf:guildlm/go-swe-bench-v0/go_swe_bench_v0.jsonl"]
    {
        assert_eq!(folder.run(&["tasks", source]).succeeded(), LISTING);
    }
    assert!(
        matches!(&hub_requests.lock().unwrap()[..], [only] if only.contains("Bearer hub-secret"))
    );
    assert!(
        matches!(&storage_requests.lock().unwrap()[..], [only] if !only.contains("hub-secret"))
    );
    folder.run(&["tasks", "hf:a/b/absent.jsonl"]).failed(2, "the Hub answered 404");
    folder.run(&["tasks", "hf:a/b/data/page.jsonl"]).failed(2, "line 1: not valid JSON");
    folder.run(&["tasks", "hf:a/b"]).failed(2, "name a file");
}
