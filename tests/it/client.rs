//! A bare MCP client on a child's standard streams, for tests and benchmarks that need to control
//! each message.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

pub struct Client {
    pub server: Child,
    output: BufReader<ChildStdout>,
    last_id: u64,
    /// The result of `initialize`.
    pub greeting: Value,
    pub notifications: Vec<Value>,
}

impl Client {
    pub fn connect(serve: &mut Command) -> Self {
        let mut server = serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(server.stdout.take().unwrap());
        // Through the test runner, which shows it only if the test fails.
        if let Some(log) = server.stderr.take() {
            let lines = BufReader::new(log).lines().map_while(Result::ok);
            std::thread::spawn(|| lines.for_each(|line| eprintln!("{line}")));
        }
        let mut client =
            Self { server, output, last_id: 0, greeting: Value::Null, notifications: Vec::new() };
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "test", "version": "1" } });
        client.greeting = client.request("initialize", hello);
        client.send(json!({ "method": "notifications/initialized" }));
        client
    }

    /// A server that has died is noticed when its reply is read.
    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let _ = self.server.stdin.as_ref().unwrap().write_all(format!("{message}\n").as_bytes());
    }

    /// Sends a request without waiting, and returns its id.
    pub fn begin(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(json!({ "id": self.last_id, "method": method, "params": params }));
        self.last_id
    }

    /// The result of a request; `None` if the server ended first.
    pub fn wait(&mut self, id: u64) -> Option<Value> {
        loop {
            let mut line = String::new();
            self.output.read_line(&mut line).ok().filter(|_| line.ends_with('\n'))?;
            let mut message: Value = serde_json::from_str(&line).unwrap();
            if message["id"] == id {
                assert!(message["error"].is_null(), "{message}");
                return Some(message["result"].take());
            }
            self.notifications.push(message);
        }
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        self.wait(id).expect("the server ended")
    }

    /// The reply's text, after `refused: ` if it is an error.
    pub fn call(&mut self, tool: &str, arguments: Value) -> String {
        text(&self.request("tools/call", json!({ "name": tool, "arguments": arguments })))
    }
}

/// A field of /proc/PID/status, in kB.
pub fn memory_kb(process: &Child, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
        .unwrap()
}

pub fn text(result: &Value) -> String {
    let text = result["content"][0]["text"].as_str().unwrap();
    assert!(text.len() <= 10_000, "a reply of {} bytes", text.len());
    format!("{}{text}", if result["isError"] == true { "refused: " } else { "" })
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
