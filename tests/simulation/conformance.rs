//! Holds the model to the real script, on a real Redis.
//!
//! The script reads a virtual `TIME`, and each key's real time to live is cut as that moves on. Spans are multiples of
//! 100 s, so the real time that a case takes shifts no expiry past a call.

use std::time::{Duration, Instant};

use holdfast::grant::{Owner, Token};
use holdfast::lease::{Ask, Belief, Call, Context, Key, Place, RecoveryWait, Request, SCRIPT, Terms};
use proptest::prelude::*;
use redis::ConnectionLike;

use crate::model::Model;
use crate::redis::{Flavour, Server};

const UNIT: Duration = Duration::from_secs(100);
const VIRTUAL_TIME: &str = "
local real, time = redis, table.remove(ARGV)
local redis = {pcall = real.pcall}
function redis.call(verb, ...)
  if verb == 'TIME' then return {string.sub(time, 1, -7), string.sub(time, -6)} end
  return real.call(verb, ...)
end
";
/// Database 1 stands for a replica.
const AGE: &str = "
for db = 0, 1 do
  redis.call('SELECT', db)
  for _, key in ipairs(redis.call('KEYS', '*')) do
    local ttl = redis.call('PTTL', key)
    if ttl >= 0 then redis.call('PEXPIRE', key, ttl - ARGV[1]) end
  end
end";
const REPLICATE: &str = "
redis.call('SELECT', 1) redis.call('FLUSHDB') redis.call('SELECT', 0)
for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end";

#[derive(Clone, Debug)]
enum Op {
    Pass(u32),
    Flush,
    Replicate,
    FailOver,
    /// Later calls name the present marker, or none.
    LookUp(bool),
    Call {
        verb: u8,
        owner: u8,
        grant: usize,
        terms: Terms,
        patience: u32,
        priority: i8,
    },
}

fn op() -> impl Strategy<Value = Op> {
    let terms = (1..4u32, prop::option::weighted(0.3, 1..4u32), 0..3u32).prop_map(|(lease, max_hold, wait)| Terms {
        lease: UNIT * lease,
        max_hold: max_hold.map(|count| UNIT * count),
        recovery_wait: RecoveryWait::fixed(UNIT * wait),
    });
    let call = (0..11u8, 0..3u8, 0..3usize, terms, 0..3u32, -1..2i8).prop_map(
        |(verb, owner, grant, terms, patience, priority)| Op::Call { verb, owner, grant, terms, patience, priority },
    );
    prop_oneof![4 => (1..3u32).prop_map(Op::Pass), 1 => Just(Op::Flush), 2 => Just(Op::Replicate), 1 => Just(Op::FailOver), 2 => any::<bool>().prop_map(Op::LookUp), 24 => call]
}

/// Calls that name a token mostly name one of the latest grants.
fn request(op: &Op, grants: &[(Owner, Token)]) -> Request {
    let &Op::Call { verb, owner, grant, terms, patience, priority } = op else { unreachable!() };
    let asker = Owner::joined("owner", &owner.to_string());
    let (owner, token) = grants.iter().rev().nth(grant).cloned().unwrap_or((asker.clone(), Token(7)));
    let (details, holds) = ("some words".to_owned(), None);
    match verb {
        0 => Request::Renew { owner, token, terms, holds },
        1 | 2 => Request::TakeBack { owner, token, terms, holds, details },
        3 => Request::release(owner, token),
        4 => Request::abandon(asker),
        5 => Request::leave_queue(asker),
        6 => Request::Inspect { recovery_wait: terms.recovery_wait },
        _ => {
            let id = if verb == 7 { Owner::joined("place", "shared") } else { asker.clone() };
            let place = Place { id, patience: UNIT * patience, priority };
            Request::Acquire(Ask { owner: asker, details: details.into(), terms, place, once: None, announce: true })
        }
    }
}

fn assert_agree(server: &Server, ops: &[Op]) {
    let (key, started, connection) = (Key::new("job").unwrap(), Instant::now(), &mut server.connection().unwrap());
    let (mut model, mut replica, mut now, mut grants) = (Model::default(), Model::default(), 1u64 << 50, Vec::new());
    let (mut belief, mut marker) = (Belief::default(), 0);
    server.run("FLUSHALL");
    for op in ops {
        now += 1000;
        match op {
            Op::Pass(count) => {
                now += (UNIT * *count).as_micros() as u64;
                redis::cmd("EVAL").arg((AGE, 0, (UNIT * *count).as_millis() as u64)).exec(connection).unwrap();
            }
            Op::Flush => {
                model = Model::default();
                server.run("FLUSHDB");
            }
            Op::Replicate => {
                replica = model.clone();
                redis::cmd("EVAL").arg((REPLICATE, 0)).exec(connection).unwrap();
            }
            Op::FailOver => {
                (model, replica) = (replica.with_new_replication_id(), model.with_new_replication_id());
                ["SWAPDB 0 1", "DEBUG CHANGE-REPL-ID"].into_iter().for_each(|command| server.run(command));
            }
            Op::LookUp(named) => belief.marker = if *named { marker } else { 0 },
            Op::Call { .. } => {
                let request = request(op, &grants);
                let call = Call::new(&key, &request, Context { belief, ..Context::default() });
                let mut command = Call::command([&call].into_iter(), Some(&format!("{VIRTUAL_TIME}{SCRIPT}")));
                let real = Call::replies(connection.req_command(command.arg(now))).next().unwrap().unwrap();
                let modelled = model.call(&key, &request, belief, now);
                marker = marker.max(modelled.5);
                let leeway = if real.0 == "held" { started.elapsed().as_millis() as u64 + ops.len() as u64 } else { 0 };
                let millis = if real.2.abs_diff(modelled.2) <= leeway { modelled.2 } else { real.2 };
                assert_eq!((real.0, real.1, millis, real.3, real.4, real.5), modelled, "{request:?}");
                if let (Request::Acquire(ask), token @ 1..) = (request, modelled.1) {
                    grants.push((ask.owner, Token(token)));
                }
            }
        }
    }
}

#[test]
fn the_model_replies_as_the_script_does() {
    let server = Server::start_with(Flavour::Redis8, "enable-debug-command yes");
    let rng_seed = prop::test_runner::RngSeed::Fixed(1);
    let config = ProptestConfig { rng_seed, failure_persistence: None, ..ProptestConfig::default() };
    proptest!(config, |(ops in prop::collection::vec(op(), 1..80))| assert_agree(&server, &ops));
}
