//! Instants that are too narrow for the simulation to hit.

use jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::operator::world::{Rules, Source};

fn at(millis: u64) -> Now {
    let span = Duration::from_millis(millis);
    Now { moment: Moment::BOOT + Duration::from_secs(100) + span, wall: Timestamp::UNIX_EPOCH + span }
}

/// A lock with a lease of 3 s, which Redis grants at 0 for `ttl` ms. The machine hears of that at `heard`.
fn granted(max_hold: &str, ttl: i64, heard: Now) -> impl FnMut(Now) -> Step {
    let allowed_keys = vec!["shop=shared/".parse().unwrap()];
    let mut world = World::new(Rules { allowed_keys, recovery_wait: Duration::from_secs(30), ..Rules::default() });
    let spec = json!({"holder": "me", "key": "shared/job", "leaseDuration": "3s", "maxHoldDuration": max_hold});
    let lock = json!({"metadata": {"name": "job", "namespace": "shop", "uid": "u"}, "spec": spec});
    let id = world.put_lock(serde_json::from_value(lock).unwrap(), Source::List, at(0)).remove(0);
    let mut machine = Machine::default();
    for (kind, now) in [("absent", at(0)), ("granted", heard)] {
        let Step::Redis(call) = machine.next(&world, &id, at(0)) else { panic!("Redis is not asked") };
        let reply = (kind.into(), 2, ttl, String::new(), 0, 0);
        machine.redis_replied(&call, Outcome::read(&reply, at(0).moment, at(0).moment), now);
    }
    move |now| machine.next(&world, &id, now)
}

#[test]
fn a_renewal_that_falls_due_as_the_longest_hold_ends_asks_for_no_new_grant() {
    let step = granted("1s", 1000, at(0))(at(1000));
    assert!(!matches!(step, Step::Redis(_)), "{step:?}");
}

#[test]
fn a_reply_that_is_read_late_is_not_taken_for_the_longest_hold() {
    let Step::Report(report) = granted("1h", 3000, at(50))(at(50)) else { panic!("no status is written") };
    assert_eq!(report.status.conditions[1].message, "Held by me.");
}
