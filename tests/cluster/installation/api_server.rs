//! The operator's connections to the API server stay open and go silent.

use crate::support::outside::{LoopbackRedis, Relay};
use crate::support::*;

/// Calls `silence`, deletes the holder unseen, calls `relent`, and expects a successor.
fn assert_recovery(silence: impl FnOnce(&Relay), relent: impl FnOnce(&Relay)) {
    let ns = Namespace::unserved();
    let (redis, relay) = (LoopbackRedis::start(), Relay::to(&std::env::var("KUBECONFIG").unwrap(), &[]));
    let _operator = ns.operator(&redis).env("KUBECONFIG", relay.kubeconfig()).start();
    let holder = ns.holder_and_standby("job", json!({"leaseDuration": "20s"}), &Worker::elect("job"));
    silence(&relay);
    ns.delete(Kind::POD, "first");
    relent(&relay);
    let relented = now();
    let successor = ns.await_successor("job", &holder);
    println!("a successor works after {:.1} s", successor.start - relented);
    ns.turns("job").assert_exclusive();
    until("status has caught up", || ns.status("job")["holderIdentity"] == "second");
}

#[test]
fn watches_that_go_silent_are_replaced() {
    assert_recovery(Relay::silence, |_| ());
}

mod long {
    use super::*;

    #[test]
    fn the_operator_outlasts_an_api_server_that_accepts_connections_and_never_answers() {
        let hang = |relay: &Relay| {
            relay.ignore_new_connections(true);
            relay.silence();
        };
        assert_recovery(hang, |relay| {
            // The length of the outage.
            std::thread::sleep(seconds(90));
            relay.ignore_new_connections(false);
        });
    }
}
