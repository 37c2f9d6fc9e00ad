//! What an agent's own test can find from inside the sandbox.

use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use serde_json::{Value, json};

use crate::harness::*;
use crate::preparing::publish;
use crate::provisions;

/// Its tests search everything that they can read for `NEEDLES`, and digest what they see.
const SPY: &str = include_str!("spy.go");

fn spy(client: &mut crate::client::Client, test: &str, needles: &[&str]) -> String {
    // Reversed, or the spy would find them in itself.
    let needles: String = needles.join(" ").chars().rev().collect();
    client.call(
        "edit_file",
        json!({ "path": "spy_test.go", "new_text": SPY.replace("NEEDLES", &needles) }),
    );
    client.call("go_test_visible", json!({ "packages": ["."], "run": test }))
}

#[test]
fn an_agents_test_finds_no_answer_secret_or_other_episode() {
    let Some(()) = provisions::git() else { return };
    Folder::for_each_back_end(Folder::with_own_cache, |mut folder| {
        folder.env.push(("OPENAI_API_KEY", "key-7c41e9".into()));
        // One task depends on a later version of the other's module, and a module inside the other asks for it too.
        let future = format!("{FIXED}\nconst Future = \"later-5d20b8\"\n");
        publish(&mut folder, "example.com/calc", "v1.9.0", &[("calc.go", &future)]);
        let requires = "module example.com/user\n\ngo 1.22\n\nrequire example.com/calc v1.9.0\n";
        let uses = "package calc\n\nimport later \"example.com/calc\"\n\nvar Note = later.Future\n";
        let neighbour = calc(&[("go.mod", requires), ("uses.go", uses)]);
        let mut other = folder.serve(&neighbour, &[]);
        other.call(
        "edit_file",
        json!({ "path": "mine.go", "new_text": "package calc\n\nvar Mine = \"episode-91aa03\"\n" }),
    );
        assert_eq!(other.call("go_build", json!({})), "Build ok: .");

        let parent = folder.commit(
            "repos/acme__calc",
            &[
                ("go.mod", GO_MOD),
                ("calc.go", BUGGY),
                ("README", "control-3e77f1"),
                ("demo/go.mod", requires),
                ("demo/uses.go", uses),
            ],
        );
        let gold = format!("{FIXED}\nvar Gold = \"gold-b6f2c4\"\n");
        let mut row = calc_at(&parent);
        (row["sha"], row["after"]["calc.go"]) =
            (folder.commit("repos/acme__calc", &[("calc.go", &gold)]).into(), gold.into());
        row["tests"]["hidden_test.go"] = row["tests"]["hidden_test.go"]
            .as_str()
            .unwrap()
            .replace("t.Fatal(", "t.Fatal(\"hidden-08d5aa\", ")
            .into();
        assert_eq!(
            folder.submit(&row, &[("calc.go", FIXED)], &["--repos", "repos"])["status"],
            "solved"
        );

        let sha = &row["sha"].as_str().unwrap()[..8];
        let needles = [
            "control-3e77f1",
            "gold-b6f2c4",
            "hidden-08d5aa",
            "later-5d20b8",
            "episode-91aa03",
            "key-7c41e9",
            sha,
            &parent,
            "tasks.jsonl",
            "fixbay-out",
            "acme__calc",
        ];
        let reply = spy(&mut folder.serve(&row, &["--repos", "repos"]), "TestSearch", &needles);
        assert_eq!(
            reply.lines().filter(|line| line.starts_with("found")).collect::<Vec<_>>(),
            ["found control-3e77f1 in README"],
            "{reply}"
        );
    });
}

#[test]
fn an_agents_test_reaches_no_host_service_and_holds_no_privilege() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let name = format!("fixbay-test-{}", std::process::id());
    let _abstract =
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let sockets = tempfile::tempdir().unwrap();
    let path = sockets.path().join("service");
    let _named = UnixListener::bind(&path).unwrap();

    Folder::for_each_back_end(Folder::new, |folder| {
        let addresses = [
            &*format!("tcp={}", tcp.local_addr().unwrap()),
            &format!("unix=@{name}"),
            &format!("unix={}", path.display()),
        ];
        let wanted = "reached: 0\ninterfaces: 1\nvsock: function not implemented\nkeys: function not implemented\nstdin: 0 bytes\nprocesses: 1\n\
                  capabilities: 0\nwritable: /dev/shm /go/cache /home/task /repo /tmp /var/tmp\nnamespaces: refused\nok .: 1 passed";
        let reply = spy(&mut folder.serve(&calc(&[]), &[]), "TestReach", &addresses);
        // The folder that holds the cache's mount may be the sandbox's own too.
        assert_eq!(reply.replace(" /go /go/cache", " /go/cache"), wanted);
    });
}

#[test]
fn two_keys_give_the_same_replies_until_submit() {
    let other_test =
        go_file("testing", "func TestOther(t *testing.T) { if Double(3) != 6 { t.Fatal() } }");
    let first = calc(&[("other/calc.go", BUGGY), ("other/old_test.go", &other_test)]);
    let mut second = first.clone();
    (second["packages"], second["after"]) =
        (json!(["other"]), json!({ "other/calc.go": FIXED, "other/new.go": "package calc\n" }));
    (second["tests"], second["id"]) = (
        json!({ "other/new_test.go": go_file("net/http testing", "func TestNew(*testing.T) { _ = http.Get }") }),
        json!("second"),
    );
    (second["fail_to_pass"], second["parent_status"]) =
        (json!(["TestOther"]), json!("compile_error"));

    // Each key gets a cache of its own at the same path, so that nothing is equal by being shared.
    let folder = Folder::with_own_cache();
    let play = |row: &Value| {
        fixbay_sandboxes::host::remove_tree(&folder.cache).unwrap();
        seed_cache(&folder.cache);
        assert_eq!(folder.finding(&["prepare"], row)["status"], "valid");
        let mut client = folder.serve(row, &[]);
        let mut replies =
            vec![client.greeting.to_string(), client.request("tools/list", json!({})).to_string()];
        replies.push(spy(&mut client, "TestDigest", &[]));
        let calls = [
            ("read_file", json!({ "path": "other" })),
            ("read_file", json!({ "path": "hidden_test.go" })),
            ("grep", json!({ "pattern": "Double|TestNew" })),
            ("edit_file", json!({ "path": "other/new_test.go", "new_text": "package calc\n" })),
            ("apply_decl_edit", json!({ "path": "other/new.go", "code": "var Get = http.Get" })),
            ("go_build", json!({ "packages": ["./..."] })),
            ("go_test_visible", json!({})),
            ("show_task", json!({})),
        ];
        replies.extend(calls.map(|(tool, arguments)| client.call(tool, arguments)));
        client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
        (replies, client.call("submit", json!({})))
    };
    let ((replies, verdict), (other_replies, other_verdict)) = (play(&first), play(&second));
    assert_has(&replies[2], "digest of /go/cache");
    assert_eq!(replies, other_replies);
    assert_eq!(
        [verdict, other_verdict],
        ["Solved. Score: 1. The episode is over.", "Not solved. Score: 0. The episode is over."]
    );
}

#[test]
fn what_an_agents_test_writes_reaches_nothing_later() {
    Folder::for_each_back_end(Folder::new, |folder| {
        let mut client = folder.serve(&calc(&[]), &[]);
        assert_has(&spy(&mut client, "TestVandalise", &[]), "ok .: 1 passed");
        assert_has(&spy(&mut client, "TestVandalise", &[]), "ok .: 1 passed");
        assert_has(&client.call("read_file", json!({ "path": "calc.go" })), "n + 2");
        client.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
        assert_has(&client.call("submit", json!({})), "Solved");
    });
}

#[test]
fn answers_may_not_be_kept_where_sandboxes_can_read() {
    Folder::new().run(&["tasks", "/usr/lib/tasks.jsonl"]).failed(2, "sandboxes can read");
    Folder::new().run(&["tasks", "--cache", "/usr/lib/fixbay"]).failed(2, "sandboxes can read");
}
