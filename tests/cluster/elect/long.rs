//! Speed, on an otherwise idle cluster.

use crate::support::*;

#[test]
fn a_deleted_holder_has_a_working_successor_within_a_second_and_a_half() {
    let ns = Namespace::alone();
    ns.lock("job", json!({}));
    ns.deploy("job", 3, &Worker::elect("job"));
    let mut holder = ns.await_worker("job");
    for _ in 0..10 {
        ns.await_ready(3);
        ns.await_work_past("job", &holder, now() + 2.0);
        ns.delete(Kind::POD, &holder.pod);
        holder = ns.await_successor("job", &holder);
    }
    let turns = ns.turns("job");
    turns.assert_exclusive();
    println!("gaps: {:.2?}", turns.gaps());
    assert!(turns.gaps().iter().all(|gap| *gap <= 1.5));
}
