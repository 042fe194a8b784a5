//! Two clusters on one Redis.

use crate::support::api::Api;
use crate::support::faults::{Undo, local_tool};
use crate::support::outside::{LoopbackRedis, Relay};
use crate::support::*;

/// `there` is another cluster's namespace, and `turns_there` reads what its workers have logged.
fn assert_only_a_shared_key_contends(here: &Namespace, there: &Api, worker: &Worker, turns_there: impl Fn() -> Turns) {
    for api in [here, there] {
        api.lock("own", json!({"holder": "someone"}));
        api.await_reason("own", "Held", "Granted");
    }
    here.await_reason("own", "Held", "Granted");

    let spec = json!({"key": "shared/job", "leaseDuration": "1h"});
    here.lock("job", spec.clone());
    here.pod("here", &Worker::elect("job"));
    let first = here.await_worker("job");
    there.lock("job", spec);
    there.pod("there", worker);
    there.await_reason("job", "Held", "HeldElsewhere");
    here.await_work_past("job", &first, now() + 2.0);

    here.delete(Kind::POD, "here");
    until("the other cluster works", || turns_there().stints().pop());
    here.pod("again", &Worker::elect("job"));
    here.await_reason("job", "Held", "HeldElsewhere");
    there.delete(Kind::POD, "there");
    here.await_successor("job", &first);
    assert_eq!(here.turns("job").and(turns_there()).assert_exclusive().len(), 3);
}

#[test]
fn two_operators_on_one_redis_contend_only_for_a_shared_key() {
    let here = Namespace::unserved();
    let (there, redis) = (here.sibling(), LoopbackRedis::start());
    let _operators = [here.operator(&redis).start(), there.operator(&redis).words("--cluster-id other").start()];
    assert_only_a_shared_key_contends(&here, &there, &Worker::elect("job"), || there.turns("job"));
}

mod local {
    mod long {
        use super::super::*;

        #[test]
        fn two_clusters_on_one_redis_contend_only_for_a_shared_key() {
            let here = Namespace::unserved();
            let second = |words: &str| local_tool(words).env("HOLDFAST_CLUSTER", &here.name);
            let _down = Undo::with(|| drop(second("down").ok()));
            second("up 1").ok();
            second("run kubectl label node n1 holdfast.test/role=worker").ok();
            let (name, tool) =
                (format!("HOLDFAST_CLUSTER={}", here.name), std::env::var("HOLDFAST_CLUSTER_TOOL").unwrap());
            let relay = Relay::to(second("kubeconfig").ok().trim(), &["env", &name, &tool, "run"]);

            let there = Api::connect(relay.kubeconfig().to_str().unwrap()).create_namespace(&here.name);
            second("run kubectl create --filename").arg(format!("{}/crds/distributedlock.yaml", program::ROOT)).ok();
            second("run kubectl wait crd --all --for condition=Established").ok();
            let redis = LoopbackRedis::start();
            let _operators = [here.operator(&redis), here.operator(&redis).env("KUBECONFIG", relay.kubeconfig())]
                .map(Program::start);

            let log = format!("{}/n1/log/turns/{}", second("directory").ok().trim(), here.name);
            let worker = Worker::elect("job").container("image", "localhost/busybox:dev");
            assert_only_a_shared_key_contends(&here, &there, &worker, || {
                Turns::parse(&std::fs::read_to_string(&log).unwrap_or_default())
            });
        }
    }
}
