//! Real MCP clients and checkers, each in a network namespace with only loopback. They are large,
//! so `.ci/clients` installs them and runs these tests.

use std::collections::BTreeSet;

use crate::harness::*;

/// What a client may offer its model besides fixbay's tools. None reads files or reaches the web.
const HARMLESS: [&str; 5] = [
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "read_mcp_resource",
    "request_user_input",
    "DeferredToolPlaceholder",
];

const KEYS: [&str; 3] = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"];

fn solves_with_no_tool_of_its_own(preset: &str, base_url: &str) {
    let folder = Folder::new();
    let script = format!(
        "python3 '{PYTHON_TESTS}/scripted_model.py' 8000 tools & model=$!; sleep 1; mkdir home; \
         HOME=$PWD/home {BINARY} run --task book --out fixbay-out --agent-cmd {preset} --model scripted --base-url {base_url} --max-seconds 120; \
         kill $model; cat fixbay-out/episodes/*/agent.txt"
    );
    let mut shell = folder.offline(&script);
    shell.envs(KEYS.map(|name| (name, "not-a-real-key")));
    assert_has(&Done::of(&mut shell).succeeded(), "Solved: 1 of 1");
    let result = &folder.results()[0];
    assert!(result["sealed"] == true && result["ended"] == "submitted", "{result}");
    assert_offered_no_tool_of_its_own(&folder);
}

fn assert_offered_no_tool_of_its_own(folder: &Folder) {
    let offered = std::fs::read_to_string(folder.path("tools")).unwrap();
    let own: BTreeSet<_> = offered
        .lines()
        .filter(|tool| !tool.contains("fixbay") && !HARMLESS.iter().any(|it| tool.ends_with(it)))
        .collect();
    assert_eq!(own, BTreeSet::new());
}

#[test]
#[ignore = "needs .ci/clients"]
fn opencode() {
    solves_with_no_tool_of_its_own("opencode", "http://127.0.0.1:8000/v1");
}

#[test]
#[ignore = "needs .ci/clients"]
fn claude_code() {
    solves_with_no_tool_of_its_own("claude", "http://127.0.0.1:8000");
}

#[test]
#[ignore = "needs .ci/clients"]
fn codex() {
    solves_with_no_tool_of_its_own("codex", "http://127.0.0.1:8000/v1");
}

#[test]
#[ignore = "needs .ci/clients"]
fn gemini_cli() {
    solves_with_no_tool_of_its_own("gemini", "http://127.0.0.1:8000");
}

/// Runs `checks` with an episode's address in `$url`.
fn against_an_episode(task: &str, options: &str, checks: &str) -> Done {
    let folder = Folder::new();
    let script = format!(
        "export FIXBAY_TOKEN=token HOME=$PWD; {BINARY} serve --http 8000 {options} & server=$!; trap 'kill $server' EXIT; sleep 1; set -e; \
         url=$(curl -sf -H 'Authorization: Bearer token' -d '{{\"task\": \"{task}\"}}' localhost:8000/episodes | grep -o 'http://[^\"]*mcp'); {checks}"
    );
    Done::of(folder.offline(&script).env("FIXBAY_ENV", crate::provisions::pytest().unwrap()))
}

#[test]
#[ignore = "needs .ci/clients"]
fn the_conformance_suites_general_scenarios_pass() {
    let scenarios = "server-initialize ping tools-list prompts-list server-sse-multiple-streams dns-rebinding-protection http-header-validation";
    let checks = format!(
        "for scenario in {scenarios}; do conformance server --url $url --scenario $scenario; done"
    );
    println!("{}", against_an_episode("book", "", &checks).succeeded());
}

#[test]
#[ignore = "needs .ci/clients"]
fn inspectors_strict_check_accepts_every_tool() {
    let checks = "mcp-inspector --cli $url --transport http --method tools/list --strict 2>&1";
    for (task, options, tool) in [
        ("book", "", "go_build"),
        ("spans", "", "py_build"),
        ("book", "--setting bash", "\"bash\""),
    ] {
        let printed = against_an_episode(task, options, checks).succeeded();
        assert_has(&printed, tool);
        assert!(!printed.to_lowercase().contains("warning"), "{printed}");
    }
}

#[test]
#[ignore = "needs .ci/clients"]
fn each_client_solves_a_task_under_its_printed_configuration() {
    let provider = r#"{"provider":{"m":{"npm":"@ai-sdk/openai-compatible","options":{"baseURL":"http://127.0.0.1:8000/v1"},"models":{"m":{}}}}}"#;
    let starts = [
        ("claude", ".mcp.json", "ANTHROPIC_BASE_URL=$url claude -p --tools '' --strict-mcp-config --mcp-config .mcp.json --allowedTools mcp__fixbay".to_owned()),
        ("codex", "config.toml", r#"CODEX_HOME=$PWD codex exec --skip-git-repo-check -m m -c model_provider=m -c "model_providers.m={name='m',base_url='$url/v1',env_key='OPENAI_API_KEY'}""#.into()),
        ("gemini", ".gemini/settings.json", r#"echo '{"security":{"auth":{"selectedType":"gemini-api-key"}}}' > ~/.gemini/settings.json; echo Fix it | GEMINI_CLI_TRUST_WORKSPACE=true GOOGLE_GEMINI_BASE_URL=$url gemini -m m"#.into()),
        ("opencode", "opencode.json", format!("OPENCODE_CONFIG_CONTENT='{provider}' opencode run -m m/m")),
    ];
    for (client, file, start) in starts {
        let folder = Folder::new();
        let script = format!(
            "python3 '{PYTHON_TESTS}/scripted_model.py' 8000 tools & model=$!; sleep 1; url=http://127.0.0.1:8000; \
             mkdir -p home/.gemini work/.gemini; export HOME=$PWD/home; {BINARY} config {client} --task book > work/{file}; \
             cd work; echo Fix it | {start}; kill $model"
        );
        let done =
            Done::of(folder.offline(&script).envs(KEYS.map(|name| (name, "not-a-real-key"))));
        assert!(
            folder.results().iter().any(|it| it["status"] == "solved"),
            "{client}: {}{}",
            done.stdout,
            done.stderr
        );
        assert_offered_no_tool_of_its_own(&folder);
    }
}
