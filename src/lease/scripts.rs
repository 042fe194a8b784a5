//! Turns a request into a call of one of the Lua scripts.

use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use super::key::tag_for;
use super::{Key, Reply, Request, Terms};
use crate::grant::{Owner, Token, millis};

pub(super) const WAKE_CHANNEL: &str = "holdfast:wake:";
pub(super) const REDISSON_CHANNEL: &str = "redisson_lock__channel:";

const ALL_KEYS: usize = 6;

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
    /// Under Sentinel, a number that each failover changes; else zero.
    pub term: u64,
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
        let sharded = u8::from(context.cluster.is_some());
        let channel = |prefix: &str| [prefix, &key.tagged()].concat();
        // A deposed Cluster primary is used for up to one node time-out.
        let wait = |wait: Duration| millis(wait + context.cluster.unwrap_or_default());
        // With each script: how many of the keys it may touch, and how many arguments it always gets.
        let (script, keys, required, mut args) = match request {
            Request::Acquire(ask) => {
                let mut args = strings![
                    ask.owner.as_str(),
                    ask.details,
                    channel(WAKE_CHANNEL),
                    millis(ask.terms.lease),
                    wait(ask.terms.recovery_wait),
                    millis(ask.place.patience),
                    context.trusted_until,
                    u8::from(ask.announce),
                    sharded,
                    context.term,
                    max_hold(&ask.terms),
                    ask.place.priority.clamp(-100, 100),
                ];
                if ask.once.is_some() || ask.place.id != ask.owner {
                    args.extend(strings![ask.once.as_deref().unwrap_or_default(), ask.place.id.as_str()]);
                }
                let required = if args.len() > 12 { args.len() } else { 4 };
                (&ACQUIRE, if ask.once.is_some() || key.is_counted() { ALL_KEYS } else { 4 }, required, args)
            }
            Request::Renew { owner, token, terms, holds } => (&RENEW, 1, 3, renewal(owner, *token, terms, *holds)),
            Request::TakeBack { owner, token, terms, holds, details } => {
                let more = strings![details, wait(terms.recovery_wait), context.trusted_until, context.term];
                (&TAKE_BACK, ALL_KEYS, 6, [renewal(owner, *token, terms, *holds), more].concat())
            }
            Request::Release { owner, token, once, keep_for } => {
                let mut args = strings![
                    owner.as_str(),
                    token.unwrap_or(Token(0)),
                    channel(WAKE_CHANNEL),
                    channel(REDISSON_CHANNEL),
                    sharded,
                    millis(*keep_for),
                ];
                args.extend(once.clone());
                if once.is_some() { (&RELEASE, 5, args.len(), args) } else { (&RELEASE, 3, 4, args) }
            }
            Request::Inspect { recovery_wait } => {
                (&INSPECT, 4, 0, strings![wait(*recovery_wait), context.trusted_until, context.term])
            }
        };
        while args.len() > required && args.pop_if(|last| last == "0").is_some() {}
        let key_at = |index| match index {
            0 => Some(key.as_str().into()),
            1 => Some(key.helper("queue")),
            2 => Some(key.helper("deadlines")),
            3 if context.cluster.is_some() => Some(format!("holdfast:marker:{{{}}}", tag_for(key.slot()))),
            3 => Some("holdfast:marker".into()),
            4 => Some(key.helper("done")),
            _ => key.counter(),
        };
        Self { script, keys: (0..keys).filter_map(key_at).collect(), args }
    }

    /// Reads what a script returned. The holder's field is whatever bytes somebody left in the lock.
    pub fn reply(text: &[u8]) -> Option<Reply> {
        fn number<T: FromStr + Default>(word: Option<&[u8]>) -> Option<T> {
            word.map_or(Some(T::default()), |word| str::from_utf8(word).ok()?.parse().ok())
        }
        let mut words = text.splitn(6, |byte| *byte == b' ');
        let kind = str::from_utf8(words.next()?).ok()?.into();
        let (token, millis) = (number(words.next())?, number(words.next())?);
        let (waiters, since) = (number(words.next())?, number(words.next())?);
        Some((kind, token, millis, String::from_utf8_lossy(words.next().unwrap_or_default()).into(), waiters, since))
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

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_replies_are_refused_or_read_back(text in crate::mangled(&["held 0 -1 2 1799087186657277 a b", "freed"])) {
            if let Some(reply) = Call::reply(text.as_bytes()) {
                let (kind, token, millis, field, waiters, since) = &reply;
                let whole = format!("{kind} {token} {millis} {waiters} {since} {field}");
                assert_eq!(Call::reply(whole.as_bytes()), Some(reply));
            }
        }
    }
}
