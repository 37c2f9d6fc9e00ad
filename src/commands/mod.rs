//! One file for each command, and the two ways in which they begin: with many tasks, or one episode.

mod batch;
mod call;
mod config;
mod demo;
mod doctor;
mod gc;
mod grade;
mod making;
mod prepare;
mod replay;
mod report;
mod route;
mod run;
mod serve;
mod serve_http;
mod shell;
mod show;
mod tasks;
mod verify;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::CommandFactory;

use crate::cli::{Cli, Command, Resumable, Single};
use crate::episode::Episode;
use crate::prepare::Prepared;
use crate::results::Attempt;
use crate::terminal::print;

pub fn run(command: Command) -> Result<ExitCode> {
    let all_judged = match command {
        Command::Demo(options) => demo::run(options)?,
        Command::Tasks(options) => tasks::run(options)?,
        Command::Prepare(options) => prepare::run(options)?,
        Command::Verify(options) => verify::run(options)?,
        Command::Serve(options) => match options.http.clone() {
            Some(address) => serve_http::run(options, &address)?,
            None => serve::run(options)?,
        },
        Command::Shell(options) => shell::run(options)?,
        Command::Start(options) => call::start(options)?,
        Command::Call(options) => call::run(options)?,
        Command::Replay(options) => replay::run(options)?,
        Command::Show(options) => show::run(options)?,
        Command::Config(options) => config::run(options)?,
        Command::Completions { shell } => print_completions(shell)?,
        Command::Grade(options) => grade::run(options)?,
        Command::Run(options) => run::run(*options)?,
        Command::Route(options) => route::run(options)?,
        Command::Report(options) => report::run(options)?,
        Command::Mine(options) => making::mine(options)?,
        Command::Compose(options) => making::compose(options)?,
        Command::Doctor(options) => doctor::run(options)?,
        Command::Gc(options) => gc::run(options)?,
    };
    Ok(if all_judged { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn print_completions(shell: clap_complete::Shell) -> Result<bool> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fixbay", &mut script);
    print(String::from_utf8(script)?)?;
    Ok(true)
}

/// Loads the one task of an episode, and stops at once if it or this machine cannot work.
fn choose_task(options: &mut Single) -> Result<Prepared> {
    let prepared = load_task(options)?;
    probe(&prepared).map(|()| prepared)
}

fn load_task(options: &mut Single) -> Result<Prepared> {
    options.rules.check_has_tools()?;
    options.settings.resolve()?;
    let prepared =
        Prepared::new(options.selection.load_one(&options.settings)?, &options.settings)?;
    prepared.check().map(|()| prepared)
}

fn probe(prepared: &Prepared) -> Result<()> {
    Ok(prepared.settings.sandbox().probe(prepared.cache.root())?)
}

fn start_or_resume(
    mut options: Resumable,
    choose: fn(&mut Single) -> Result<Prepared>,
    agent: &str,
    sealed: bool,
) -> Result<Episode> {
    let Some(folder) = options.episode else {
        let prepared = Arc::new(choose(&mut options.new)?);
        return Episode::start(
            prepared,
            &options.new.out.out,
            &options.new.rules,
            Attempt::by(agent, sealed),
        );
    };
    Episode::take_over(&folder, sealed)
}
