//! Running tests by their ids, through `runner.py`.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

use super::report::Events;
use super::{PytestReport, Python};
use crate::{SandboxError, Stream};

const ARGUMENTS: [&str; 6] = [
    "-qq",
    "--tb=short",
    "--color=no",
    // A project's own settings may ask to stop at the first failure.
    "--maxfail=0",
    "--continue-on-collection-errors",
    "--override-ini=cache_dir=/var/tmp/pytest",
];

#[derive(Clone, Default)]
pub struct PytestOptions<'a> {
    /// Each is Python source whose `create(input, emit)` returns a further plugin, and that input.
    pub plugins: Vec<(&'a str, Value)>,
    pub collect_only: bool,
    /// Add what is compiled to the shared layer, which must not be in use yet.
    pub keep_bytecode: bool,
}

/// The file or folder that an id starts with.
pub fn file_of(id: &str) -> &str {
    id.split_once("::").map_or(id, |(file, _)| file)
}

/// Whether asking for `wanted` runs the test `id`. A function stands for all its parameters.
pub fn selects(wanted: &str, id: &str) -> bool {
    let separators: &[&str] = match wanted.split_once("::") {
        None => &["::", "/"],
        Some((_, name)) if name.contains('[') => &[],
        Some(_) => &["::", "["],
    };
    let is_inside =
        |rest: &str| rest.is_empty() || separators.iter().any(|it| rest.starts_with(it));
    wanted.is_empty() || id.strip_prefix(wanted).is_some_and(is_inside)
}

impl Python<'_> {
    /// Runs `tests` in order: ids, files or folders, where the empty one is the whole suite.
    pub fn pytest(
        &self,
        tests: &[String],
        options: &PytestOptions,
    ) -> Result<PytestReport, SandboxError> {
        let mut arguments = Vec::from(ARGUMENTS.map(String::from));
        arguments.extend(options.collect_only.then(|| "--collect-only".into()));
        let mut files: Vec<&str> = tests.iter().map(|test| file_of(test)).collect();
        files.sort_unstable();
        // pytest's versions disagree on what overlapping arguments mean.
        let mut outermost: Vec<&str> = Vec::new();
        for file in files {
            if !outermost.iter().any(|known| selects(known, file)) {
                outermost.push(file);
            }
        }
        let paths = outermost.into_iter().filter(|file| !file.is_empty());
        arguments.extend(paths.map(|file| format!("./{file}")));

        // Only lines with this mark are results, so printing to every descriptor forges none.
        let mark = format!("{:016x}", RandomState::new().hash_one(0));
        let order = json!({
            "tests": tests, "arguments": arguments, "mark": mark, "plugins": options.plugins,
        });
        let mut command = self.script(include_str!("runner.py"), &order, options.keep_bytecode);
        self.tree.stage_as_checkout(&mut command);
        let mut events = Events::new(mark);
        let finished =
            self.env.sandbox.run(&command, self.cancel, &mut |stream, bytes| match stream {
                Stream::Out => events.printed(bytes),
                Stream::Err => events.feed(bytes),
            })?;
        Ok(events.finish(finished))
    }
}
