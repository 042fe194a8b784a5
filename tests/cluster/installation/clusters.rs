//! A second cluster: on the same Redis, or restored from a backup.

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

        /// The cluster tool, for a second cluster with the name of this namespace.
        fn tool_for(ns: &Namespace) -> impl Fn(&str) -> Program + Copy {
            |words| local_tool(words).env("HOLDFAST_CLUSTER", &ns.name)
        }

        /// Starts that cluster, with the CRD and a namespace of the same name.
        fn second_cluster(here: &Namespace, nodes: u8) -> (Api, Relay, Undo<'_>) {
            let second = tool_for(here);
            let down = Undo::with(move || drop(second("down").ok()));
            second(&format!("up {nodes}")).ok();
            let (name, tool) =
                (format!("HOLDFAST_CLUSTER={}", here.name), std::env::var("HOLDFAST_CLUSTER_TOOL").unwrap());
            let relay = Relay::to(second("kubeconfig").ok().trim(), &["env", &name, &tool, "run"]);
            let there = Api::connect(relay.kubeconfig().to_str().unwrap()).create_namespace(&here.name);
            second("run kubectl create --filename").arg(format!("{}/crds/distributedlock.yaml", program::ROOT)).ok();
            second("run kubectl wait crd --all --for condition=Established").ok();
            (there, relay, down)
        }

        #[test]
        fn the_operator_follows_an_etcd_that_is_restored_to_earlier_versions() {
            let here = Namespace::unserved();
            let ((there, relay, _down), redis) = (second_cluster(&here, 0), LoopbackRedis::start());
            let _operator = here.operator(&redis).env("KUBECONFIG", relay.kubeconfig()).start();
            there.lock("old", json!({"mode": "Request"}));
            there.await_reason("old", "Ready", "Serving");
            tool_for(&here)("backup").ok();
            for seconds in 1..500 {
                there.lock("lost", json!({"mode": "Request", "maxHoldDuration": format!("1h{seconds}s")}));
            }
            tool_for(&here)("restore").ok();
            until("the API server answers", || there.read("/readyz"));
            there.lock("new", json!({"holder": "someone"}));
            there.await_reason("new", "Held", "Granted");
        }

        #[test]
        fn two_clusters_on_one_redis_contend_only_for_a_shared_key() {
            let here = Namespace::unserved();
            let (second, (there, relay, _down)) = (tool_for(&here), second_cluster(&here, 1));
            second("run kubectl label node n1 holdfast.test/role=worker").ok();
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
