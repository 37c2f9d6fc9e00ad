//! An output folder: `results.jsonl`, and a folder for each episode or prediction.

mod listing;
mod outcome;
mod score;

use std::fs;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail};
use fixbay_tools::Language;

pub use self::outcome::{
    Attempt, Effort, Ending, ModelFacts, Outcome, PredictionFile, TaskFacts, Usage,
};
pub use self::score::Score;
use crate::BadInput;
use crate::durable::{self, Lines};
use crate::grading::Verdict;
use crate::prepare::Prepared;
use crate::rows::RowFile;
use crate::settings::keep_secret;

/// The version of every stored format: results, runs, episodes and logs.
pub const FORMAT: u32 = 1;

const RESULTS: &str = "results.jsonl";
pub const EPISODES: &str = "episodes";
const RESULT: &str = "result.json";
pub const PATCH: &str = "patch.diff";
pub const GRADER_OUTPUT: &str = "grader.txt";

pub fn check_format(format: u32, path: &Path) -> Result<()> {
    if format > FORMAT {
        bail!(BadInput(format!(
            "{} has format {format}, which needs a later fixbay",
            path.display()
        )));
    }
    Ok(())
}

/// The outcomes that a folder lists. A run may be adding to them.
pub fn read(out: &Path) -> Result<Vec<Outcome>> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        format: u32,
    }
    let path = out.join(RESULTS);
    let bad = |error: &dyn std::fmt::Display| BadInput(format!("{}: {error}", path.display()));
    let mut bytes = match fs::read(&path) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.map_err(|error| bad(&error))?,
    };
    // A last line that is cut short is being written, or never will be.
    let last = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
    if serde_json::from_slice::<serde::de::IgnoredAny>(&bytes[last..])
        .is_err_and(|error| error.is_eof())
    {
        bytes.truncate(last);
    }
    let text = String::from_utf8(bytes).map_err(|error| bad(&error))?;
    let file = RowFile::new(&path.to_string_lossy(), text);
    let parse = |row: crate::rows::Row| {
        check_format(row.parse::<Versioned>()?.format, &path).and_then(|()| Ok(row.parse()?))
    };
    file.rows()?.into_iter().map(parse).collect()
}

/// One attempt's folder, `OUT/episodes/NAME`.
#[derive(Clone)]
pub struct AttemptFolder(PathBuf);

impl AttemptFolder {
    /// The name says nothing of the task, since an agent that uses `call` sees it.
    pub fn create(out: &Path) -> Result<Self> {
        let name = format!(
            "{}-{}",
            jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S"),
            &uuid::Uuid::new_v4().simple().to_string()[..12]
        );
        Self::named(out, &name)
    }

    pub fn named(out: &Path, name: &str) -> Result<Self> {
        keep_secret(out)?;
        let folder = path::absolute(out)?.join(EPISODES).join(name);
        durable::create_private_folder(&folder)
            .with_context(|| format!("cannot write in {}", out.display()))?;
        Ok(Self(folder))
    }

    pub fn at(folder: &Path) -> std::io::Result<Self> {
        folder.canonicalize().map(Self)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into()
    }

    /// Stores a verdict's patch and account. It counts once its outcome is listed.
    pub fn describe(
        &self,
        prepared: &Prepared,
        attempt: Attempt,
        verdict: Verdict,
        patch: &[u8],
        effort: Effort,
    ) -> Result<Outcome> {
        let (episode, task) = (format!("{EPISODES}/{}", self.name()), &prepared.task);
        durable::write(&self.0.join(PATCH), patch)?;
        durable::write(&self.0.join(GRADER_OUTPUT), verdict.account())?;
        let has_headline = !task.targets.is_empty() && verdict.status.reward().is_some();
        let targets_pass = has_headline.then(|| verdict.bugs_fixed == task.key.bugs());
        Ok(Outcome {
            targets_pass,
            format: FORMAT,
            attempt,
            status: verdict.status,
            reward: verdict.status.reward(),
            reason: verdict.reason,
            ladder: verdict.ladder,
            test: verdict.test,
            bugs_fixed: verdict.bugs_fixed,
            bugs: prepared.task.key.bugs(),
            upstream_pass: verdict.upstream_pass,
            regressions: verdict.regressions,
            test_counts: verdict.test_counts,
            flags: verdict.flags,
            strict: prepared.settings.is_strict() || prepared.task.language() == Language::Go,
            dropped: verdict.dropped,
            patch: format!("{episode}/{PATCH}"),
            episode,
            effort,
            failure: verdict.failure,
            right_file: verdict.right_file,
            facts: TaskFacts {
                repo: task.repo().map(String::from),
                parent_status: Some(task.label.clone())
                    .filter(|label| task.targets.is_empty() && !label.is_empty()),
                base_date: prepared.base_date(),
                gold_lines: verdict.gold_lines,
            },
            sandbox: prepared.settings.sandbox,
            toolchain: verdict.toolchain,
            fixbay: env!("CARGO_PKG_VERSION").into(),
        })
    }

    /// The stored outcome, if there is one. A crash may have kept it out of `results.jsonl`; that
    /// is made good here.
    pub fn outcome(&self) -> Result<Option<Outcome>> {
        self.read_outcome()?.map(|outcome| self.list(outcome)).transpose()
    }

    /// The stored outcome, without writing anything.
    pub fn read_outcome(&self) -> Result<Option<Outcome>> {
        match fs::read(self.0.join(RESULT)) {
            Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes)?)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Shows others that a process is at work here, for as long as the returned file is open.
    pub fn attend(&self) -> std::io::Result<fs::File> {
        let folder = fs::File::open(&self.0)?;
        folder.lock_shared().map(|()| folder)
    }

    pub fn is_attended(&self) -> bool {
        fs::File::open(&self.0).is_ok_and(|folder| folder.try_lock().is_err())
    }

    pub fn is_graded(&self) -> bool {
        self.0.join(RESULT).exists()
    }

    /// Withdraws an outcome that has no reward, so that the attempt can be made again.
    pub fn forget(&self) -> Result<()> {
        let (_lock, listed) = Lines::lock(&self.results(), 0)?;
        let own = format!("\"episode\":\"{EPISODES}/{}\"", self.name());
        let others = listed
            .split_inclusive(|byte| *byte == b'\n')
            .filter(|line| memchr::memmem::find(line, own.as_bytes()).is_none());
        durable::write(&self.results(), others.collect::<Vec<_>>().concat())?;
        Ok(fs::remove_file(self.0.join(RESULT))?)
    }

    /// The output folder that it is in, unless it was moved out of that.
    pub fn out(&self) -> Option<&Path> {
        self.0.parent().filter(|parent| parent.ends_with(EPISODES)).and_then(Path::parent)
    }

    fn results(&self) -> PathBuf {
        self.out().unwrap_or(&self.0).join(RESULTS)
    }

    /// Adds the outcome to `results.jsonl`, unless it is there.
    pub fn list(&self, mut outcome: Outcome) -> Result<Outcome> {
        listing::with_listing(&self.results(), |lines, listed| {
            if !listed.episodes.contains(&outcome.episode) {
                let earlier = listed.tasks.get(&outcome.attempt.task).copied().unwrap_or(0);
                outcome.attempt.sample.get_or_insert(earlier);
                durable::write(&self.0.join(RESULT), serde_json::to_vec_pretty(&outcome)?)?;
                lines.append(&outcome, true)?;
            }
            Ok(outcome)
        })
    }
}
