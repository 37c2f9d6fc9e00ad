//! The agent's tools and replies, for a person at a terminal or for piped commands.
//!
//! Everything that changes an episode goes through its dispatcher and into its log.

mod completion;
mod editing;
mod operator;
mod waiting;
mod words;

use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use fixbay_sandboxes::{Cancel, Worktree};
use fixbay_tools::Arguments;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};

use self::completion::Helper;
use self::editing::Draft;
use self::waiting::Waiter;
use self::words::{Grammar, aliases, find_tool};
use crate::episode::{Episode, UNDO};
use crate::patch;
use crate::terminal::{note, print, print_patch, print_reply};

const COMMANDS: [(&str, &str); 9] = [
    ("edit PATH [SYMBOL]", "Change a file or one declaration in $EDITOR"),
    ("undo", "Take back the last edit"),
    ("diff", "Show all changes as a patch"),
    ("help [TOOL]", "List the commands, or one tool's options"),
    ("quit", "Leave, keeping the episode"),
    (":grade", "Try the grader, and show its whole output"),
    (":gold", "Show the real fix"),
    (":tests", "Show the hidden tests"),
    (":sh [COMMAND]", "Open a shell in the sandbox, or run one command there"),
];
const USAGE: &str = "Give arguments in order, as options or as NAME=VALUE, quoted as in sh; or give one JSON object.\n\
                     No agent has the commands with a colon. Using one leaves this episode out of scores.";

const HISTORY_LINES: usize = 1000;

struct Shell {
    episode: Arc<Episode>,
    waiter: Waiter,
}

/// Returns whether the episode, if it has ended, could be judged.
pub fn run(episode: Episode) -> Result<bool> {
    let _attending = episode.folder.attend()?;
    let shell = Shell { episode: Arc::new(episode), waiter: Waiter::new()? };
    // A person's time is not the agent's.
    let _pause = shell.episode.clock.pause();
    if std::io::stdin().is_terminal() {
        shell.converse()?;
    } else {
        for line in std::io::stdin().lines() {
            if !shell.obey(line?.trim_start_matches('\u{feff}'))? {
                break;
            }
        }
    }
    let outcome =
        shell.wait(
            "grading",
            |episode, _| if episode.has_begun() { episode.settle() } else { Ok(None) },
        )?;
    Ok(outcome.is_none_or(|outcome| outcome.reward.is_some()))
}

impl Shell {
    fn converse(&self) -> Result<()> {
        self.episode.work_ahead();
        let config = Config::builder()
            .completion_type(CompletionType::List)
            .max_history_size(HISTORY_LINES)?;
        let mut editor: Editor<Helper, FileHistory> =
            Editor::with_config(config.auto_add_history(true).build())?;
        let history = self.episode.prepared.cache.root().join("shell/history");
        // The shell works without its history.
        let _ = history.parent().map(std::fs::create_dir_all);
        let _ = editor.load_history(&history);
        print(format!(
            "\n{}\n\n`help` lists the commands, and Tab completes.",
            self.episode.brief.statement
        ))?;
        // Tab needs the base. The toolchain is prepared while the statement is read.
        self.tree()?;
        let prepared = self.episode.prepared.clone();
        std::thread::spawn(move || prepared.environment().map(drop));
        loop {
            editor.set_helper(Some(Helper {
                tools: self.episode.tools(),
                tree: self.episode.tree_if_idle(),
            }));
            match editor.readline("fixbay> ") {
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => break,
                line => {
                    let _ = editor.append_history(&history);
                    if !self.obey(&line?)? {
                        break;
                    }
                }
            }
        }
        if !self.episode.folder.is_graded() {
            note(format!(
                "To go on: fixbay shell --episode {}",
                shlex::try_quote(&self.episode.folder.path().to_string_lossy())?
            ));
        }
        Ok(())
    }

    /// Returns whether to go on. A script stops where a person would have been told of a problem.
    fn obey(&self, line: &str) -> Result<bool> {
        let (name, rest) = line.trim().split_once(char::is_whitespace).unwrap_or((line.trim(), ""));
        if matches!(name, "quit" | "exit") {
            return Ok(false);
        }
        match self.carry_out(name, rest.trim()) {
            Err(error) if std::io::stdin().is_terminal() => note(format!("{error:#}")),
            done => done?,
        }
        Ok(true)
    }

    fn carry_out(&self, name: &str, rest: &str) -> Result<()> {
        match (name, find_tool(self.episode.tools(), name)) {
            _ if name.is_empty() || name.starts_with('#') => Ok(()),
            _ if name.starts_with(':') => self.operate(name, rest),
            ("help", _) => Ok(print(self.help(rest))?),
            ("edit", _) => self.edit(rest),
            ("diff", _) => match patch::render(&self.tree()?)? {
                none if none.is_empty() => Ok(print("No changes yet.")?),
                patch => Ok(print_patch(&patch)?),
            },
            (UNDO, _) if !rest.is_empty() => {
                bail!(crate::BadInput("undo takes no argument".into()))
            }
            (UNDO, _) => {
                let reply = self.wait(name, |episode, _| episode.undo())?;
                Ok(print_reply(&reply.text, reply.is_error)?)
            }
            (_, Some(tool)) => {
                let rest = if name == "ls" && rest.is_empty() { "." } else { rest };
                let arguments = Grammar::of(tool).parse(rest).map_err(crate::BadInput)?;
                self.call(tool.name, arguments).map(drop)
            }
            _ => bail!(crate::BadInput(format!("no command `{name}`; `help` lists them"))),
        }
    }

    fn wait<T: Send + 'static>(
        &self,
        label: &str,
        work: impl FnOnce(&Episode, &Cancel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.waiter.wait(&self.episode, label, work)
    }

    fn tree(&self) -> Result<Worktree> {
        self.wait("reading", |episode, _| episode.tree())
    }

    /// Returns whether the call was accepted.
    fn call(&self, tool: &'static str, arguments: Arguments) -> Result<bool> {
        let reply =
            self.wait(tool, move |episode, cancel| episode.call(tool, arguments, cancel))?;
        print_reply(&reply.text, reply.is_error)?;
        Ok(!reply.is_error)
    }

    fn edit(&self, rest: &str) -> Result<()> {
        let words = shlex::split(rest).filter(|words| matches!(words.len(), 1 | 2));
        let words =
            words.ok_or_else(|| anyhow!(crate::BadInput("usage: edit PATH [SYMBOL]".into())))?;
        ensure!(!self.episode.is_over(), "The episode is over, and its files stay as they are.");
        let tree = self.tree()?;
        let draft = Draft::of(&self.episode, &tree, &words[0], words.get(1).map(String::as_str))?;
        draft.open_in_editor()?;
        match draft.call(&self.episode, &self.tree()?)? {
            None => print("No change.")?,
            Some((tool, arguments))
                if !self.call(tool, serde_json::from_value(arguments.clone())?)? =>
            {
                note(format!(
                    "Your text is kept in {}, and the same command opens it again.",
                    draft.file.display()
                ));
                return Ok(());
            }
            Some(_) if self.tree()?.changes() == tree.changes() => {
                note(
                    "Formatting is undone, and a comment stays unless it is replaced. For that, edit the whole file.",
                );
            }
            Some(_) => {}
        }
        draft.discard();
        Ok(())
    }

    fn help(&self, topic: &str) -> String {
        if let Some(tool) = find_tool(self.episode.tools(), topic) {
            let grammar = Grammar::of(tool);
            return format!(
                "{}\n\n{}\n{}",
                grammar.synopsis(),
                tool.description,
                grammar.options()
            );
        }
        let tools = self.episode.tools().0.iter().map(|tool| {
            let also: Vec<_> = aliases(tool).collect();
            let also = if also.is_empty() {
                String::new()
            } else {
                format!("  (also {})", also.join(", "))
            };
            format!("{}{also}\n", Grammar::of(tool).synopsis())
        });
        let own = COMMANDS.iter().map(|(usage, purpose)| format!("{usage:20}{purpose}\n"));
        format!("{}\n{}\n{USAGE}", tools.collect::<String>(), own.collect::<String>())
    }
}
