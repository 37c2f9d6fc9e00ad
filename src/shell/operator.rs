//! The shell's commands that no agent has.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use fixbay_sandboxes::{Cancel, End, Excerpt};

use super::Shell;
use crate::episode::Episode;
use crate::patch;
use crate::terminal::{note, print, print_reply};

const OUTPUT_BYTES: usize = 1 << 20;
/// A person takes their time.
const SESSION_SECONDS: u64 = 86_400;

impl Shell {
    pub(super) fn operate(&self, name: &str, rest: &str) -> Result<()> {
        let was_unmarked = self.wait(name, |episode, _| {
            let progress = episode.progress()?;
            Ok(progress.ending.is_none() && !progress.is_assisted)
        })?;
        let as_patch =
            |tree| anyhow::Ok(String::from_utf8_lossy(&patch::render(&tree)?).into_owned());
        let announce = || {
            if was_unmarked {
                note("This episode is now marked as assisted, and counts in no score.");
            }
        };
        let text = match name {
            ":grade" => {
                self.wait(name, |episode, cancel| Ok(episode.try_grader(cancel)?.account()))
            }
            ":gold" => self.wait(name, move |episode, _| as_patch(episode.reveal_gold()?)),
            ":tests" => {
                self.wait(name, move |episode, _| match as_patch(episode.reveal_tests()?)? {
                    none if none.is_empty() => Ok(format!(
                        "No test is hidden. These must pass:\n{}",
                        episode.brief.targets.join("\n")
                    )),
                    patch => Ok(patch),
                })
            }
            ":sh" if rest.is_empty() => {
                ensure!(std::io::stdin().is_terminal(), "without a terminal, :sh needs a command");
                self.wait(name, |episode, _| episode.prepared.environment().map(drop))?;
                announce();
                return self.open_sandbox();
            }
            ":sh" => {
                let script = rest.to_owned();
                self.wait(name, move |episode, cancel| run_in_sandbox(episode, script, cancel))
            }
            _ => bail!("no command {name}; `help` lists them"),
        };
        announce();
        Ok(print_reply(text?.trim_end(), false)?)
    }

    fn open_sandbox(&self) -> Result<()> {
        note("What you write in the sandbox is thrown away. `exit` comes back.");
        let (end, limits) = self.episode.enter_sandbox(
            ["/bin/bash", "--norc"].map(String::from).into(),
            |sandbox, mut command| {
                (command.interactive, command.limits.seconds) = (true, SESSION_SECONDS);
                command.env.push(("PS1".into(), "sandbox:\\w$ ".into()));
                command.env.extend(std::env::var("TERM").map(|kind| ("TERM".into(), kind)));
                sandbox.capture(&command, &Cancel::default()).map(|done| (done.end, command.limits))
            },
        )??;
        if end.is_limit() {
            print(format!("\nThe sandbox {}.", end.describe(&limits)))?;
        }
        Ok(())
    }
}

fn run_in_sandbox(episode: &Episode, script: String, cancel: &Cancel) -> Result<String> {
    episode.enter_sandbox(
        vec!["/bin/bash".into(), "-c".into(), script],
        |sandbox, mut command| {
            let mut output = Excerpt::new(OUTPUT_BYTES);
            command.merge_output = true;
            Ok(match sandbox.run(&command, cancel, &mut |_, bytes| output.push(bytes))?.end {
                End::Exited(0) => output.to_string(),
                end => format!("{output}The command {}.", end.describe(&command.limits)),
            })
        },
    )?
}
