//! Several holders at once.

use std::collections::BTreeSet;

use crate::support::*;

/// Waits until three pods work, none of them `gone`, and status and labels name the same three.
fn await_three(ns: &Namespace, gone: &[String]) -> Vec<String> {
    until("three pods work", || {
        let (since, status) = (now() - 1.0, ns.status("job"));
        let stints = ns.turns("job").stints().into_iter();
        let working: BTreeSet<_> = stints.filter(|it| it.end > since).map(|it| it.pod).collect();
        let named = status["holders"].to_string();
        let agreed = working.iter().all(|pod| named.contains(pod) && !gone.contains(pod));
        (working.len() == 3 && agreed && working == BTreeSet::from_iter(ns.labelled("job")))
            .then(|| Vec::from_iter(working))
    })
}

#[test]
fn exactly_three_of_ten_pods_work_through_churn_and_a_dead_ones_permit_returns() {
    let ns = Namespace::shared();
    ns.lock("job", json!({"permits": 3, "leaseDuration": "20s"}));
    ns.deploy("job", 10, &Worker::elect("job"));
    ns.await_ready(10);
    let mut gone = Vec::new();
    for count in [1, 3] {
        gone.extend(await_three(&ns, &gone).into_iter().take(count).inspect(|pod| ns.delete(Kind::POD, pod)));
    }
    // This death is never proven.
    gone.extend(await_three(&ns, &gone).pop().inspect(|pod| ns.force_delete(pod)));
    await_three(&ns, &gone);
    let turns = ns.turns("job");
    assert_eq!(turns.most_at_once(), 3, "\n{turns}");
}
