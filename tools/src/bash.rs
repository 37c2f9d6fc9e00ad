//! `bash`: any command, as in CodeWalk's published setting. What it writes in the tree becomes the
//! episode's changes, and what it writes in /tmp and .git is there for the next command.

use std::collections::BTreeSet;

use fixbay_sandboxes::{
    Command, End, Excerpt, File, Harvest, Kind, Placement, RepoPath, Sandbox, Worktree,
};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::reply::list;
use crate::{Arguments, Context, Effect, Kit, Output, Tool, ToolError, arguments, refuse};

pub const TOOL: Tool = Tool {
    name: "bash",
    description: "Run a command in a fresh shell at the repository's root. Files in the repository and \
                  in /tmp last from one command to the next; variables, the working folder and \
                  background processes do not.",
    read_only: false,
    needs_toolchain: true,
    is_slow: true,
    schema: arguments::schema::<Bash>,
    run,
};

#[derive(Deserialize, JsonSchema)]
struct Bash {
    command: String,
}

/// Agents written for CodeWalk end with a command that holds this word.
const SUBMIT_WORD: &str = "COMPLETE_TASK_AND_SUBMIT";
const OUTPUT_BYTES: usize = 6000;
const MAX_COMMAND_BYTES: usize = 1 << 20;
/// Copying a larger tree for every command would take longer than most commands do.
const MAX_COPIED_FILES: usize = 1000;
const SCRIPT: &str = "/var/tmp/command";

pub fn submits(arguments: &Arguments) -> bool {
    let command = arguments.get("command").and_then(|command| command.as_str());
    command.is_some_and(|command| command.contains(SUBMIT_WORD))
}

/// A program as `bash` would run it: in the tree as it stands, with the task's toolchain at hand.
pub fn shell_command<'a>(context: &Context<'a>, argv: Vec<String>) -> (&'a Sandbox, Command) {
    let (sandbox, mut command) = match context.workshop().kit {
        Kit::Go(kit) => (&kit.env.sandbox, context.go().1.any_command(argv)),
        Kit::Python(env) => (&env.sandbox, context.python().any_command(argv)),
    };
    command.limits.seconds = context.workshop().bash_seconds;
    command.copies_tree = context.tree.base().file_count() <= MAX_COPIED_FILES;
    // What the tools have since written in the tree comes last, and so stands.
    command.placements.splice(0..0, context.leftovers.iter().cloned());
    (sandbox, command)
}

fn run(context: &Context, arguments: Arguments) -> Result<Output, ToolError> {
    let Bash { command: script } = arguments::parse(arguments)?;
    if script.contains(SUBMIT_WORD) {
        return Ok(Output { effect: Effect::Submit, ..Output::default() });
    } else if script.len() > MAX_COMMAND_BYTES {
        return refuse(format!("`command` may have {} MB", MAX_COMMAND_BYTES >> 20));
    }
    // From a file, since the kernel takes no argument over 128 KB.
    let argv =
        ["/bin/bash", "-c", &format!("eval \"$(< {SCRIPT})\""), "bash"].map(String::from).into();
    let (sandbox, mut command) = shell_command(context, argv);
    (command.harvest, command.recurs) = (true, true);
    command.placements.push(Placement::plain(SCRIPT, script));

    let mut streams = [Excerpt::new(OUTPUT_BYTES), Excerpt::new(OUTPUT_BYTES)];
    let finished = sandbox
        .run(&command, context.cancel, &mut |stream, bytes| streams[stream as usize].push(bytes))?;
    let status = match finished.end {
        End::Exited(code) => format!("exit code {code}"),
        end => format!("The command {}.", end.describe(&command.limits)),
    };
    let [out, err] = &mut streams;
    out.append(err);
    // Bytes that are no text take more room once they are shown.
    let printed = Excerpt::of(out.to_string().trim_end(), OUTPUT_BYTES + 100);
    let mut text = format!("{status}\n{printed}").trim_end().to_owned();

    let effect = match sort_out(context, finished.harvest) {
        Ok((tree, leftovers, undone)) => {
            if !undone.is_empty() {
                text += &format!(
                    "\n[The task's tests cannot be changed, and are as they were: {}]",
                    list(undone, 5)
                );
            }
            Effect::Shell(tree, leftovers)
        }
        Err(limit) => {
            text += &format!("\n[Nothing that this command wrote was kept: {limit}]");
            Effect::None
        }
    };
    Ok(Output { effect, ..text.into() })
}

/// The tree as the command left it, what else it left, and the locked files that it changed; or
/// the limit that it exceeded.
fn sort_out(
    context: &Context,
    harvest: Harvest,
) -> Result<(Worktree, Vec<Placement>, BTreeSet<RepoPath>), String> {
    if !harvest.is_whole {
        let (files, megabytes) = (Harvest::MAX_FILES, Harvest::MAX_BYTES >> 20);
        return Err(format!("an episode may keep {files} files and folders, and {megabytes} MB"));
    }
    let (mut tree, mut leftovers) = (context.tree.pristine(), Vec::new());
    let root = format!("{}/", tree.base().location());
    for placement in harvest.placements {
        let path = placement.path.strip_prefix(&root).and_then(|path| RepoPath::new(path).ok());
        match (path, &placement.file) {
            (Some(path), None) => {
                // Only git's files and built ones are left to delete apart from the tree's.
                if !tree.is_folder(&path) && tree.get(&path).is_none() {
                    leftovers.push(placement);
                }
                tree.remove_all(path);
            }
            (Some(path), Some(File { kind: Kind::Submodule, .. })) => {
                if tree.get(&path).is_some_and(|file| file.kind != Kind::Submodule) {
                    tree.set(path, None);
                }
                leftovers.push(placement);
            }
            (Some(path), Some(_)) => tree.set(path, placement.file),
            (None, _) => leftovers.push(placement),
        }
    }
    let undone: BTreeSet<_> = tree
        .changes()
        .keys()
        .filter(|path| context.brief.locked.contains(*path))
        .cloned()
        .collect();
    for path in &undone {
        let original = tree
            .base()
            .get(path.as_str())
            .map(|file| File { kind: file.kind, bytes: file.bytes.into() });
        tree.set(path.clone(), original);
    }
    // A folder is kept only while nothing else would make it, and nothing is kept beneath a file.
    leftovers.retain(|placement| {
        let Some(inside) = placement.path.strip_prefix(&root) else { return true };
        let nearest = std::iter::successors(Some(inside), |path| Some(path.rsplit_once('/')?.0))
            .find_map(|path| RepoPath::new(path).ok());
        nearest.is_none_or(|path| {
            let is_made =
                path.as_str() == inside && placement.file.is_some() && tree.is_folder(&path);
            !is_made && path.ancestors().all(|above| tree.get(&above).is_none())
        })
    });
    let size = |file: &Option<File>| file.as_ref().map_or(0, |file| file.bytes.len());
    let exceeded =
        tree.changes().iter().find_map(|(path, file)| tree.exceeded_limit(path, size(file)));
    exceeded.map_or(Ok((tree, leftovers, undone)), Err)
}
