//! The four calls, as any HTTP client makes them.

use std::thread::scope;
use std::time::Instant;

use super::super::caller::{item_proof, proof};
use super::two_pods;
use crate::support::*;

#[test]
fn a_grant_from_one_replica_is_renewed_and_released_at_the_other() {
    let ns = Namespace::shared();
    let [one, two] = two_pods(&ns, "1h");
    let elsewhere = two.with_token(one.token.clone());
    let ask = json!({"owner": "a-random-id"});
    let grant = one.post("job/acquire", ask.clone()).ok();
    assert_eq!(grant["leaseMs"], 3_600_000);
    assert_eq!(
        elsewhere.post("job/acquire", ask).ok()["fencingToken"],
        grant["fencingToken"],
        "a retry is no new grant"
    );
    assert_eq!(elsewhere.post("job/renew", proof(&grant)).ok()["fencingToken"], grant["fencingToken"]);
    one.post("job/acquire", json!({})).assert_refused(409, "Held", "one");
    two.post("job/acquire", json!({})).assert_refused(409, "Held", "one");
    assert_eq!(two.get("job").ok()["holders"][0]["fencingToken"], grant["fencingToken"]);

    elsewhere.post("job/release", proof(&grant)).ok();
    one.post("job/renew", proof(&grant)).assert_refused(409, "Lost", "acquire again");
    assert!(two.post("job/acquire", json!({})).ok()["fencingToken"].as_u64() > grant["fencingToken"].as_u64());
}

#[test]
fn a_grant_after_a_wait_longer_than_the_lease_is_valid_and_ends_no_later_than_its_lease() {
    let ns = Namespace::shared();
    let [one, two] = two_pods(&ns, "10s");
    let grant = one.post("job/acquire", json!({})).ok();
    let (sent, clock) = (now(), Instant::now());
    let later = scope(|threads| {
        let waiter = threads.spawn(|| two.post("job/acquire", json!({"waitMs": 100_000})).ok());
        throughout(seconds(2), || drop(one.post("job/renew", proof(&grant)).ok()));
        waiter.join().unwrap()
    });
    let valid_for = later["validForMs"].as_f64().unwrap() / 1000.0;
    assert!(clock.elapsed() > seconds(11) && valid_for > clock.elapsed().as_secs_f64());
    let lease_end = Release::stage().redis(&format!("PEXPIRETIME {}", operator::key(&ns.name, "job")));
    assert!(sent + valid_for <= lease_end.as_f64().unwrap() / 1000.0);
}

#[test]
fn waiters_at_either_replica_get_the_lock_in_the_order_that_they_came() {
    let ns = Namespace::shared();
    let callers = two_pods(&ns, "1h");
    let grant = callers[0].post("job/acquire", json!({})).ok();
    let tokens = scope(|threads| {
        let waiters = [0, 1, 2, 3].map(|place| {
            let caller = &callers[place % 2];
            let waiter = threads.spawn(move || {
                let grant = caller.post("job/acquire", json!({"waitMs": 100_000})).ok();
                caller.post("job/release", proof(&grant)).ok();
                grant["fencingToken"].as_u64().unwrap()
            });
            until("it is in the queue", || caller.get("job").ok()["waiting"] == place + 1);
            waiter
        });
        callers[0].post("job/release", proof(&grant)).ok();
        waiters.map(|waiter| waiter.join().unwrap())
    });
    assert!(tokens.is_sorted(), "{tokens:?}");
}

#[test]
fn items_are_apart_from_each_other_and_from_their_lock() {
    let ns = Namespace::shared();
    let [one, two] = two_pods(&ns, "1h");
    one.post("job/acquire", json!({})).ok();
    let items = ["sku-42", "SKU-42", "sku-42 ", "a/b", "a%2Fb", "{a}", "#1", "../job", "größe 42", "商品\n"];
    let grants = items.map(|item| one.post("job/acquire", json!({"item": item})).ok());
    assert_eq!(two.get("job?item=a%2Fb").ok()["holders"][0]["fencingToken"], grants[3]["fencingToken"]);
    for (item, grant) in items.iter().zip(&grants) {
        two.post("job/acquire", json!({"item": item})).assert_refused(409, "Held", "one");
        one.post("job/release", item_proof(grant, item)).ok();
        two.post("job/acquire", json!({"item": item})).ok();
    }
}
