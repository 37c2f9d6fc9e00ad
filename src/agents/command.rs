//! `--agent-cmd`: any MCP client, started once for each episode and given that episode's URL.

use std::fs;
use std::io::{self, Read};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fixbay_sandboxes::{Excerpt, host};
use fixbay_tools::reply::shorten;

use super::options::AgentOptions;
use super::presets::{self, Launch, Occasion, Preset};
use super::provider::FULL_CONTEXT;
use super::without_keys;
use crate::episode::{Episode, Record};
use crate::http::Private;
use crate::results::Ending;
use crate::{BadInput, durable};

/// Standard input is a pipe from fixbay. When that closes, however fixbay ends, the agent's whole
/// session is killed, so that none goes on spending tokens.
const KEEPER: &str = r#"exec 3<&0; (read -r _ <&3; pkill -KILL -s 0; kill -KILL 0) > /dev/null 2>&1 & exec "$@" 3<&- < "$FIXBAY_PROMPT_FILE""#;

const OUTPUT: &str = "agent.txt";
const OUTPUT_BYTES: usize = 4 << 20;
/// Linux starts no program with a variable of 128 KB.
const MAX_VARIABLE_BYTES: usize = 100_000;
const CHECK_PERIOD: Duration = Duration::from_millis(50);

/// How long an agent may go on after its verdict, to say its last words.
const GRACE: Duration = Duration::from_secs(10);

pub struct Program {
    command: String,
    preset: Option<Preset>,
    model: Option<String>,
    base_url: Option<String>,
    server: Private,
}

impl Program {
    pub fn new(command: &str, options: &AgentOptions) -> Result<Self> {
        let (model, base_url) = (options.model.clone(), options.base_url.clone());
        Ok(Self {
            command: command.into(),
            preset: presets::named(command),
            model,
            base_url,
            server: Private::start()?,
        })
    }

    pub fn is_preset(&self) -> bool {
        self.preset.is_some()
    }

    pub fn play(&self, episode: &Arc<Episode>) -> Result<()> {
        let guest = self.server.admit(episode.clone());
        // Nothing near the agent's folder leads to the run's, which holds the answers.
        let home = tempfile::Builder::new().prefix("fixbay-agent-").tempdir()?;
        fs::set_permissions(&home, std::os::unix::fs::PermissionsExt::from_mode(0o700))?;
        let (work, prompt_path) = (home.path().join("work"), home.path().join("prompt.txt"));
        let config_path = work.join(presets::CONFIG);
        fs::create_dir_all(config_path.parent().unwrap_or(&work))?;
        let (model, base_url) = (self.model.as_deref(), self.base_url.as_deref());
        let launch = match self.preset {
            Some(preset) => {
                preset(&Occasion { url: &guest.url, config_path: &config_path, model, base_url })
            }
            None => Launch {
                argv: ["sh", "-c", &self.command].map(String::from).into(),
                config: presets::common_config(&guest.url),
                ..Launch::default()
            },
        };
        let prompt = format!(
            "{}\n\nThe repository can be reached only through the fixbay tools.",
            episode.brief.statement
        );
        fs::write(&config_path, launch.config.to_string())?;
        fs::write(&prompt_path, &prompt)?;

        let (mut printed, writer) = io::pipe()?;
        let mut command = Command::new("sh");
        command.args(["-c", KEEPER, "sh"]).args(launch.argv).envs(launch.env);
        host::detach(&mut command);
        command
            .env("FIXBAY_MCP_URL", &guest.url)
            .env("FIXBAY_MCP_CONFIG", config_path)
            .env("FIXBAY_PROMPT_FILE", prompt_path)
            .envs((prompt.len() <= MAX_VARIABLE_BYTES).then_some(("FIXBAY_PROMPT", prompt)));
        command
            .envs(model.map(|name| ("FIXBAY_MODEL", name)))
            .envs(base_url.map(|url| ("FIXBAY_BASE_URL", url)));
        // The user's own command may name files relative to where they ran fixbay.
        if self.is_preset() {
            command.current_dir(&work).env("PWD", &work);
        }
        let mut child =
            command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
        drop(command);
        let output = Arc::new(parking_lot::Mutex::new(Excerpt::new(OUTPUT_BYTES)));
        let sink = output.clone();
        let reader = std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = printed.read(&mut buffer) {
                sink.lock().push(&buffer[..length]);
            }
        });

        episode.clock.start();
        let mut ended_at = None;
        let status = loop {
            match child.try_wait()? {
                None if ended_at.is_none_or(|at: Instant| at.elapsed() < GRACE) => {
                    std::thread::sleep(CHECK_PERIOD)
                }
                status => break status,
            }
            if ended_at.is_none() && episode.is_over() {
                ended_at = Some(Instant::now());
            }
        };
        // This closes the keeper's pipe.
        child.wait()?;
        // A daemon of the agent's may hold the pipe for ever.
        let deadline = Instant::now() + Duration::from_secs(1);
        while !reader.is_finished() && Instant::now() < deadline {
            std::thread::sleep(CHECK_PERIOD / 10);
        }
        let output =
            without_keys(&output.lock().to_string()).replace(&guest.url, "$FIXBAY_MCP_URL");
        durable::write(&episode.folder.path().join(OUTPUT), &output)?;

        let last_words = shorten(output.trim().lines().last().unwrap_or("it printed nothing"), 300);
        let has_called = episode.records()?.iter().any(|record| matches!(record, Record::Call(_)));
        let is_context_full =
            FULL_CONTEXT.iter().any(|sign| last_words.to_lowercase().contains(sign));
        match status.map(|status| (status, status.code())) {
            Some((_, Some(126 | 127))) if !has_called => {
                bail!(BadInput(format!("--agent-cmd cannot be started: {last_words}")))
            }
            // Clients connect before they ask their model, so only a call shows that it answered.
            _ if !has_called => bail!("the agent made no call: {last_words}"),
            _ if episode.progress()?.ending.is_some() => Ok(()),
            Some((status, _)) if !status.success() && is_context_full => {
                episode.end(Ending::OutOfContext)
            }
            Some((status, _)) if !status.success() => {
                bail!("the agent failed with {status}: {last_words}")
            }
            _ => episode.end(Ending::Stopped),
        }
    }
}
