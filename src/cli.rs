//! The command line's grammar. What each command does is in `commands`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};

use crate::agents::AgentOptions;
use crate::agents::clients::Client;
use crate::protocols::{Extractor, ProtocolOptions};
use crate::runs::Shard;
use crate::settings::{EnvChoice, Rules, SandboxKind, Setting, Settings};
use crate::task::Selection;

pub const DEFAULT_OUT: &str = "fixbay-out";
/// Codex waits 300 s for a call.
pub const DEFAULT_CALL_SECONDS: u32 = 280;

/// Gives a coding agent one real bug, sandboxed tools over MCP, and a verdict.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, whatever the score; 1 something could not be judged; 2 bad usage or input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

fn examples(commands: &[&str]) -> String {
    let lines: String = commands.iter().map(|command| format!("\n  fixbay {command}")).collect();
    format!("Example{}:{lines}", if commands.len() > 1 { "s" } else { "" })
}

#[derive(Subcommand)]
pub enum Command {
    /// Solve a built-in task through a real MCP connection, showing the calls and the verdict
    #[command(after_help = examples(&["demo --task invoice"]))]
    Demo(Single),
    /// List the tasks
    #[command(after_help = examples(&["tasks hf:CodeWalk/multi-bug-repair --level 2"]))]
    Tasks(Batch),
    /// Fetch, build and warm all that episodes need
    #[command(after_help = examples(&["prepare tasks.jsonl --repos clones --jobs 4"]))]
    Prepare(Batch),
    /// Check here that the base fails and the real fix passes, and find flaky tests
    #[command(after_help = examples(&["verify tasks.jsonl --task httprouter --cheats"]))]
    Verify(Verify),
    /// Serve one episode over MCP on standard input and output, or many with --http
    #[command(after_help = examples(&["serve tasks.jsonl --task httprouter", "serve --episode fixbay-out/episodes/NAME", "serve tasks.jsonl --http 8000"]))]
    Serve(Serve),
    /// Use the agent's tools by hand
    #[command(after_help = examples(&["shell tasks.jsonl", "shell --episode fixbay-out/episodes/NAME"]))]
    Shell(Resumable),
    /// Start an episode and print its folder, for `call`
    #[command(after_help = examples(&["start --task book"]))]
    Start(Single),
    /// Make one call on an episode and print the reply; exit 1 if it is refused
    #[command(after_help = examples(&["call fixbay-out/episodes/NAME grep '{\"pattern\": \"Void\"}'"]))]
    Call(Call),
    /// Play a logged episode again as a new one, show what differs, and print its folder
    #[command(after_help = examples(&["replay fixbay-out/episodes/NAME", "replay fixbay-out/episodes/NAME --to 12 --shell"]))]
    Replay(Replay),
    /// Print an episode, and follow it while it is live
    #[command(after_help = examples(&["show fixbay-out/episodes/NAME"]))]
    Show(Show),
    /// Print the settings with which an MCP client starts fixbay
    #[command(after_help = examples(&["config claude tasks.jsonl --task httprouter"]))]
    Config(Config),
    /// Grade patches, or go-swe-bench's saved answers
    #[command(after_help = examples(&["grade tasks.jsonl --predictions patches.jsonl"]))]
    Grade(Grade),
    /// Evaluate a model or an agent; the same command again resumes
    #[command(after_help = examples(&["run tasks.jsonl --model qwen3-coder:30b --base-url http://localhost:11434/v1", "run --agent gold"]))]
    Run(Box<Run>),
    /// Choose between two runs' fixes by a gate's tests, and score the choice
    #[command(after_help = examples(&["route tasks.jsonl --preferred large --alternate small --gate tests"]))]
    Route(Route),
    /// Score runs, and compare them
    #[command(after_help = examples(&["report one-run another-run --html report.html"]))]
    Report(Report),
    /// Make verified Go tasks from a repository's fixes, and print their rows
    #[command(after_help = examples(&["mine https://github.com/spf13/cobra --since 2025-03", "mine . --commit HEAD~2"]))]
    Mine(Mine),
    /// Make tasks with several bugs from single fixes, and print their rows
    #[command(after_help = examples(&["compose mined.jsonl --level 2"]))]
    Compose(Compose),
    /// Say what this machine lacks and how to get it
    #[command(after_help = examples(&["doctor --sandbox container"]))]
    Doctor(Machine),
    /// Remove what crashes left in the cache, and hold it under a size
    #[command(after_help = examples(&["gc --max-size 20G"]))]
    Gc(Gc),
    /// Print the script that completes fixbay's commands in a shell
    #[command(after_help = examples(&["completions bash"]))]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Machine {
    /// Print JSON, one value a line
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub settings: Settings,
}

/// A command over many tasks.
#[derive(Args)]
pub struct Batch {
    #[command(flatten)]
    pub selection: Selection,
    /// How many to work on at once [default: one for each core, up to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    #[command(flatten)]
    pub machine: Machine,
}

#[derive(Args)]
pub struct Out {
    /// Where results.jsonl and the episodes' folders go
    #[arg(long, value_name = "DIR", default_value = DEFAULT_OUT)]
    pub out: PathBuf,
}

/// A command that starts one episode.
#[derive(Args)]
pub struct Single {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub out: Out,
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Resumable {
    /// Go on with this episode, under the options that it was started with
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["source", "ids", "setting", "max_calls", "max_seconds"])]
    pub episode: Option<PathBuf>,
    #[command(flatten)]
    pub new: Single,
}

#[derive(Args)]
pub struct Serve {
    /// Serve many episodes on PORT or HOST:PORT; port 0 picks one
    #[arg(long, value_name = "ADDR", conflicts_with = "episode")]
    pub http: Option<String>,
    /// A name by which clients reach this machine. May be repeated
    #[arg(long, value_name = "NAME", requires = "http")]
    pub allow_host: Vec<String>,
    /// Grade an episode as it stands once it has been left alone this long; 0 for never
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, requires = "http")]
    pub idle_timeout: u32,
    /// Answer every call within this time, which should be under the client's own limit
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_CALL_SECONDS, value_parser = value_parser!(u32).range(5..))]
    pub call_timeout: u32,
    #[command(flatten)]
    pub episode: Resumable,
}

#[derive(Args)]
pub struct Call {
    /// The folder that `start` printed
    pub episode: PathBuf,
    pub tool: String,
    /// The arguments as a JSON object, or - to read them from standard input
    #[arg(value_name = "JSON", default_value = "{}")]
    pub arguments: String,
}

#[derive(Args)]
pub struct Replay {
    /// The episode's folder
    pub episode: PathBuf,
    /// Stop after this call, counted from 1
    #[arg(long, value_name = "N")]
    pub to: Option<u32>,
    /// Then go on by hand
    #[arg(long)]
    pub shell: bool,
    /// Then serve it over MCP on standard input and output
    #[arg(long, conflicts_with = "shell")]
    pub serve: bool,
    /// Where the new episode goes [default: beside the old one]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Local clones, in place of the episode's
    #[arg(long, value_name = "DIR")]
    pub repos: Option<PathBuf>,
    /// A cache, in place of the episode's
    #[arg(long, value_name = "DIR", env = "FIXBAY_CACHE")]
    pub cache: Option<PathBuf>,
    /// A back end, in place of the episode's
    #[arg(long, value_name = "KIND", env = "FIXBAY_SANDBOX")]
    pub sandbox: Option<SandboxKind>,
    /// A Python environment, in place of the episode's
    #[arg(long, value_name = "image|build|PYTHON", value_parser = EnvChoice::parse)]
    pub env: Option<EnvChoice>,
}

#[derive(Args)]
pub struct Show {
    /// The episode's folder
    pub episode: PathBuf,
    /// Wait for the verdict even while no process has the episode, as between two `call`s
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args)]
pub struct Config {
    pub client: Client,
    /// Start the episode now, so that a client that restarts its server goes on with it
    #[arg(long, conflicts_with = "episode")]
    pub one_episode: bool,
    #[command(flatten)]
    pub episode: Resumable,
}

#[derive(Args)]
pub struct Verify {
    /// How often to run the base, and the real fix
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(2..))]
    pub runs: u16,
    /// Also grade a suite of cheats, which must score 0, and of honest fixes, which must score 1
    #[arg(long)]
    pub cheats: bool,
    /// Keep each cheat's patch and the grader's output here
    #[arg(long, value_name = "DIR", requires = "cheats")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub batch: Batch,
}

#[derive(Args)]
pub struct Grade {
    /// Rows of {instance_id, model_patch}, {task_id, patch} or {id, output}, or a saved loop or self-test file
    #[arg(long, value_name = "FILE")]
    pub predictions: PathBuf,
    /// What rows of {id, output} answer
    #[arg(long, value_name = "NAME", default_value = "file-level")]
    pub setting: Setting,
    /// How files are read out of a file-level answer
    #[arg(long, value_name = "RULE", default_value = "tolerant")]
    pub extractor: Extractor,
    #[command(flatten)]
    pub out: Out,
    #[command(flatten)]
    pub batch: Batch,
}

#[derive(Args)]
pub struct Run {
    /// Episodes for each task
    #[arg(long, value_name = "K", default_value_t = 1, value_parser = value_parser!(u16).range(1..))]
    pub samples: u16,
    /// Only this share of the tasks, such as 2/8; `report` joins the shares
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// The run's folder [default: one in fixbay-out, named after the agent and the settings]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub batch: Batch,
    #[command(flatten)]
    pub agent: AgentOptions,
    #[command(flatten)]
    pub rules: Rules,
    #[command(flatten)]
    pub protocol: ProtocolOptions,
}

#[derive(Args)]
pub struct Route {
    /// The run whose fix stands unless the gate's test fails on it and passes on the other's
    #[arg(long, value_name = "RUN")]
    pub preferred: PathBuf,
    #[arg(long, value_name = "RUN")]
    pub alternate: PathBuf,
    /// A run in the self-test setting
    #[arg(long, value_name = "RUN")]
    pub gate: PathBuf,
    #[command(flatten)]
    pub batch: Batch,
}

#[derive(Args)]
pub struct Report {
    /// Output folders. Shards of one run are joined, and different runs are compared
    #[arg(value_name = "RUN", default_value = DEFAULT_OUT)]
    pub runs: Vec<PathBuf>,
    /// Also write one self-contained page, with every episode
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// What `mine` and `compose` share.
#[derive(Args)]
pub struct Making {
    /// How often to run the base, and the real fix, to find flaky tasks
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(2..))]
    pub runs: u16,
    /// How many to work on at once [default: one for each core, up to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    pub jobs: Option<u16>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Mine {
    /// A clone's path, or a URL
    pub repo: String,
    /// Only this commit, whatever its subject and size
    #[arg(long, value_name = "SHA", conflicts_with_all = ["since", "depth", "max"])]
    pub commit: Option<String>,
    /// Only fixes written after this day or month, such as a model's cutoff
    #[arg(long, value_name = "DATE", value_parser = crate::agents::cutoff)]
    pub since: Option<jiff::civil::Date>,
    /// How many commits to look back over; 0 for all [default: 400]
    #[arg(long, value_name = "N")]
    pub depth: Option<usize>,
    /// Stop at this many tasks, the newest first; 0 for no limit [default: 6]
    #[arg(long, value_name = "N")]
    pub max: Option<usize>,
    #[command(flatten)]
    pub making: Making,
}

#[derive(Args)]
pub struct Compose {
    /// A file of rows or hf:OWNER/NAME[/FILE]; default: the built-in tasks
    #[arg(value_name = "TASKS")]
    pub source: Option<String>,
    /// How many bugs each new task has
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=100))]
    pub level: u16,
    /// Take fixes only from this task; a unique part of its id is enough. May be repeated
    #[arg(long = "task", value_name = "ID")]
    pub ids: Vec<String>,
    #[command(flatten)]
    pub making: Making,
}

#[derive(Args)]
pub struct Gc {
    /// Also remove the least recently used entries until the cache is this small, such as 20G or 0
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub max_size: Option<u64>,
    #[command(flatten)]
    pub machine: Machine,
}

fn parse_size(text: &str) -> Result<u64, String> {
    let upper = text.to_uppercase();
    let short = upper.trim_end_matches('B').trim_end_matches('I');
    let number = short.trim_end_matches(['K', 'M', 'G', 'T']);
    let power = ["", "K", "M", "G", "T"].iter().position(|unit| *unit == &short[number.len()..]);
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let bytes =
        number.zip(power).map(|(number, power)| (number * 1024_f64.powi(power as i32)) as u64);
    bytes.ok_or_else(|| "write a size such as 500M or 20G".into())
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    #[test]
    fn every_command_has_an_example_that_it_accepts() {
        for command in super::Cli::command().get_subcommands() {
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{}", command.get_name()))
                .to_string();
            for words in help.lines().skip(1).map(|line| shlex::split(line).unwrap()) {
                assert_eq!(words[1], command.get_name());
                super::Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{error}"));
            }
        }
    }
}
