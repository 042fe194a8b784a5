//! One key turns into the wrong type among many that are being renewed.

use crate::support::outside::LoopbackRedis;
use crate::support::*;

const LEASE: u64 = 12;

fn assert_the_others_are_renewed(count: usize) {
    let (ns, redis) = (Namespace::unserved(), LoopbackRedis::start());
    let _operator = ns.operator(&redis).start();
    for index in 0..count {
        ns.lock(&format!("job-{index}"), json!({"holder": "someone", "leaseDuration": format!("{LEASE}s")}));
    }
    let tokens = || {
        let others = ns.list(Kind::LOCK, "").into_iter().filter(|lock| lock.name() != "job-0");
        others.map(|lock| lock["status"]["fencingToken"].as_u64()).collect::<Option<Vec<_>>>()
    };
    let before = until("all are held", tokens);
    ns.await_reason("job-0", "Held", "Granted");

    let key = operator::key(&ns.name, "job-0");
    redis.eval(&format!("redis.call('DEL', '{key}'); redis.call('LPUSH', '{key}', 'not a lock')"));
    let keys = format!("return #redis.call('KEYS', '{}*')", operator::key(&ns.name, "job-"));
    throughout(seconds(2 * LEASE), || assert_eq!(redis.eval(&keys), count.to_string()));
    ns.await_reason("job-0", "Held", "HeldElsewhere");
    assert_eq!(tokens(), Some(before));
}

#[test]
fn a_key_of_the_wrong_type_stops_no_renewal_among_twenty_locks() {
    assert_the_others_are_renewed(20);
}

mod long {
    #[test]
    fn a_key_of_the_wrong_type_stops_no_renewal_among_a_thousand_locks() {
        super::assert_the_others_are_renewed(1000);
    }
}
