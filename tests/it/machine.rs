//! Other users, full disks, and hosts that forbid what a sandbox needs. Each such host is made in
//! namespaces of the test's own, with util-linux's `unshare`.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::json;

use crate::client::Client;
use crate::harness::*;
use crate::limits::{ABUSES, TIGHT, abuse};
use crate::provisions;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Runs a shell script in a mount namespace of its own, with the binary as `$0`.
fn in_own_mounts(folder: &Folder, script: &str) -> Done {
    let mut command = Command::new("unshare");
    command
        .args([if is_root() { "-m" } else { "-rm" }, "sh", "-c", script, BINARY])
        .current_dir(folder.path(""));
    Done::of(command.env("FIXBAY_CACHE", &folder.cache).envs(folder.env.clone()))
}

#[test]
fn task_code_never_runs_as_the_hosts_root() {
    let folder = Folder::new();
    let mut client = folder.serve(&calc(&[]), &[]);
    abuse(&mut client, "os/exec", "exec.Command(\"sleep\", \"100.625\").Run()");
    client.begin("tools/call", json!({ "name": "go_test_visible" }));
    eventually("the test starts", || processes_with("100.625") == 1);
    let mut processes = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
    let sleeper = processes
        .find(|process| {
            fs::read(process.join("cmdline")).is_ok_and(|line| line.ends_with(b"100.625\0"))
        })
        .unwrap();
    let user = if is_root() { 65534 } else { rustix::process::geteuid().as_raw() };
    assert_has(
        &fs::read_to_string(sleeper.join("status")).unwrap(),
        &format!("Uid:\t{user}\t{user}\t{user}\t{user}"),
    );
}

/// Without root there are usually no cgroups either, so this is also the watchdog's test.
#[test]
#[ignore = "slow"]
fn an_ordinary_user_gets_the_same_verdicts_and_limits() {
    const USER: u32 = 54321;
    let home = tempfile::tempdir().unwrap();
    fs::copy(BINARY, home.path().join("fixbay")).unwrap();
    fs::write(home.path().join("tasks.jsonl"), calc(&[]).to_string()).unwrap();
    let copy = "mkdir -p cache/v1 && cp -a \"$0/v1/standard\" cache/v1 && cp -rL \"$1\" go && chown -R \"$2\" .";
    let owner = if is_root() { USER } else { rustix::process::geteuid().as_raw() };
    Done::of(
        Command::new("sh")
            .args(["-c", copy])
            .args([&*CACHE, &*GOROOT])
            .arg(owner.to_string())
            .current_dir(&home),
    )
    .succeeded();
    let fixbay = |arguments: &[&str]| {
        let mut command = Command::new(home.path().join("fixbay"));
        command
            .args(arguments)
            .current_dir(&home)
            .env_clear()
            .env("FIXBAY_CACHE", "cache")
            .env("HOME", home.path());
        command
            .env("PATH", format!("{}/go/bin:/usr/bin:/bin", home.path().display()))
            .env("GOPROXY", "off");
        if is_root() {
            command.uid(USER).gid(USER);
        }
        command
    };

    let report = Done::of(&mut fixbay(&["doctor"])).succeeded();
    assert_has(
        &report,
        if is_root() {
            "memory by a watchdog, processes by a resource limit"
        } else {
            "the current user"
        },
    );
    assert_has(&Done::of(&mut fixbay(&["demo"])).succeeded(), "Solved");
    let mut client = Client::connect(fixbay(&["serve", "tasks.jsonl"]).args(TIGHT));
    for (imports, body, limit) in ABUSES {
        abuse(&mut client, imports, body);
        assert_has(&client.call("go_test_visible", json!({})), limit);
    }
    abuse(&mut client, crate::limits::ATTACK_ON_INIT.0, crate::limits::ATTACK_ON_INIT.1);
    assert_has(&client.call("submit", json!({})), "Not solved. Score: 0.");
    drop(client);
    assert_has(&Done::of(&mut fixbay(&["gc", "--max-size", "0"])).succeeded(), "Freed");
}

#[test]
fn a_host_that_forbids_a_sandbox_is_told_how_to_allow_it() {
    let Some(()) = provisions::git().and(provisions::patch()) else { return };
    let folder = Folder::new();
    assert_has(&folder.run(&["doctor"]).succeeded(), "ok   sandbox starts");
    let forbid = "unshare -r sh -c 'echo 0 > /proc/sys/user/max_user_namespaces && exec \"$0\" \"$1\"' \"$0\"";
    for command in ["doctor", "serve", "prepare"] {
        in_own_mounts(&folder, &format!("{forbid} {command}"))
            .failed(1, "sudo sysctl user.max_user_namespaces=");
    }
    in_own_mounts(&folder, "mount --bind /dev/null /proc/version && \"$0\" doctor")
        .failed(1, "--security-opt systempaths=unconfined");
    // An overlay on an overlay cannot carry a third.
    let stack = "mkdir t && mount -t tmpfs t t && cd t && mkdir l a au aw b bu bw \
                 && mount -t overlay o -o lowerdir=l,upperdir=au,workdir=aw a && mount -t overlay o -o lowerdir=a,upperdir=bu,workdir=bw b";
    in_own_mounts(&folder, &format!("{stack} && \"$0\" doctor --cache b/cache"))
        .failed(1, "Pass --cache with a folder on ext4");
}

#[test]
fn a_seccomp_filter_like_dockers_is_recognised() {
    use seccompiler::{
        BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
        SeccompRule,
    };
    let folder = Folder::new();
    let new_user = libc::CLONE_NEWUSER as u64;
    let condition = SeccompCondition::new(
        0,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::MaskedEq(new_user),
        new_user,
    )
    .unwrap();
    let rules = [(libc::SYS_clone, vec![SeccompRule::new(vec![condition]).unwrap()])].into();
    let denial = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        denial,
        std::env::consts::ARCH.try_into().unwrap(),
    )
    .unwrap();
    // A filter binds one thread and what it starts.
    let filtered = || {
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();
        folder.run(&["doctor"])
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
        .failed(1, "as Docker's default one does");
}

#[test]
fn a_full_disk_loses_no_edit_and_makes_no_wrong_verdict() {
    let folder = Folder::with_own_cache();
    folder.write_rows("tasks.jsonl", &[calc(&[])]);
    folder.write("fix.json", json!({ "path": "calc.go", "new_text": FIXED }).to_string());
    folder.write(
        "spoil.json",
        json!({ "path": "calc.go", "new_text": "x".repeat(100_000) }).to_string(),
    );
    let script = r#"
        fill() { cat /dev/zero > disk/filler 2> /dev/null; }
        mkdir disk && mount -t tmpfs -o size=700m disk disk && cp -a cache disk/ && export FIXBAY_CACHE=disk/cache || exit 9
        for spare in 0 40K 1M 4M; do
            fill; truncate -s -$spare disk/filler; "$0" prepare tasks.jsonl | grep -v '^valid' | cut -c1-5 | sort -u
        done 2> /dev/null | sort -u
        rm disk/filler
        "$0" prepare tasks.jsonl | cut -c1-5
        episode=$("$0" start tasks.jsonl --out disk/out)
        "$0" call "$episode" edit_file - < fix.json | head -1
        fill
        "$0" call "$episode" edit_file - < spoil.json 2>&1 | grep -o 'No space left'
        truncate -s -200K disk/filler
        "$0" call "$episode" submit 2>&1 | grep -o 'No space left'
        rm disk/filler
        "$0" call "$episode" submit
        wc -l < disk/out/results.jsonl
    "#;
    let wanted = "error\nvalid\nEdited calc.go\nNo space left\nNo space left\nSolved. Score: 1. The episode is over.\n1\n";
    assert_eq!(in_own_mounts(&folder, script).succeeded(), wanted);
}
