//! Turns requests into calls of the Lua script.

use std::io::Write;
use std::str::FromStr;
use std::sync::LazyLock;
use std::time::Duration;

use redis::{Arg, Cmd, ErrorKind, RedisResult, RedisWrite, Value};

use super::key::tag_for;
use super::{Belief, Key, Reply, Request};
use crate::grant::millis;

pub(super) const WAKE_CHANNEL: &str = "holdfast:wake:";
pub(super) const REDISSON_CHANNEL: &str = "redisson_lock__channel:";

macro_rules! script {
    ($($part:literal),+) => { concat!($(include_str!(concat!("scripts/", $part, ".lua"))),+) };
}

/// The one script that Holdfast runs.
pub const SCRIPT: &str =
    script!("common", "marker", "queue", "acquire", "renew", "take_back", "release", "inspect", "batch");
static DIGEST: LazyLock<String> = LazyLock::new(|| redis::Script::new(SCRIPT).get_hash().into());

/// What a call needs to know of the Redis that it goes to.
#[derive(Clone, Copy, Debug, Default)]
pub struct Context {
    /// Its `cluster-node-timeout`, if it is a Cluster. A deposed primary is used for up to that long.
    pub cluster: Option<Duration>,
    /// What the caller knows of its marker.
    pub belief: Belief,
    /// Under Sentinel, a number that each failover changes; else zero.
    pub term: u64,
}

/// One request as the script takes it.
pub struct Call {
    /// The keys, the terms, and then the arguments.
    words: Cmd,
    keys: usize,
}

/// The numbers of a request by their names in the script, where zero means none.
fn numbers(request: &Request, context: Context) -> impl Iterator<Item = (&'static str, i64)> {
    let span = |span: Duration| millis(span) as i64;
    let own = match request {
        Request::Acquire(ask) => [
            ("patience", span(ask.place.patience)),
            ("priority", ask.place.priority.clamp(-100, 100).into()),
            ("announce", ask.announce.into()),
        ],
        Request::Renew { holds, .. } | Request::TakeBack { holds, .. } => {
            [("holds", holds.unwrap_or(0).into()), ("", 0), ("", 0)]
        }
        Request::Release { keep_for, .. } => [("keep", span(*keep_for)), ("", 0), ("", 0)],
        Request::Inspect { .. } => [("", 0); 3],
    };
    let lease = request.terms().map(|terms| {
        [("lease", span(terms.lease).max(1)), ("max_hold", terms.max_hold.map_or(0, |limit| span(limit).max(1)))]
    });
    let Belief { trusted_until, marker } = context.belief;
    let wait = request.recovery_wait().map(|wait| {
        let marks = [("trusted_until", trusted_until), ("marker", marker), ("term", context.term)];
        marks.map(|(name, number)| (name, number as i64)).into_iter().chain([("wait", span(wait.span))])
    });
    let node_timeout = ("node_timeout", context.cluster.map_or(0, |timeout| span(timeout).max(1)));
    let shared = lease.into_iter().flatten().chain(wait.into_iter().flatten()).chain([node_timeout]);
    own.into_iter().chain(shared).filter(|(_, number)| *number != 0)
}

fn push(words: &mut Cmd, parts: &[&str]) {
    let mut word = words.writer_for_next_arg();
    parts.iter().for_each(|part| word.write_all(part.as_bytes()).expect("it writes to memory"));
}

impl Call {
    /// The call that carries out `request` on `key`.
    pub fn new(key: &Key, request: &Request, context: Context) -> Self {
        let all_keys = if key.is_counted() { 6 } else { 5 };
        let (verb, keys, arguments) = match request {
            Request::Acquire(ask) if ask.once.is_some() => ("acquire", all_keys, 5),
            Request::Acquire(ask) => {
                ("acquire", if key.is_counted() { all_keys } else { 4 }, if ask.place.id == ask.owner { 3 } else { 4 })
            }
            Request::Renew { .. } => ("renew", 1, 2),
            Request::TakeBack { .. } => ("take_back", all_keys, 3),
            Request::Release { once: Some(_), .. } => ("release", 5, 4),
            Request::Release { .. } => ("release", 3, 3),
            Request::Inspect { .. } => ("inspect", 4, 0),
        };
        let mut words = Cmd::with_capacity(keys + 1 + arguments, 192 + keys * (key.as_str().len() + 48));
        for index in 0..keys {
            match index {
                0 => push(&mut words, &[key.as_str()]),
                1 => push(&mut words, &key.helper("queue")),
                2 => push(&mut words, &key.helper("deadlines")),
                3 if context.cluster.is_none() => push(&mut words, &["holdfast:marker"]),
                3 => push(&mut words, &["holdfast:marker:{", &tag_for(key.slot()).to_string(), "}"]),
                4 => push(&mut words, &key.helper("done")),
                _ => push(&mut words, &key.tagged("redisson_lock_token:")),
            }
        }
        let mut terms = words.writer_for_next_arg();
        write!(terms, r#"{{"verb":"{verb}","keys":{keys},"arguments":{arguments}"#)
            .and_then(|()| {
                numbers(request, context).try_for_each(|(name, value)| write!(terms, r#","{name}":{value}"#))
            })
            .and_then(|()| terms.write_all(b"}"))
            .expect("it writes to memory");
        drop(terms);
        match request {
            Request::Acquire(ask) => {
                push(words.arg(ask.owner.as_str()).arg(&*ask.details), &key.tagged(""));
                words.arg((arguments > 3).then(|| ask.place.id.as_str())).arg(&ask.once)
            }
            Request::Renew { owner, token, .. } => words.arg(owner.as_str()).arg(token.0),
            Request::TakeBack { owner, token, details, .. } => words.arg(owner.as_str()).arg(token.0).arg(details),
            Request::Release { owner, token, once, .. } => {
                push(words.arg(owner.as_str()).arg(token.map_or(0, |token| token.0)), &key.tagged(""));
                words.arg(once)
            }
            Request::Inspect { .. } => &mut words,
        };
        Self { words, keys }
    }

    /// The command that makes `calls` in their order: by the script's digest, or with its `source` for a server that
    /// lacks it. On a Cluster they must share a slot.
    pub fn command<'a>(calls: impl ExactSizeIterator<Item = &'a Self> + Clone, source: Option<&str>) -> Cmd {
        let mut command = Cmd::with_capacity(3 + 8 * calls.len(), 384 * calls.len());
        command.arg(source.map_or(("EVALSHA", &**DIGEST), |source| ("EVAL", source)));
        command.arg(calls.clone().map(|call| call.keys).sum::<usize>());
        let keys = calls.clone().flat_map(|call| call.words.args_iter().take(call.keys));
        for word in keys.chain(calls.flat_map(|call| call.words.args_iter().skip(call.keys))) {
            if let Arg::Simple(bytes) = word {
                command.write_arg(bytes);
            }
        }
        command
    }

    /// The reply to each call of a command, and then errors without end.
    pub fn replies(returned: RedisResult<Value>) -> impl Iterator<Item = RedisResult<Reply>> {
        let foreign = || (ErrorKind::UnexpectedReturnType, "the reply is not one of Holdfast's").into();
        let (values, failure) = match returned.and_then(|value| match value {
            Value::Array(values) => Ok(values),
            other => other.extract_error().and(Ok(Vec::new())),
        }) {
            Ok(values) => (values, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let read = move |value: Value| match value.extract_error()? {
            Value::BulkString(text) => Self::reply(&text).ok_or_else(foreign),
            _ => Err(foreign()),
        };
        let rest = std::iter::repeat_with(move || Err(failure.clone().unwrap_or_else(foreign)));
        values.into_iter().map(read).chain(rest)
    }

    /// The holder's field is whatever bytes somebody left in the lock.
    fn reply(text: &[u8]) -> Option<Reply> {
        fn number<T: FromStr + Default>(word: Option<&[u8]>) -> Option<T> {
            word.map_or(Some(T::default()), |word| str::from_utf8(word).ok()?.parse().ok())
        }
        let mut words = text.splitn(6, |byte| *byte == b' ');
        let kind = str::from_utf8(words.next()?).ok()?.into();
        let (token, millis) = (number(words.next())?, number(words.next())?);
        let (waiters, since) = (number(words.next())?, number(words.next())?);
        Some((kind, token, millis, String::from_utf8_lossy(words.next().unwrap_or_default()).into(), waiters, since))
    }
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
