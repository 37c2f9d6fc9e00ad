//! Runs the binary in a folder of its own, over a cache that all tests share.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs};

use fixbay_sandboxes::host;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::client::Client;

pub const BINARY: &str = env!("CARGO_BIN_EXE_fixbay");

pub const PYTHON_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python");

/// Toolchains and the compiled standard library are kept between runs. All else is made afresh.
pub static CACHE: LazyLock<PathBuf> = LazyLock::new(|| {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
    for shelf in fs::read_dir(cache.join("v1")).into_iter().flatten().flatten() {
        if !["standard", "toolchains"].iter().any(|kept| shelf.file_name() == *kept) {
            host::remove_tree(&shelf.path()).unwrap();
        }
    }
    let done = Command::new(BINARY)
        .args(["prepare", "--task", "book", "--cache"])
        .arg(&cache)
        .output()
        .unwrap();
    assert!(done.status.success(), "{done:?}");
    cache
});

/// The Go that fixbay uses: the installed one, or the one that it downloaded.
pub static GOROOT: LazyLock<PathBuf> = LazyLock::new(|| {
    let checks = Folder::new().run(&["doctor", "--json"]).lines();
    let go =
        checks.iter().find(|check| check["check"] == "go").unwrap()["detail"].as_str().unwrap();
    let downloaded = || {
        fs::read_dir(CACHE.join("v1/toolchains"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path()
            .join("go")
    };
    go.split_once(" in ").map_or_else(downloaded, |(_, root)| root.into())
});

pub struct Folder {
    root: TempDir,
    pub cache: PathBuf,
    pub env: Vec<(&'static str, String)>,
}

pub struct Done {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        let root = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // No test may reach past loopback, whatever a fixture's go.mod says.
        Self {
            root,
            cache: CACHE.clone(),
            env: vec![
                ("GOPROXY", "off".into()),
                ("GOSUMDB", "off".into()),
                ("UV_DEFAULT_INDEX", "http://127.0.0.1:1".into()),
            ],
        }
    }

    /// Runs a test of the sandbox once for each back end.
    pub fn for_each_back_end(new: fn() -> Self, test: impl Fn(Self)) {
        for sandbox in crate::provisions::back_ends() {
            let mut folder = new();
            folder.env.push(("FIXBAY_SANDBOX", sandbox.into()));
            test(folder);
        }
    }

    /// With a cache that has only the toolchain and the standard library.
    pub fn with_own_cache() -> Self {
        let mut folder = Self::new();
        folder.cache = folder.path("cache");
        seed_cache(&folder.cache);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn write_rows(&self, name: &str, rows: &[Value]) {
        self.write(name, rows.iter().map(|row| format!("{row}\n")).collect::<String>());
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(arguments)
            .current_dir(&self.root)
            .env("FIXBAY_CACHE", &self.cache)
            .envs(self.env.clone())
            .stderr(Stdio::piped());
        command
    }

    /// A shell script in a network namespace that has only loopback.
    pub fn offline(&self, script: &str) -> Command {
        let mut command = Command::new("unshare");
        command.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
        command.args(["--net", "sh", "-c", &format!("ip link set lo up || exit; {script}")]);
        command
            .current_dir(&self.root)
            .env("FIXBAY_CACHE", &self.cache)
            .envs(self.env.clone())
            .env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Done {
        Done::of(&mut self.command(arguments))
    }

    pub fn serve(&self, row: &Value, options: &[&str]) -> Client {
        self.write_rows("tasks.jsonl", std::slice::from_ref(row));
        Client::connect(self.command(&["serve", "tasks.jsonl"]).args(options))
    }

    /// The result of submitting these files, each of them written or, if empty, deleted.
    pub fn submit(&self, row: &Value, files: &[(&str, &str)], options: &[&str]) -> Value {
        let mut client = self.serve(row, options);
        for (path, text) in files {
            let reply = client.call(
                "edit_file",
                json!({ "path": path, "new_text": text, "delete": text.is_empty() }),
            );
            assert!(!reply.starts_with("refused"), "{reply}");
        }
        client.call("submit", json!({}));
        self.results().pop().unwrap()
    }

    /// What `verify` or `prepare` finds for one row. Other tests can make the machine too busy to tell.
    pub fn finding(&self, command: &[&str], row: &Value) -> Value {
        self.write_rows("tasks.jsonl", std::slice::from_ref(row));
        let ask = |_| {
            let done = self.run(&[command, &["tasks.jsonl", "--json"]].concat());
            done.lines().pop().unwrap_or_else(|| panic!("{}", done.stderr))
        };
        let is_settled = |finding: &Value| !finding.to_string().contains("on a busy machine");
        (0..20).map(ask).find(is_settled).expect("the machine stayed busy")
    }

    pub fn results(&self) -> Vec<Value> {
        json_lines(&fs::read_to_string(self.path("fixbay-out/results.jsonl")).unwrap_or_default())
    }

    /// The grader's account of the latest result.
    pub fn last_account(&self) -> String {
        let episode = self.results().pop().unwrap()["episode"].as_str().unwrap().to_owned();
        fs::read_to_string(self.path(&format!("fixbay-out/{episode}/grader.txt"))).unwrap()
    }

    /// The episodes' folders, oldest first as far as their names tell.
    pub fn episodes(&self) -> Vec<PathBuf> {
        let mut folders: Vec<_> = fs::read_dir(self.path("fixbay-out/episodes"))
            .unwrap()
            .map(|it| it.unwrap().path())
            .collect();
        folders.sort();
        folders
    }

    /// Commits these files in a new repository, and returns the commit's id.
    pub fn commit(&self, repository: &str, files: &[(&str, &str)]) -> String {
        files.iter().for_each(|(path, text)| self.write(&format!("{repository}/{path}"), text));
        self.git(repository, &["init", "-q"]);
        self.git(repository, &["add", "-A"]);
        self.git(repository, &["commit", "-qm", "work"]);
        self.git(repository, &["rev-parse", "HEAD"])
    }

    pub fn git(&self, repository: &str, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path(repository)).env("GIT_CONFIG_GLOBAL", "/dev/null");
        Done::of(
            git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(arguments),
        )
        .succeeded()
        .trim()
        .into()
    }
}

pub fn seed_cache(cache: &Path) {
    for shelf in
        ["v1/standard", "v1/toolchains"].into_iter().filter(|shelf| CACHE.join(shelf).exists())
    {
        host::link_tree(&CACHE.join(shelf), &cache.join(shelf)).unwrap();
    }
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let [stdout, stderr] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Self { code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn failed(self, code: i32, message: &str) {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        assert_has(&(self.stdout + &self.stderr), message);
    }

    pub fn lines(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}")))
        .collect()
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "expected {wanted:?} in:\n{text}");
}

#[track_caller]
pub fn assert_verdict(result: &Value, status: &str, reason: &str) {
    assert_eq!(result["status"], status, "{result}");
    assert_has(result["reason"].as_str().unwrap_or_default(), reason);
}

#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(90), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// How many processes on this machine have `marker` in their command line.
pub fn processes_with(marker: &str) -> usize {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .flat_map(|entry| fs::read(entry.path().join("cmdline")));
    lines.filter(|line| String::from_utf8_lossy(line).contains(marker)).count()
}

pub const GO_MOD: &str = "module example.com/calc\n\ngo 1.22\n";
pub const BUGGY: &str = "package calc\n\nfunc Double(n int) int { return n + 2 }\n";
pub const FIXED: &str = "package calc\n\nfunc Double(n int) int { return n * 2 }\n";

/// A Go file of package `calc` with these imports.
pub fn go_file(imports: &str, code: &str) -> String {
    let imports: String =
        imports.split_whitespace().map(|path| format!("import {path:?}\n")).collect();
    format!("package calc\n\n{imports}\n{code}\n")
}

/// A task whose `Double` adds two. `more` adds to its base, or replaces files in it.
pub fn calc(more: &[(&str, &str)]) -> Value {
    let hidden = go_file(
        "testing",
        "func TestDouble(t *testing.T) {\n\tif Double(5) != 10 {\n\t\tt.Fatal(Double(5))\n\t}\n}",
    );
    let mut row = json!({
        "id": "calc", "subject": "Double is wrong", "packages": ["."], "fail_to_pass": ["TestDouble"],
        "files": { "go.mod": GO_MOD, "calc.go": BUGGY }, "after": { "calc.go": FIXED }, "tests": { "hidden_test.go": hidden },
    });
    more.iter().for_each(|(path, text)| row["files"][path] = json!(text));
    row
}

/// `calc` as a published row, whose base is `parent` in the repository `acme__calc`.
pub fn calc_at(parent: &str) -> Value {
    let mut row = calc(&[]);
    row.as_object_mut().unwrap().retain(|field, _| field != "id" && field != "files");
    (row["repo"], row["parent"], row["sha"]) =
        (json!("acme__calc"), json!(parent), json!("f1".repeat(20)));
    row
}

/// A web server on loopback. `answer` gets each request's path and gives a status and a body, or
/// for a redirect its target, or for a 429 the seconds to wait.
/// Returns the server's URL and the requests that it has had.
pub fn web_server(
    answer: impl Fn(&str) -> (u16, Vec<u8>) + Send + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    json_server(move |path, _| answer(path))
}

/// Like [`web_server`], and `answer` also gets the request's body.
pub fn json_server(
    answer: impl Fn(&str, Value) -> (u16, Vec<u8>) + Send + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, requests) =
        (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
    let log = requests.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = (&mut reader)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            log.lock().unwrap().push(head.join("\n"));
            let length = head.iter().find_map(|line| {
                line.to_lowercase().strip_prefix("content-length: ")?.parse().ok()
            });
            let mut sent = vec![0; length.unwrap_or(0)];
            // The client may have been killed in mid-request.
            if head.is_empty() || reader.read_exact(&mut sent).is_err() {
                continue;
            }
            let (status, body) = answer(
                head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default(),
                serde_json::from_slice(&sent).unwrap_or_default(),
            );
            let header = match status {
                302 => format!("Location: {}\r\n", String::from_utf8_lossy(&body)),
                429 => format!("Retry-After: {}\r\n", String::from_utf8_lossy(&body)),
                _ if body.starts_with(b"{\"choices") || body.starts_with(b"{\"content") => {
                    "Content-Type: application/json\r\n".into()
                }
                _ => String::new(),
            };
            let head = format!(
                "HTTP/1.1 {status} X\r\n{header}Content-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (url, requests)
}

/// A Go file of package `calc` with one test.
pub fn test(imports: &str, name: &str, body: &str) -> String {
    go_file(&format!("testing {imports}"), &format!("func {name}(t *testing.T) {{\n{body}\n}}"))
}
