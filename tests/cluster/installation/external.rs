//! The chart on someone else's Redis, with TLS, client certificates and an ACL user.

use super::servers::{PASSWORD, Servers};
use crate::support::operator::Installation;
use crate::support::*;

fn set_password(release: &Installation, password: &str) {
    release.api().patch(Kind::SECRET, "redis", json!({"stringData": {"password": password}}));
    // The kubelet refreshes a pod's files when its annotations change, and else after a minute or so.
    release.home.kubectl("annotate pods --all --overwrite").arg(format!("refresh={}", now())).ok();
}

/// The holder works through `disturbance` with its token, and can then be succeeded.
fn assert_the_holder_rides_out(ns: &Namespace, disturbance: impl FnOnce()) {
    let holder = ns.holder_and_standby("job", json!({}), &Worker::elect("job"));
    disturbance();
    ns.assert_works_on("job", &holder);
    ns.delete(Kind::POD, "first");
    ns.await_successor("job", &holder);
    ns.turns("job").assert_exclusive();
}

#[test]
fn a_wrong_password_is_reported_and_the_right_one_can_be_rotated_under_a_holder() {
    let ns = Namespace::unserved();
    let servers = Servers::beside(&ns);
    servers.start_redis(6379, "");
    let release = servers.install(&ns, json!({"url": format!("rediss://{}/2", servers.ip)}), "mistaken");
    ns.lock("job", json!({}));
    ns.await_explained("job", "Ready", "RedisUnreachable", &["password"]);
    set_password(&release, PASSWORD);

    assert_the_holder_rides_out(&ns, || {
        servers.await_reply(6379, "ACL SETUSER holdfast resetpass '>second-password'", "OK");
        set_password(&release, "second-password");
        assert_ne!(servers.cli(6379, "CLIENT KILL USER holdfast").trim(), "0");
    });
    let said = release.api().logs(release.pods()[0].name()) + &ns.kubectl("get dlock,events --output yaml").ok();
    assert_eq!(["mistaken", PASSWORD, "second-password"].iter().find(|password| said.contains(*password)), None);
}

fn sentinel(ns: &Namespace) -> (Installation, Servers) {
    let servers = Servers::beside(ns);
    let ip = &servers.ip;
    servers.start_redis(6379, "");
    servers.start_redis(6380, &format!("replicaof {ip} 6379"));
    servers.await_reply(6379, "INFO replication", "state=online");
    let ports = [26379, 26380, 26381];
    ports.into_iter().for_each(|port| servers.start_sentinel(port, 6379));
    ports.into_iter().for_each(|port| servers.await_reply(port, "INFO sentinel", "slaves=1,sentinels=3"));
    let url = format!("rediss+sentinel://{}/primary", ports.map(|port| format!("{ip}:{port}")).join(","));
    (servers.install(ns, json!({"url": url, "sentinel": {"user": "holdfast"}}), PASSWORD), servers)
}

/// Three primaries, and with six ports a replica for each.
fn redis_cluster(ns: &Namespace, ports: std::ops::Range<u16>) -> (Installation, Servers) {
    let servers = Servers::beside(ns);
    let settings = "cluster-enabled yes\ntls-cluster yes\ncluster-node-timeout 5000";
    ports.clone().for_each(|port| servers.start_redis(port, settings));
    let hosts: Vec<_> = ports.clone().map(|port| format!("{}:{port}", servers.ip)).collect();
    let create =
        format!("--cluster create {} --cluster-replicas {} --cluster-yes", hosts.join(" "), hosts.len() / 3 - 1);
    servers.await_reply(ports.start, &create, "All 16384 slots covered");
    ports.for_each(|port| servers.await_reply(port, "CLUSTER INFO", "cluster_state:ok"));
    (servers.install(ns, json!({"url": format!("rediss+cluster://{}", hosts.join(","))}), PASSWORD), servers)
}

#[test]
fn the_operator_elects_on_sentinel() {
    let ns = Namespace::unserved();
    let _running = sentinel(&ns);
    assert_the_holder_rides_out(&ns, || ());
}

#[test]
fn the_operator_elects_on_a_redis_cluster() {
    let ns = Namespace::unserved();
    let _running = redis_cluster(&ns, 7000..7003);
    assert_the_holder_rides_out(&ns, || ());
}

mod long {
    use super::*;

    #[test]
    fn a_holder_works_through_the_death_of_a_sentinel_primary() {
        let ns = Namespace::unserved();
        let (_release, servers) = sentinel(&ns);
        assert_the_holder_rides_out(&ns, || {
            servers.cli(6379, "SHUTDOWN NOSAVE NOW");
            servers.await_reply(26379, "SENTINEL GET-MASTER-ADDR-BY-NAME primary", "6380");
        });
    }

    #[test]
    fn a_holder_works_through_the_death_of_a_cluster_primary() {
        let ns = Namespace::unserved();
        let (_release, servers) = redis_cluster(&ns, 7000..7006);
        assert_the_holder_rides_out(&ns, || {
            let exists = format!("EXISTS {}", operator::key(&ns.name, "job"));
            let primary = (7000..7003).find(|port| servers.cli(*port, &exists).trim() == "1").unwrap();
            servers.await_reply(primary, "INFO replication", "state=online");
            servers.cli(primary, "SHUTDOWN NOSAVE NOW");
            servers.await_reply(7003, "CLUSTER NODES", "master,fail ");
        });
    }
}
