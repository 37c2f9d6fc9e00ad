//! One request to a model's server, and what each way of failing means for an episode.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use fixbay_tools::reply::shorten;
use genai::adapter::AdapterKind;
use genai::chat::{ChatMessage, ChatOptions, ChatRequest, ChatResponse};
use genai::resolver::{AuthData, Endpoint};
use genai::{Client, ModelIden, ServiceTarget, WebConfig, webc};
use serde_json::{Value, json};

use super::options::{AgentOptions, Api};
use super::without_keys;
use crate::episode::Clock;
use crate::{BadInput, download};

const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// A server that asks for a longer wait is as good as down.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// Servers have no common code for these two failures, only their words.
pub const FULL_CONTEXT: [&str; 6] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "prompt is too long",
    "maximum context",
];
const NO_CREDIT: [&str; 4] =
    ["insufficient_quota", "spend_limit", "usage_limit_exceeded", "credit_balance_exhausted"];
const UNPARSED_CALL: [&str; 5] = [
    "parse tool call",
    "parsing tool call",
    "failed to parse input",
    "does not match the expected",
    "tool_use_failed",
];

pub enum Answer {
    Reply(Box<ChatResponse>),
    /// A reply whose calls the client or the server could not read, with its body if there is one.
    Irregular(Value),
    ContextFull,
}

enum Failure {
    /// It may pass. The server may say how long it wants to be left alone.
    Passing(String, Option<Duration>),
    /// The fault may be in this one conversation.
    Refused(String),
}

pub struct Provider {
    client: Client,
    target: ServiceTarget,
    model: String,
    url: String,
    pub api: Api,
    retries: u32,
    has_answered: AtomicBool,
    /// Why no further request can succeed.
    refusal: OnceLock<String>,
}

impl Provider {
    pub fn new(model: &str, options: &AgentOptions) -> Result<Self> {
        let (kind, own_url, mut variable) = match options.api() {
            Api::Openai => (AdapterKind::OpenAI, "https://api.openai.com/v1", "OPENAI_API_KEY"),
            Api::Anthropic => {
                (AdapterKind::Anthropic, "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY")
            }
        };
        let mut url = url::Url::parse(options.base_url.as_deref().unwrap_or(own_url))?;
        let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions");
        url.set_path(&format!("{}/", if path.is_empty() { "/v1" } else { path }));
        let key_in = |variable: &str| {
            std::env::var(variable)
                .ok()
                .map(|key| key.trim().to_owned())
                .filter(|key| !key.is_empty())
        };
        if url.host_str() == Some("openrouter.ai") && key_in("OPENROUTER_API_KEY").is_some() {
            variable = "OPENROUTER_API_KEY";
        }
        let key = match key_in(variable) {
            None if options.base_url.is_none() => {
                bail!(BadInput(format!("set {variable}, or name a server with --base-url")))
            }
            key => key.unwrap_or("none".into()),
        };
        let web = WebConfig::default()
            .with_timeout(Duration::from_secs(options.request_timeout))
            .with_connect_timeout(Duration::from_secs(30));
        Ok(Self {
            client: Client::builder().with_web_config(web).build()?,
            target: ServiceTarget {
                endpoint: Endpoint::from_owned(url.as_str()),
                auth: AuthData::Key(key),
                // The client would take an ending such as `-medium` for a reasoning effort.
                model: ModelIden::new(kind, format!("{model}-latest")),
            },
            model: model.into(),
            url: download::shown(url.as_str()),
            api: options.api(),
            retries: options.retries,
            has_answered: AtomicBool::new(false),
            refusal: OnceLock::new(),
        })
    }

    /// Stops every episode at its next request.
    pub fn give_up(&self, reason: String) -> BadInput {
        BadInput(self.refusal.get_or_init(|| reason).clone())
    }

    /// Asks until there is an answer. Failed requests and waits are not charged to `clock`.
    pub async fn ask(
        &self,
        request: &ChatRequest,
        options: ChatOptions,
        clock: &Clock,
    ) -> Result<Answer> {
        let options =
            &options.with_capture_raw_body(true).with_extra_body(json!({ "model": self.model }));
        for tries in 0.. {
            if let Some(reason) = self.refusal.get() {
                bail!(BadInput(reason.clone()));
            }
            let started = Instant::now();
            let (failure, asked_wait) = match self.request(request, options).await? {
                Ok(answer) => {
                    self.has_answered.store(true, Ordering::Relaxed);
                    return Ok(answer);
                }
                Err(Failure::Passing(failure, wait)) => (failure, wait),
                Err(Failure::Refused(failure)) => {
                    // One conversation that the server will not take must not stop the others.
                    let plain = ChatRequest {
                        messages: vec![ChatMessage::user("Say hello.")],
                        ..request.clone()
                    };
                    match self.request(&plain, options).await? {
                        Err(Failure::Refused(_)) if failure.contains("temperature") => {
                            bail!(self.give_up(
                                failure + "; some models take only --temperature 1, in a new --out"
                            ))
                        }
                        Err(Failure::Refused(_)) => bail!(self.give_up(failure)),
                        _ => bail!("the model's server refused a request: {failure}"),
                    }
                }
            };
            clock.refund(started.elapsed());
            // A server that has never answered is more likely misnamed than busy.
            let is_known = asked_wait.is_some() || self.has_answered.load(Ordering::Relaxed);
            if tries >= self.retries.min(if is_known { u32::MAX } else { 2 })
                || asked_wait.is_some_and(|wait| wait > LONGEST_WAIT)
            {
                bail!("the model's server failed: {failure}");
            }
            let _pause = clock.pause();
            // Episodes that failed together should not all come back together.
            let spread = 0.75 + f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
            let backoff =
                LONGEST_BACKOFF.min(Duration::from_secs(1 << tries.min(10))).mul_f64(spread);
            let until =
                Instant::now() + asked_wait.filter(|wait| !wait.is_zero()).unwrap_or(backoff);
            while Instant::now() < until && self.refusal.get().is_none() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
        unreachable!("the loop only ends by returning")
    }

    /// The outer error means that no request can succeed.
    async fn request(
        &self,
        request: &ChatRequest,
        options: &ChatOptions,
    ) -> Result<Result<Answer, Failure>> {
        let describe = |what: String| shorten(&without_keys(&what), 500).into_owned();
        let passing = |what: String| Ok(Err(Failure::Passing(describe(what), None)));
        let no_reply = |body: &Value| passing(format!("{} sent no reply: {body}", self.url));
        let (status, body, headers) = match self
            .client
            .exec_chat(self.target.clone(), request.clone(), Some(options))
            .await
        {
            Ok(reply) => {
                return match reply.captured_raw_body.as_ref().unwrap_or(&Value::Null) {
                    body if is_reply(body) => Ok(Ok(Answer::Reply(Box::new(reply)))),
                    body => no_reply(body),
                };
            }
            Err(genai::Error::ChatResponseGeneration { response_body: body, .. }) => {
                return if is_reply(&body) {
                    Ok(Ok(Answer::Irregular(*body)))
                } else {
                    no_reply(&body)
                };
            }
            Err(genai::Error::WebModelCall {
                webc_error: webc::Error::ResponseFailedStatus { status, body, headers },
                ..
            }) => (status, body, headers),
            Err(genai::Error::WebModelCall { webc_error: webc::Error::Reqwest(error), .. }) => {
                let cause = anyhow::Error::new(error.without_url());
                return passing(format!("{}: {}", self.url, cause.root_cause()));
            }
            Err(other) => return passing(other.to_string()),
        };
        let parsed: Value = serde_json::from_str(&body).unwrap_or_default();
        let message = [&parsed["error"]["message"], &parsed["error"], &parsed["message"]]
            .into_iter()
            .find_map(Value::as_str);
        let failure =
            describe(format!("{} answered {status}: {}", self.url, message.unwrap_or(&body)));
        let says = |signs: &[&str]| signs.iter().any(|sign| body.to_lowercase().contains(sign));
        let wait =
            headers.get("retry-after").and_then(|value| download::wait_in(value.to_str().ok()?));
        Ok(match status.as_u16() {
            401 | 402 | 404 | 405 => bail!(self.give_up(failure)),
            429 if says(&NO_CREDIT) => bail!(self.give_up(failure)),
            // With status 500, llama.cpp means the memory that all its requests share.
            400 | 413 | 422 if says(&FULL_CONTEXT) => Ok(Answer::ContextFull),
            400 | 500 if says(&UNPARSED_CALL) => Ok(Answer::Irregular(Value::Null)),
            408 | 409 | 429 | 500.. => Err(Failure::Passing(failure, wait)),
            _ => Err(Failure::Refused(failure)),
        })
    }
}

/// Some servers report an outage with status 200.
fn is_reply(body: &Value) -> bool {
    let choice = &body["choices"][0];
    (choice["message"].is_object() || body["content"].is_array())
        && body["error"].is_null()
        && choice["error"].is_null()
        && !matches!(choice["finish_reason"].as_str(), Some("error" | "abort"))
}
