//! The command line's grammar. What each command does is in `commands`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, value_parser};

use crate::agents::AgentOptions;
use crate::runs::Shard;
use crate::settings::{Rules, Settings};
use crate::task::Selection;

pub const DEFAULT_OUT: &str = "fixbay-out";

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

#[derive(Subcommand)]
pub enum Command {
    /// Solve a built-in task through a real MCP connection, showing the calls and the verdict
    Demo(Single),
    /// List the tasks
    Tasks(Batch),
    /// Fetch, build and warm all that episodes need
    Prepare(Batch),
    /// Check here that the base fails and the real fix passes, and find flaky tests
    Verify(Verify),
    /// Serve one episode over MCP on standard input and output, or many with --http
    Serve(Serve),
    /// Use the agent's tools by hand
    Shell(Resumable),
    /// Start an episode and print its folder, for `call`
    Start(Single),
    /// Make one call on an episode and print the reply; exit 1 if it is refused
    Call(Call),
    /// Grade patches
    Grade(Grade),
    /// Evaluate a model or an agent; the same command again resumes
    Run(Box<Run>),
    /// Score runs, and compare them
    Report(Report),
    /// Say what this machine lacks and how to get it
    Doctor(Machine),
    /// Remove what crashes left in the cache, and hold it under a size
    Gc(Gc),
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
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["source", "ids"])]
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
    #[arg(long, value_name = "SECONDS", default_value_t = 280, value_parser = value_parser!(u32).range(5..))]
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
    /// Rows of {instance_id, model_patch} or {task_id, patch}
    #[arg(long, value_name = "FILE")]
    pub predictions: PathBuf,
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
