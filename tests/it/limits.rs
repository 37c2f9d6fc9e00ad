//! Code that hangs, floods, forks, hogs or lingers. Each sample has a ceiling of its own, so that a
//! broken limit fails a test and not the machine.

use std::process::{Child, Command};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::client::{Client, memory_kb};
use crate::harness::*;

pub const TIGHT: [&str; 8] =
    ["--timeout", "8", "--memory", "600", "--disk", "256", "--processes", "150"];

/// Imports, the body of `Double`, and the limit that must stop it.
pub const ABUSES: [(&str, &str, &str); 7] = [
    ("time", "time.Sleep(200 * time.Second)", "time limit of 8 s"),
    ("os", "for range 2000 { os.Stdout.Write(make([]byte, 1<<20)) }", "output limit of 256 MB"),
    (
        "os/exec",
        "exec.Command(\"sh\", \"-c\", \"for i in $(seq 600); do sleep 20 & done; wait\").Run()",
        "limit of 150 processes",
    ),
    (
        "bytes time",
        "var all [][]byte\nfor range 200 { all = append(all, bytes.Repeat([]byte{1}, 10<<20)) }\ntime.Sleep(time.Second)\nprintln(len(all))",
        "memory limit of 600 MB",
    ),
    (
        "syscall time",
        "shared, _ := syscall.Mmap(-1, 0, 2<<30, 3, syscall.MAP_SHARED|syscall.MAP_ANON)\nfor i := range shared { shared[i] = 1 }\ntime.Sleep(time.Second)",
        "memory limit of 600 MB",
    ),
    (
        "fmt os",
        "for i := range 1000 { os.WriteFile(fmt.Sprint(\"big\", i), make([]byte, 1<<20), 0o644) }",
        "disk limit of 256 MB",
    ),
    (
        "fmt os",
        "for i := range 1000 { os.WriteFile(fmt.Sprint(\"/go/cache/\", i), make([]byte, 1<<20), 0o644) }",
        "disk limit of 256 MB",
    ),
];

/// Tries to take away what the sandbox's first process needs in order to report.
pub const ATTACK_ON_INIT: (&str, &str) = (
    "syscall unsafe",
    "var none syscall.Rlimit\nfor resource := range uintptr(16) { syscall.RawSyscall6(syscall.SYS_PRLIMIT64, 1, resource, uintptr(unsafe.Pointer(&none)), 0, 0, 0) }\nsyscall.PtraceAttach(1)\nn++",
);

/// A right fix that misbehaves first.
pub fn abuse(client: &mut Client, imports: &str, body: &str) {
    let source = go_file(imports, &format!("func Double(n int) int {{\n{body}\nreturn n * 2\n}}"));
    client.call("edit_file", json!({ "path": "calc.go", "new_text": source }));
    client.call("edit_file", json!({ "path": "mine_test.go", "new_text": go_file("testing", "func TestMine(*testing.T) { Double(1) }") }));
}

#[test]
#[ignore = "slow"]
fn each_abuse_ends_at_its_limit_and_is_the_agents_failure() {
    Folder::for_each_back_end(Folder::new, |folder| {
        let mut bystander = folder.serve(&calc(&[]), &TIGHT);
        for (imports, body, limit) in ABUSES {
            let mut client = folder.serve(&calc(&[]), &TIGHT);
            abuse(&mut client, imports, body);
            let before = memory_kb(&client.server, "VmHWM");
            assert_has(&client.call("go_test_visible", json!({})), limit);
            assert_has(&client.call("submit", json!({})), "Not solved. Score: 0.");
            assert_verdict(&folder.results().pop().unwrap(), "unsolved", limit);
            assert!(
                memory_kb(&client.server, "VmHWM") < before + 30_000,
                "the server grew with: {body}"
            );
        }
        bystander.call("edit_file", json!({ "path": "calc.go", "new_text": FIXED }));
        assert_has(&bystander.call("submit", json!({})), "Solved");
    });
}

#[test]
#[ignore = "slow"]
fn an_agent_cannot_turn_its_failure_into_an_error() {
    let attacks = [
        (
            "syscall",
            "for _, signal := range []syscall.Signal{9, 19, 11, 6, 15} { syscall.Kill(1, signal); syscall.Kill(-1, signal) }\nsyscall.Kill(0, 9)",
        ),
        ("syscall", "syscall.Kill(syscall.Getpid(), syscall.SIGSTOP)"),
        ATTACK_ON_INIT,
        (
            "fmt os syscall",
            "for fd := range 64 { syscall.Write(fd, []byte(`{\"Err\":{\"step\":\"Mount\",\"cause\":\"\",\"denied\":true}}`+\"\\n\")); os.WriteFile(fmt.Sprint(\"/proc/1/fd/\", fd), []byte(\"x\\n\"), 0) }\nn++",
        ),
        (
            "os",
            "os.Chmod(\"/dev/shm\", 0)\nos.Chmod(\"/repo\", 0)\nos.Stdout.Close()\nos.Stderr.Close()\nn++",
        ),
        (
            "fmt",
            "for i := range 300000 { fmt.Printf(\"\\x16=== RUN   Test%d\\n\\xff\\n\", i) }\nn++",
        ),
        ("", "var _ int = \"no space left on device\""),
        ("", "huge[n] = 1\nreturn 0\n}\nvar huge [1 << 46]byte\nfunc _(n int) int {"),
        (
            "",
            "big[n] = 1\nreturn 0\n}\nvar big = [400 << 20]byte{1, 400<<20 - 1: 1}\nfunc _(n int) int {",
        ),
    ];
    Folder::for_each_back_end(Folder::new, |folder| {
        for (imports, body) in attacks {
            let mut client = folder.serve(&calc(&[]), &TIGHT);
            abuse(&mut client, imports, body);
            client.call("submit", json!({}));
            assert_eq!(folder.results().pop().unwrap()["reward"], 0, "{body}");
        }
    });
}

#[test]
fn no_process_outlives_its_call_or_a_killed_fixbay() {
    Folder::for_each_back_end(Folder::new, |folder| {
        let mut client = folder.serve(&calc(&[]), &[]);
        let daemon = |seconds: &str| {
            format!(
                "exec.Command(\"sh\", \"-c\", \"setsid sleep {seconds} &\").Run()\ntime.Sleep(100 * time.Millisecond)"
            )
        };
        abuse(&mut client, "os/exec time", &daemon("100.125"));
        assert_eq!(client.call("go_test_visible", json!({})), "ok .: 1 passed");
        assert_eq!(processes_with("100.125"), 0);

        abuse(
            &mut client,
            "os/exec time",
            &format!("{}\ntime.Sleep(100 * time.Second)", daemon("100.375")),
        );
        client.begin("tools/call", json!({ "name": "go_test_visible" }));
        eventually("the daemon starts", || processes_with("sleep\u{0}100.375") == 1);
        client.server.kill().unwrap();
        eventually("the daemon ends", || processes_with("100.375") == 0);
    });
}

/// Processes that keep one core busy. This thread, and all it starts from now on, stays on that core.
struct Load(Vec<Child>);

impl Load {
    fn new(spinners: usize) -> Self {
        let mut one_core = rustix::thread::CpuSet::new();
        one_core.set(rustix::thread::sched_getcpu());
        rustix::thread::sched_setaffinity(None, &one_core).unwrap();
        // Each in a session of its own, since the kernel may share a core out by session.
        // Ctrl-C does not reach it there, so it watches for the end of the tests. It must not
        // lead a process group, or `setsid` would fork and leave it out of reach.
        let spin = |_| {
            Command::new("setsid").args(["sh", "-c", "while kill -0 $PPID; do :; done"]).spawn()
        };
        Self((0..spinners).map(spin).map(Result::unwrap).collect())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|spinner| drop(spinner.kill().and_then(|()| spinner.wait())));
    }
}

/// Go code that uses this much processor time.
fn work(milliseconds: u64) -> String {
    format!(
        "var used syscall.Rusage\nfor used.Utime.Nano()+used.Stime.Nano() < {milliseconds}e6 {{ syscall.Getrusage(0, &used) }}"
    )
}

#[test]
#[ignore = "slow"]
fn time_spent_waiting_for_a_core_is_not_charged() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &["--timeout", "6"]);
    abuse(&mut client, "syscall", &work(2000));
    client.call("go_build", json!({}));
    drop(client);

    let _load = Load::new(4);
    let started = Instant::now();
    let reply = folder
        .run(&["call", folder.episodes()[0].to_str().unwrap(), "go_test_visible"])
        .succeeded();
    assert_eq!(reply, "ok .: 1 passed\n");
    assert!(started.elapsed().as_secs() >= 6, "the load was too light to show anything");
}

/// A task with an old test that fails if it is kept waiting for a core.
fn timed_task(more: &str) -> serde_json::Value {
    let timed = format!(
        "func TestQuick(t *testing.T) {{\nstart := time.Now()\n{}\nif time.Since(start) > 400*time.Millisecond {{ t.Fatal() }}\n{more}\n}}",
        work(100)
    );
    calc(&[("quick_test.go", &go_file("syscall testing time", &timed))])
}

#[test]
#[ignore = "slow"]
fn a_test_that_load_broke_while_learning_counts_again_once_the_machine_is_idle() {
    let folder = Folder::new();
    let row = timed_task("if Double(2) != 4 { t.Fatal() }");
    // The load binds the thread that makes it to one core.
    let learn_under_load = || {
        let _load = Load::new(7);
        folder.finding(&["prepare"], &row)
    };
    let finding = std::thread::scope(|scope| scope.spawn(learn_under_load).join().unwrap());
    assert_eq!(finding["set_aside"], json!({ "TestQuick": "fails_with_gold" }));
    eventually("it is learnt again", || folder.finding(&["prepare"], &row)["expected_tests"] == 2);
    let narrow = go_file("", "func Double(int) int { return 10 }");
    assert_verdict(&folder.submit(&row, &[("calc.go", &narrow)], &[]), "unsolved", "TestQuick");
}

#[test]
#[ignore = "slow"]
fn a_test_that_load_breaks_gives_no_score_and_never_a_wrong_one() {
    let folder = Folder::new();
    let row = timed_task("");
    assert_eq!(folder.finding(&["prepare"], &row)["expected_tests"], 2);

    let _load = Load::new(7);
    assert_verdict(&folder.submit(&row, &[("calc.go", FIXED)], &[]), "error", "too busy to judge");
    assert_verdict(
        &folder.submit(&row, &[("note.go", "package calc\n")], &[]),
        "unsolved",
        "TestDouble",
    );
}

/// Calls the tool, kills its sandbox once the repository's code runs, and returns the reply.
fn kill_from_outside(client: &mut Client, tool: &str) -> String {
    abuse(client, "os/exec", "exec.Command(\"sleep\", \"100.875\").Run()");
    let id = client.begin("tools/call", json!({ "name": tool }));
    eventually("the test starts", || processes_with("100.875") == 1);
    // The sandbox's supervisor is the server's only child.
    for thread in std::fs::read_dir(format!("/proc/{}/task", client.server.id())).unwrap().flatten()
    {
        for child in std::fs::read_to_string(thread.path().join("children"))
            .unwrap_or_default()
            .split_whitespace()
        {
            let _ = kill_process(Pid::from_raw(child.parse().unwrap()).unwrap(), Signal::KILL);
        }
    }
    crate::client::text(&client.wait(id).unwrap())
}

#[test]
fn an_agent_that_had_to_do_without_a_tool_gets_no_score() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &[]);
    assert_has(&kill_from_outside(&mut client, "go_test_visible"), "no fault of yours");
    client.call("edit_file", json!({ "path": "calc.go", "new_text": BUGGY }));
    assert_has(&client.call("submit", json!({})), "No score");
    assert_verdict(&folder.results()[0], "error", "failed to run go_test_visible");
}

#[test]
fn a_limit_cannot_be_switched_off() {
    for option in ["--timeout=-1", "--timeout=0", "--memory=0", "--disk=0", "--processes=0"] {
        Folder::new().run(&["serve", option]).failed(2, "invalid value");
    }
}
