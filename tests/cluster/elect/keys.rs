//! Which locks contend. The stage allows the prefix `shared/` everywhere.

use crate::support::*;

#[test]
fn two_resources_with_one_allowed_key_exclude_each_other() {
    let east = Namespace::shared();
    let west = east.sibling();
    let spec = json!({"key": format!("shared/{}", east.name), "leaseDuration": "1h"});
    east.lock("job", spec.clone());
    east.pod("east", &Worker::elect("job"));
    east.await_worker("job");
    west.lock("job", spec);
    west.pod("west", &Worker::elect("job"));
    west.await_ready(1);
    west.await_explained("job", "Held", "HeldElsewhere", &[&format!("{}/east", east.name), "of cluster"]);
    west.await_reason("job", "Ready", "Serving");

    east.delete(Kind::POD, "east");
    west.await_worker("job");
    assert_eq!(east.turns("job").and(west.turns("job")).assert_exclusive().len(), 2);
}

#[test]
fn the_same_name_in_two_namespaces_does_not_contend() {
    let east = Namespace::shared();
    let west = east.sibling();
    for ns in [&east, &west] {
        ns.lock("job", json!({"holder": "someone"}));
        ns.await_reason("job", "Held", "Granted");
    }
    east.await_reason("job", "Held", "Granted");
    let keys = [&east, &west].map(|ns| operator::key(&ns.name, "job")).join(" ");
    assert_eq!(Release::stage().redis(&format!("EXISTS {keys}")), 2);
}

#[test]
fn a_key_that_is_not_allowed_never_reaches_redis() {
    let ns = Namespace::shared();
    let monitor = kubectl("exec --namespace holdfast holdfast-redis-0 -- sh -c")
        .arg("REDISCLI_AUTH=$(cat /etc/holdfast/password) timeout 60 redis-cli monitor")
        .start();
    until("the monitor runs", || monitor.stdout().starts_with("OK"));
    let keys = [format!("other/{}", ns.name), format!("shared-{}", ns.name), operator::key(&ns.name, "victim")];
    for (index, key) in keys.iter().enumerate() {
        ns.lock(&format!("bad-{index}"), json!({"holder": "someone", "key": key}));
        ns.await_explained(&format!("bad-{index}"), "Ready", "KeyNotAllowed", &["allowedKeys"]);
    }

    let allowed = format!("shared/{}", ns.name);
    ns.lock("good", json!({"holder": "someone", "key": allowed}));
    ns.await_reason("good", "Held", "Granted");
    until("the monitor shows the allowed key", || monitor.stdout().contains(&allowed));
    let seen = monitor.stdout();
    assert_eq!(keys.iter().find(|key| seen.contains(*key)), None);
}
