//! Turns a request into a call of one of the Lua scripts.

use std::sync::LazyLock;
use std::time::Duration;

use super::key::tag_for;
use super::{Key, Request, Terms};
use crate::grant::{Owner, Token, millis};

pub(super) const WAKE_CHANNEL: &str = "holdfast:wake:";
pub(super) const REDISSON_CHANNEL: &str = "redisson_lock__channel:";

/// A Lua script and its digest.
#[derive(Debug)]
pub struct Script {
    /// The whole program.
    pub source: &'static str,
    pub(super) digest: String,
}

macro_rules! script {
    ($($part:literal),+) => {
        LazyLock::new(|| {
            let source = concat!($(include_str!(concat!("scripts/", $part, ".lua"))),+);
            Script { source, digest: redis::Script::new(source).get_hash().into() }
        })
    };
}

static ACQUIRE: LazyLock<Script> = script!("common", "marker", "queue", "acquire");
static RENEW: LazyLock<Script> = script!("common", "renew");
static TAKE_BACK: LazyLock<Script> = script!("common", "marker", "take_back");
static RELEASE: LazyLock<Script> = script!("common", "queue", "release");
static INSPECT: LazyLock<Script> = script!("common", "marker", "inspect");

/// What a call needs to know of the Redis that it goes to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    /// Its `cluster-node-timeout`, if it is a Cluster.
    pub cluster: Option<Duration>,
    /// A first marker made no later than this needs no wait.
    pub trusted_until: u64,
}

/// A script with its keys and arguments.
#[derive(Debug)]
pub struct Call {
    /// What to run.
    pub script: &'static Script,
    /// `KEYS`.
    pub keys: Vec<String>,
    /// `ARGV`.
    pub args: Vec<String>,
}

macro_rules! strings {
    ($($value:expr),+ $(,)?) => { vec![$($value.to_string()),+] };
}

impl Call {
    /// The call that carries out `request` on `key`.
    pub fn new(key: &Key, request: &Request, context: Context) -> Self {
        let publish = if context.cluster.is_some() { "SPUBLISH" } else { "PUBLISH" };
        let channel = |prefix: &str| [prefix, &key.tagged()].concat();
        // A deposed Cluster primary takes writes for up to one node time-out.
        let wait = |wait: Duration| millis(wait + context.cluster.unwrap_or_default());
        let (script, args) = match request {
            Request::Acquire(ask) => (
                &ACQUIRE,
                strings![
                    ask.owner.as_str(),
                    ask.details,
                    ask.place.id.as_str(),
                    ask.once.as_deref().unwrap_or_default(),
                    publish,
                    channel(WAKE_CHANNEL),
                    millis(ask.terms.lease),
                    max_hold(&ask.terms),
                    wait(ask.terms.recovery_wait),
                    context.trusted_until,
                    millis(ask.place.patience),
                    ask.place.priority.clamp(-100, 100),
                    u8::from(ask.announce),
                ],
            ),
            Request::Renew { owner, token, terms, holds } => {
                return Self { script: &RENEW, keys: strings![key], args: renewal(owner, *token, terms, *holds) };
            }
            Request::TakeBack { owner, token, terms, holds, details } => {
                let more = strings![details, wait(terms.recovery_wait), context.trusted_until];
                (&TAKE_BACK, [renewal(owner, *token, terms, *holds), more].concat())
            }
            Request::Release { owner, token, once, keep_for } => (
                &RELEASE,
                strings![
                    owner.as_str(),
                    token.unwrap_or(Token(0)),
                    once.as_deref().unwrap_or_default(),
                    millis(*keep_for),
                    publish,
                    channel(WAKE_CHANNEL),
                    channel(REDISSON_CHANNEL),
                ],
            ),
            Request::Inspect { recovery_wait } => (&INSPECT, strings![wait(*recovery_wait), context.trusted_until]),
        };
        let marker = match context.cluster {
            Some(_) => format!("holdfast:marker:{{{}}}", tag_for(key.slot())),
            None => "holdfast:marker".into(),
        };
        let mut keys = vec![key.to_string(), marker, key.helper("queue"), key.helper("deadlines"), key.helper("done")];
        keys.extend(key.counter());
        Self { script, keys, args }
    }

    /// By digest, or with its source for a server that does not have it.
    pub(super) fn command(&self, with_source: bool) -> redis::Cmd {
        let mut command = redis::Cmd::with_capacity(self.keys.len() + self.args.len() + 3, 512);
        if with_source {
            command.arg("EVAL").arg(self.script.source)
        } else {
            command.arg("EVALSHA").arg(&self.script.digest)
        };
        command.arg(self.keys.len()).arg(&self.keys).arg(&self.args);
        command
    }
}

/// Zero means no limit, so a limit is never rounded down to it.
fn max_hold(terms: &Terms) -> u64 {
    terms.max_hold.map_or(0, |limit| millis(limit).max(1))
}

fn renewal(owner: &Owner, token: Token, terms: &Terms, holds: Option<u32>) -> Vec<String> {
    strings![owner.as_str(), token, millis(terms.lease), max_hold(terms), holds.unwrap_or(0)]
}
