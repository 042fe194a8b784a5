//! A primary, a replica and three Sentinels, each behind a proxy so that they can be cut apart.

use std::collections::HashMap;

use holdfast::lease::{Direct, Store};
use holdfast::{Denial, Locks, Released};

use crate::command::Run;
use crate::harness::*;
use crate::proxy::{Admit, MINORITY, Proxy};
use crate::server::{Flavour, Server};

on_groups!(
    locks_work_through_sentinels_also_with_one_of_them_dead,
    a_holder_works_on_with_its_token_when_the_primary_is_killed_before_it_replicates,
    a_holder_cut_off_together_with_the_primary_is_gone_before_its_successor_starts,
    a_primary_that_is_chosen_again_without_ever_having_been_a_replica_waits,
    a_sentinel_that_knows_of_no_others_is_no_majority,
    a_slow_sentinel_is_not_dialled_again_for_each_call,
    a_client_connects_when_most_sentinels_are_slower_than_the_first,
    many_calls_fail_together_when_the_sentinels_fall_silent,
    sentinels_may_have_their_own_user_with_the_documented_acl,
);

struct Group {
    servers: Vec<(Server, Proxy)>,
    sentinels: Vec<(Server, Proxy)>,
}

/// A Sentinel names its connections after its ID, which so puts the first one in the minority.
fn sentinel_id(index: usize) -> String {
    [MINORITY, "bbbbbbbb", "cccccccc"][index].repeat(5)
}

fn sentinel(flavour: Flavour, id: usize, primary_port: u16, settings: &str) -> Server {
    let monitor = format!("sentinel myid {}\nsentinel monitor main 127.0.0.1 {primary_port} 2", sentinel_id(id));
    // Until a test wants a failover, no load on the machine causes one.
    let timing = "sentinel down-after-milliseconds main 600000\nsentinel failover-timeout main 3000";
    let sentinel = Server::start_with(flavour, &format!("{monitor}\n{timing}\n{settings}"));
    sentinel.run("SENTINEL DEBUG info-period 200 publish-period 200 ask-period 200 tilt-trigger 600000");
    sentinel
}

fn behind_proxy(start: impl FnOnce(u16) -> Server) -> (Server, Proxy) {
    let proxy = Proxy::unaimed();
    let server = start(proxy.port.number);
    proxy.aim(&server);
    (server, proxy)
}

impl Group {
    async fn start(flavour: Flavour) -> Self {
        let server = |settings: &str| {
            behind_proxy(|port| Server::start_with(flavour, &format!("replica-announce-port {port}\n{settings}")))
        };
        let primary = server("");
        let port = primary.1.port.number;
        let replica = server(&format!("replicaof 127.0.0.1 {port}"));
        until(|| replica.0.ask::<String>("INFO replication").contains("master_link_status:up")).await;
        let start = |id| behind_proxy(|own| sentinel(flavour, id, port, &format!("sentinel announce-port {own}")));
        let group = Self { servers: vec![primary, replica], sentinels: (0..3).map(start).collect() };
        for (sentinel, _) in &group.sentinels {
            let known = |kind| sentinel.ask::<Vec<HashMap<String, String>>>(&format!("SENTINEL {kind} main"));
            let synced = |replica: &HashMap<String, String>| replica["master-link-status"] == "ok";
            until(|| known("SENTINELS").len() == 2 && known("REPLICAS").iter().any(synced)).await;
        }
        group
    }

    fn url(&self, credentials: &str) -> String {
        let addresses: Vec<_> = self.sentinels.iter().map(|(_, proxy)| proxy.address()).collect();
        format!("redis+sentinel://{credentials}{}/main", addresses.join(","))
    }

    /// For a client on the primary's side of the partition. A user without a password takes any.
    fn minority_url(&self) -> String {
        self.url(&format!("default:{MINORITY}@"))
    }

    fn replica(&self) -> &Server {
        &self.servers[1].0
    }

    /// The primary and one Sentinel on one side, the rest on the other.
    fn partition(&self) {
        for (index, (_, proxy)) in self.servers.iter().enumerate().chain(self.sentinels.iter().enumerate()) {
            proxy.admit(if index == 0 { Admit::Minority } else { Admit::Majority });
        }
    }

    async fn fail_over(&self) {
        let majority = &self.sentinels[1..];
        majority.iter().for_each(|(sentinel, _)| sentinel.run("SENTINEL SET main down-after-milliseconds 1000"));
        for (sentinel, _) in majority {
            let named = || sentinel.ask::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main").1;
            until(|| named() == self.servers[1].1.port.number).await;
        }
    }
}

/// A client that takes the lock a second after its holder has released it.
async fn hasty(group: &Group) -> Locks {
    connect_with(wary(&group.url(""), "1s")).await
}

async fn locks_work_through_sentinels_also_with_one_of_them_dead(flavour: Flavour) {
    let mut group = Group::start(flavour).await;
    work_out(&connect(&group.url("")).await, "job").await;
    let one_seed = format!("redis+sentinel://{}/main/3", group.sentinels[1].1.address());
    Run::on(&one_seed, "job", "echo ran").exit().await.is(0, "ran\n");
    Run::on(&one_seed.replace("main", "typo"), "job", "echo ran").exit().await.refuses(75, "No such master");
    Run::on(&group.sentinels[1].1.url(), "job", "echo ran").exit().await.refuses(75, "right scheme and port");

    group.sentinels[0].0.kill();
    let locks = connect(&group.url("")).await;
    work_out(&locks, "job").await;
    group.sentinels[1].0.kill();
    let error = locks.try_lock("job", ms(0)).await.unwrap_err();
    assert!(error.to_string().contains("no majority of the 3 Sentinels"), "{error}");
}

async fn a_holder_works_on_with_its_token_when_the_primary_is_killed_before_it_replicates(flavour: Flavour) {
    let mut group = Group::start(flavour).await;
    let mut config = wary(&group.url(""), "2m");
    config.trust_new_redis = true;
    let locks = connect_with(config).await;
    group.replica().run("CONFIG SET masterauth wrong");
    group.replica().run("CLIENT KILL TYPE master");
    group.servers[0].0.run("ACL SETUSER default -psync -sync");
    let guard = take_alert(&locks, "job").await;
    group.servers[0].0.kill();
    assert_eq!(token_in(group.replica(), "job"), None);
    group.fail_over().await;

    until(|| token_in(group.replica(), "job") == Some(guard.token())).await;
    renewed(&guard).await;
    assert!(matches!(denial(&locks, "another").await, Denial::Recovering(_)));
    let token = guard.token();
    assert_eq!(guard.release().await, Released::Yes);
    assert!(soon(hasty(&group).await.lock("job")).await.unwrap().token() > token);
}

async fn a_holder_cut_off_together_with_the_primary_is_gone_before_its_successor_starts(flavour: Flavour) {
    let group = Group::start(flavour).await;
    let cut_off = connect_with(wary(&group.minority_url(), "2s")).await;
    let holder = take_alert(&cut_off, "job").await;
    group.partition();
    group.fail_over().await;
    let _successor = succeed(&holder, &connect_with(wary(&group.url(""), "2s")).await).await;

    assert!(group.servers[0].0.ask::<String>("INFO replication").contains("role:master"), "it still takes writes");
    assert!(cut_off.try_lock("job", ms(0)).await.is_err());
    assert!(Locks::connect(&group.minority_url()).await.is_err());
}

async fn a_primary_that_is_chosen_again_without_ever_having_been_a_replica_waits(flavour: Flavour) {
    let mut group = Group::start(flavour).await;
    connect(&group.url("")).await.lock("job").await.unwrap().release().await;
    let epoch = |group: &Group| group.servers[0].0.ask::<String>("HGET holdfast:marker epoch");
    let before = epoch(&group);
    group.partition();
    group.fail_over().await;
    group.servers[1].0.kill();
    group.servers[..1].iter().chain(&group.sentinels).for_each(|(_, proxy)| proxy.admit(Admit::All));
    for (sentinel, _) in &group.sentinels[1..] {
        until(|| {
            sentinel.ask::<(String, u16)>("SENTINEL GET-MASTER-ADDR-BY-NAME main").1 == group.servers[0].1.port.number
        })
        .await;
    }

    let locks = Locks::from_source(Direct::new(Store::new(trusting(&group.url(""))).unwrap()));
    assert!(matches!(denial(&locks, "job").await, Denial::Recovering(_)));
    assert_eq!(epoch(&group), before, "its replication ID changed, so this shows nothing");
}

async fn a_sentinel_that_knows_of_no_others_is_no_majority(flavour: Flavour) {
    let redis = Server::start_with(flavour, "");
    let alone = sentinel(flavour, 0, redis.port.number, "");
    let url = format!("redis+sentinel://{}/main", alone.address());
    Run::on(&url, "job", "echo ran").exit().await.refuses(75, "no majority");
    alone.run("SENTINEL SET main quorum 1");
    Run::on(&url, "job", "echo ran").exit().await.is(0, "ran\n");
}

async fn a_slow_sentinel_is_not_dialled_again_for_each_call(flavour: Flavour) {
    let group = Group::start(flavour).await;
    let slow = &group.sentinels[2].1;
    slow.delay_replies(ms(300));
    let before = slow.connections();
    let locks = connect(&group.url("default:any@")).await;
    for _ in 0..50 {
        locks.lock("job").await.unwrap().release().await;
    }
    assert!(slow.connections() - before < 25, "{} connections", slow.connections() - before);
}

async fn a_client_connects_when_most_sentinels_are_slower_than_the_first(flavour: Flavour) {
    let group = Group::start(flavour).await;
    group.sentinels[1..].iter().for_each(|(_, proxy)| proxy.delay_replies(ms(300)));
    // With a password, a connection is made only once its first reply is in.
    soon(Locks::connect_with(trusting(&group.url("default:any@")))).await.unwrap();
}

async fn many_calls_fail_together_when_the_sentinels_fall_silent(flavour: Flavour) {
    let group = Group::start(flavour).await;
    let locks = connect(&group.url("")).await;
    group.sentinels.iter().for_each(|(sentinel, _)| sentinel.freeze());
    assert!(locks.holder("job").await.is_err());
    // One after another, these would take minutes.
    let tries = soon(futures::future::join_all((0..100).map(|_| locks.holder("job")))).await;
    assert!(tries.iter().all(Result::is_err));
}

async fn sentinels_may_have_their_own_user_with_the_documented_acl(flavour: Flavour) {
    let redis = Server::start_with(flavour, "user app on >data ~* &* +@all");
    let sentinel = sentinel(flavour, 0, redis.port.number, "");
    sentinel.run("SENTINEL SET main quorum 1");
    sentinel.run(&crate::access::documented_acl("holdfast-sentinel"));
    sentinel.run("ACL SETUSER default off");
    let url = format!("redis+sentinel://app:data@{}/main", sentinel.address());
    Run::on(&url, "job", "echo ran").exit().await.refuses(75, "refused the user or password");
    let mut command = crate::command::shell(&url, "$RUN job --sentinel-user holdfast-sentinel -- echo ran");
    crate::command::finish(command.env("HOLDFAST_SENTINEL_PASSWORD", "PASSWORD")).await.is(0, "ran\n");
}
