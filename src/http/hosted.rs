//! The episodes of one `serve --http`. Their folders are all that there is to them, so they outlast
//! the process, and one that has its verdict takes no memory.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use fixbay_sandboxes::host;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::new_secret;
use crate::episode::{Episode, LOG, time_awake};
use crate::grading::Expectations;
use crate::mcp::Server;
use crate::prepare::Prepared;
use crate::results::{Attempt, AttemptFolder, EPISODES, Ending, Outcome};
use crate::settings::Rules;
use crate::terminal::note;
use crate::{BadInput, cache, durable, task};

/// Holds the hash of the episode's secret, and marks it as this kind of server's.
const SECRET_HASH: &str = "secret.hash";

const MAX_ID_BYTES: usize = 255;
const LONGEST_RETRY_WAIT: Duration = Duration::from_secs(600);

pub struct Hosted {
    ids: Vec<String>,
    /// Each task, and whether it is ready.
    tasks: HashMap<String, (Arc<Prepared>, OnceCell<()>)>,
    out: PathBuf,
    rules: Rules,
    call_limit: Duration,
    idle_limit: Option<Duration>,
    open: Mutex<HashMap<String, Arc<Open>>>,
}

pub struct Open {
    pub server: Server,
    secret_hash: String,
    last_used: Mutex<Duration>,
    /// How often it could not be closed, and when to try again.
    failures: Mutex<(u32, Duration)>,
    /// Keeps other servers from ending it. There is none if another server came first.
    attending: Option<fs::File>,
    /// Held by whoever is grading or removing it.
    closing: Arc<tokio::sync::Mutex<()>>,
}

impl Open {
    pub fn opens_with(&self, secret: &str) -> bool {
        cache::key(secret) == self.secret_hash
    }

    pub fn touch(&self) {
        *self.last_used.lock() = time_awake();
    }

    fn is_another_servers(&self) -> bool {
        self.attending.is_none() && self.server.episode.folder.is_attended()
    }

    /// Its agent may be reaching it through another server, which only the log shows.
    fn has_been_idle_for(&self, limit: Duration) -> bool {
        let log = self.server.episode.folder.path().join(LOG);
        let log_age = || fs::metadata(&log).ok()?.modified().ok()?.elapsed().ok();
        let last_used = *self.last_used.lock();
        time_awake() - last_used > limit && log_age().is_none_or(|age| age > limit)
    }

    /// Tries less and less often while it fails.
    async fn expire(self: Arc<Self>) {
        if let Err(error) = Hosted::finish(self.clone(), Ending::Expired).await {
            note(format!("fixbay: {error:#}"));
            let count = self.failures.lock().0 + 1;
            let wait = Duration::from_secs(4_u64.saturating_pow(count)).min(LONGEST_RETRY_WAIT);
            *self.failures.lock() = (count, time_awake() + wait);
        }
    }
}

impl Hosted {
    /// Takes up the episodes that an earlier server left open in `out`.
    pub fn new(
        tasks: Vec<Prepared>,
        out: PathBuf,
        rules: Rules,
        call_limit: Duration,
        idle_limit: Option<Duration>,
    ) -> Self {
        let ids = tasks.iter().map(|prepared| prepared.task.id.clone()).collect();
        let tasks = tasks
            .into_iter()
            .map(|it| (it.task.id.clone(), (Arc::new(it), OnceCell::new())))
            .collect();
        let hosted =
            Self { ids, tasks, out, rules, call_limit, idle_limit, open: Mutex::default() };
        for entry in fs::read_dir(hosted.out.join(EPISODES)).into_iter().flatten().flatten() {
            if AttemptFolder::at(&entry.path()).is_ok_and(|it| !it.is_graded() && !it.is_attended())
                && let Err(error) = hosted.load(&entry.file_name().to_string_lossy())
            {
                note(format!("fixbay: {error:#}"));
            }
        }
        hosted
    }

    fn hold(&self, episode: Episode, secret_hash: String) -> Result<Arc<Open>> {
        let is_first = !episode.folder.is_attended();
        let attending = is_first.then(|| episode.folder.attend()).transpose()?;
        let (id, server) = (episode.folder.name(), Server::new(Arc::new(episode), self.call_limit));
        let open = Open {
            server,
            secret_hash,
            last_used: Mutex::new(time_awake()),
            failures: Mutex::default(),
            attending,
            closing: Arc::default(),
        };
        Ok(self.open.lock().entry(id).or_insert(Arc::new(open)).clone())
    }

    fn load(&self, id: &str) -> Result<Option<Arc<Open>>> {
        let folder = self.out.join(EPISODES).join(id);
        let is_name = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_name || id.len() > MAX_ID_BYTES {
            return Ok(None);
        }
        let secret_hash = match fs::read_to_string(folder.join(SECRET_HASH)) {
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => return Ok(None),
            read => read?,
        };
        let episode = Episode::open_among(&folder, |id| Some(self.tasks.get(id)?.0.clone()))?;
        self.hold(episode, secret_hash).map(Some)
    }

    pub async fn find(self: &Arc<Self>, id: String) -> Result<Option<Arc<Open>>> {
        let (held, hosted) = (self.open.lock().get(&id).cloned(), self.clone());
        match held {
            Some(open) => Ok(Some(open)),
            None => spawn_blocking(move || hosted.load(&id)).await?,
        }
    }

    /// Returns the episode and its secret once the task is ready, so that no call waits for that.
    pub async fn start(self: &Arc<Self>, wanted: &str) -> Result<(Arc<Open>, String)> {
        let known = self
            .tasks
            .get(wanted)
            .map_or_else(|| task::find(&self.ids, wanted).map(|id| &self.tasks[id]), Ok);
        let (prepared, readiness) = known.map_err(BadInput)?;
        let prepare = || async {
            let prepared = prepared.clone();
            spawn_blocking(move || Expectations::ready(&prepared).map(drop)).await?
        };
        readiness.get_or_try_init(prepare).await?;
        let (hosted, prepared, secret) = (self.clone(), prepared.clone(), new_secret());
        spawn_blocking(move || {
            let episode =
                Episode::start(prepared, &hosted.out, &hosted.rules, Attempt::by("http", true))?;
            durable::write(&episode.folder.path().join(SECRET_HASH), cache::key(&secret))?;
            Ok((hosted.hold(episode, cache::key(&secret))?, secret))
        })
        .await?
    }

    /// Ends an episode unless it has ended, and grades it. This is finished even if the caller leaves.
    pub async fn finish(open: Arc<Open>, how: Ending) -> Result<Outcome> {
        tokio::spawn(async move {
            let _closing = open.closing.lock().await;
            open.server.finish(how).await
        })
        .await?
    }

    /// An episode that has a verdict stays, since the results list it.
    pub async fn discard(&self, open: &Open) -> Result<()> {
        let (_closing, _turn) = (open.closing.lock().await, open.server.take_turn().await);
        let episode = open.server.episode.clone();
        self.open.lock().remove(&episode.folder.name());
        spawn_blocking(move || {
            episode.release();
            if !episode.folder.is_graded() && episode.folder.path().exists() {
                fs::remove_file(episode.folder.path().join(SECRET_HASH))?;
                host::remove_tree(episode.folder.path())?;
            }
            Ok(())
        })
        .await?
    }

    /// Grades what is spent or has been idle too long, and lets go of what is not this server's to end.
    pub fn tend(&self) {
        let mut all = self.open.lock();
        all.retain(|_, open| {
            if open.server.is_busy() || open.closing.try_lock().is_err() {
                open.touch();
                return true;
            }
            let episode = &open.server.episode;
            let is_over = episode.is_over();
            let is_expired = self.idle_limit.is_some_and(|limit| open.has_been_idle_for(limit));
            if !is_over && !is_expired {
                return true;
            } else if episode.folder.is_graded() || open.is_another_servers() {
                return false;
            } else if !episode.folder.path().exists() {
                note(format!("fixbay: {} was moved or removed", episode.folder.path().display()));
                return false;
            } else if time_awake() >= open.failures.lock().1 {
                tokio::spawn(open.clone().expire());
            }
            true
        });
    }

    /// Waits for the calls and gradings that are under way.
    pub async fn drain(&self) {
        let all: Vec<_> = self.open.lock().values().cloned().collect();
        for open in all {
            drop((open.closing.lock().await, open.server.take_turn().await));
        }
    }
}
