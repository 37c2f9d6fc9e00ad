//! Holds 1,000 episodes open on one `serve --http`, and times `read_file` while builds run.

#[allow(dead_code)]
#[path = "../tests/it/client.rs"]
mod client;
#[allow(dead_code)]
#[path = "../tests/it/http_client.rs"]
mod http_client;

use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::http_client::Served;

const EPISODES: usize = 1000;
/// Episodes that edit and build without a pause, and so always fill the line for the cores.
const BUILDERS: usize = 50;
const READS: usize = 5000;

fn main() {
    let out = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut serve = Command::new(env!("CARGO_BIN_EXE_fixbay"));
    let server =
        Served::start(serve.args(["serve", "--http=0", "--max-calls=0", "--out"]).arg(out.path()));
    server.episode("invoice");
    let started = Instant::now();
    let urls: Vec<String> = (0..EPISODES).map(|_| server.episode("invoice").1).collect();
    println!(
        "starting an episode: {:.1} ms",
        started.elapsed().as_secs_f64() * 1000.0 / EPISODES as f64
    );
    let edit = |url: &str, number: usize| {
        server.call(url, "edit_file", json!({ "path": "extra/extra.go", "new_text": format!("package extra\n\nconst N = {number}\n") }))
    };
    urls.iter().for_each(|url| drop(edit(url, 0)));

    let (is_done, builds) = (AtomicBool::new(false), AtomicUsize::new(0));
    let (mut times, built) = std::thread::scope(|scope| {
        for url in &urls[..BUILDERS] {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    edit(url, builds.load(Ordering::Relaxed) + 1);
                    assert!(
                        server
                            .call(url, "go_build", json!({ "packages": ["./..."] }))
                            .starts_with("Build ok")
                    );
                    builds.fetch_add(1, Ordering::Relaxed);
                }
            });
        }
        std::thread::sleep(Duration::from_secs(1));
        let read = |url: &String| {
            std::thread::sleep(Duration::from_millis(2));
            let started = Instant::now();
            assert!(server.call(url, "read_file", json!({ "path": "go.mod" })).contains("module"));
            started.elapsed().as_secs_f64() * 1000.0
        };
        let times: Vec<f64> = urls[BUILDERS..].iter().cycle().take(READS).map(read).collect();
        is_done.store(true, Ordering::Relaxed);
        (times, builds.load(Ordering::Relaxed))
    });
    times.sort_by(f64::total_cmp);
    let [median, p99] = [READS / 2, READS * 99 / 100].map(|place| times[place]);
    println!(
        "read_file during {built} builds: median {median:.2} ms, p99 {p99:.2} ms, worst {:.1} ms",
        times[READS - 1]
    );
    println!(
        "peak memory with {EPISODES} open episodes: {} MB",
        client::memory_kb(&server.process, "VmHWM") / 1024
    );
}
