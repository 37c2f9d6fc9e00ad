//! A running `serve --http`, and a bare client for it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

pub const TOKEN: &str = "token-for-tests";

pub struct Served {
    pub process: Child,
    pub url: String,
    agent: ureq::Agent,
}

impl Served {
    pub fn start(serve: &mut Command) -> Self {
        let mut process = serve.env("FIXBAY_TOKEN", TOKEN).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = lines.next().unwrap();
        std::thread::spawn(move || lines.for_each(|line| eprintln!("{line}")));
        // The server may close a connection whose request it refused unread, so none is used twice.
        let config = ureq::Agent::config_builder().max_idle_connections(0);
        let agent = config.http_status_as_error(false).proxy(None).build().into();
        Self { process, url: first.strip_prefix("listening on ").expect(&first).into(), agent }
    }

    /// The status and body of an answer. `url` may be a path on this server.
    pub fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> (u16, String) {
        let url = if url.starts_with('/') { format!("{}{url}", self.url) } else { url.into() };
        let request = headers.iter().fold(
            ureq::http::Request::builder().method(method).uri(url),
            |request, (name, value)| request.header(*name, *value),
        );
        let mut answer = self.agent.run(request.body(body).unwrap()).unwrap();
        (answer.status().as_u16(), answer.body_mut().read_to_string().unwrap())
    }

    pub fn control(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, text) = self.send(
            method,
            path,
            &[("Authorization", &format!("Bearer {TOKEN}"))],
            &body.to_string(),
        );
        assert!(status < 300, "{status} {text}");
        serde_json::from_str(&text).unwrap_or_default()
    }

    /// Starts an episode, and returns its control path and its MCP URL.
    pub fn episode(&self, task: &str) -> (String, String) {
        let started = self.control("POST", "/episodes", json!({ "task": task }));
        (
            format!("/episodes/{}", started["id"].as_str().unwrap()),
            started["mcp_url"].as_str().unwrap().into(),
        )
    }

    pub fn try_call(
        &self,
        url: &str,
        more: &[(&str, &str)],
        tool: &str,
        arguments: Value,
    ) -> (u16, String) {
        let body = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": tool, "arguments": arguments } });
        let headers = [
            ("Content-Type", "application/json"),
            ("Accept", "application/json, text/event-stream"),
        ];
        self.send("POST", url, &[&headers, more].concat(), &body.to_string())
    }

    pub fn call(&self, url: &str, tool: &str, arguments: Value) -> String {
        let (_, events) = self.try_call(url, &[], tool, arguments);
        let last =
            events.lines().rev().find_map(|line| line.strip_prefix("data: ")).expect(&events);
        crate::client::text(&serde_json::from_str::<Value>(last).unwrap()["result"])
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
