//! Each Request example, applied as its first lines say.

use std::collections::BTreeMap;

use crate::support::*;

/// With the images that the stage has.
pub fn example(name: &str) -> String {
    let text = std::fs::read_to_string(format!("{}/examples/{name}.yaml", program::ROOT)).unwrap();
    let own_image = concat!("image: holdfast:", env!("CARGO_PKG_VERSION"));
    text.replace("image: busybox:1.37", "image: localhost/busybox:dev")
        .replace(own_image, "image: localhost/holdfast:bare")
}

fn apply(ns: &Namespace, manifest: &str) {
    ns.kubectl("apply --filename -").input(manifest).ok();
}

fn await_complete(ns: &Namespace, job: &str) {
    until(&format!("{job} is complete"), || ns.find(Kind::JOB, job)?.condition("Complete"));
}

#[test]
fn one_of_three_singletons_works_and_another_follows_it() {
    let ns = Namespace::shared().restricted();
    apply(&ns, &example("singleton"));
    let only_worker = || {
        ns.await_ready(3);
        ns.await_waiting("mailer", 2);
        let token = |pod: &Object| {
            let logs = ns.logs(pod.name());
            let token = logs.lines().find_map(|line| line.split_once(" works with token "))?.1;
            Some((pod.name().to_owned(), token.parse::<u64>().unwrap()))
        };
        until("one works", || {
            let mut workers: Vec<_> = ns.await_ready(3).iter().filter_map(token).collect();
            assert!(workers.len() <= 1, "{workers:?}");
            workers.pop()
        })
    };
    let (first, token) = only_worker();
    ns.delete(Kind::POD, &first);
    assert!(only_worker().1 > token);
}

#[test]
fn the_service_reaches_only_the_active_replica_and_follows_a_failover() {
    let ns = Namespace::shared().restricted();
    let client = ns.sibling();
    client.idler("client", "none");
    ns.inject("", &example("service"));
    let active = |former: &str| {
        let holder = until("another is labelled", || ns.labelled("ledger").pop().filter(|pod| pod != former));
        ns.await_ready(2);
        let script = format!("for _ in $(seq 10); do timeout 20 wget -qO- http://ledger.{} || exit; done", ns.name);
        until("ten requests in a row reach it", || {
            let said = client.kubectl("exec client -- sh -c").arg(&script).run();
            (said.stdout == format!("{holder}\n").repeat(10)).then_some(()).ok_or(format!("{said:?}"))
        });
        holder
    };
    let first = active("");
    ns.delete(Kind::POD, &first);
    active(&first);
}

/// Two namespaces stand for the clusters here; `local::long` has two real ones.
#[test]
fn the_cron_job_runs_once_for_a_tick_that_two_schedulers_have() {
    let here = Namespace::shared().restricted();
    let there = here.sibling().restricted();
    let manifest = example("cronjob").replace("shared/report", &format!("shared/{}", here.name));
    here.inject("", &manifest);
    there.inject("", &manifest);
    assert_a_tick_runs_once([&here, &there]);
}

pub fn assert_a_tick_runs_once(sites: [&api::Api; 2]) {
    let tick = until("both have a Job for one tick", || {
        sites[0].list(Kind::JOB, "").into_iter().find(|job| sites[1].find(Kind::JOB, job.name()).is_some())
    });
    let mut logs = sites.map(|site| {
        until("its Job is complete", || site.get(Kind::JOB, tick.name()).condition("Complete"));
        let pods = site.list(Kind::POD, &format!("job-name={}", tick.name()));
        assert_eq!(pods.len(), 1, "a pod failed");
        site.logs(pods[0].name())
    });
    logs.sort_by_key(|log| log.contains("skipped"));
    assert!(logs[0].contains(&format!("sent {}", tick.name())), "{logs:?}");
    assert!(logs[1].contains("skipped") && !logs[1].contains("sent "), "{logs:?}");
}

#[test]
fn the_migration_runs_once_and_before_any_of_ten_replicas_starts() {
    let ns = Namespace::shared().restricted();
    let timed = example("migration").replace("echo migrated", "echo migrated $EPOCHREALTIME");
    ns.inject("", &timed.replace("echo serving", "echo serving $EPOCHREALTIME"));
    let pods = ns.await_ready(10);
    let times = |container: &str, word: &str| -> Vec<f64> {
        let log = |pod: &Object| ns.read(&ns.path(Kind::POD, &format!("/{}/log?container={container}", pod.name())));
        let logs: String = pods.iter().map(|pod| log(pod).unwrap().unwrap()).collect();
        logs.lines().filter_map(|line| line.strip_prefix(word)?.trim().parse().ok()).collect()
    };
    let starts = until("all serve", || Some(times("shop", "serving")).filter(|starts| starts.len() == 10));
    let [migrated] = times("migrate", "migrated")[..] else { panic!("it did not run exactly once") };
    assert!(starts.iter().all(|start| *start > migrated));
}

#[test]
fn no_item_of_the_stock_is_picked_by_two_pods_at_once() {
    let ns = Namespace::shared().restricted();
    apply(&ns, &example("stock").replace(r#"echo "$1"#, r#"echo "$EPOCHREALTIME $1"#));
    await_complete(&ns, "picker");
    let mut items = BTreeMap::<String, String>::new();
    for pod in ns.list(Kind::POD, "") {
        let (logs, mut token) = (ns.logs(pod.name()), "");
        for line in logs.lines().filter(|line| !line.starts_with("holdfast:")) {
            let words: Vec<_> = line.split(' ').collect();
            token = words.get(4).unwrap_or(&token);
            let turn = format!("stock {} {} {token} {}\n", pod.name(), pod.uid(), words[0]);
            items.entry(words[1].into()).or_default().push_str(&turn);
        }
    }
    assert_eq!(items.keys().collect::<Vec<_>>(), ["sku-41", "sku-42", "sku-43"]);
    for turns in items.values() {
        assert_eq!(Turns::parse(turns).assert_exclusive().len(), 3);
    }
}
