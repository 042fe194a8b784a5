//! A Cluster of three primaries. The first serves the lock `job`, and has a replica.

use holdfast::{Denial, Locks, Released};

use crate::command::Run;
use crate::harness::*;
use crate::server::{Flavour, Port, Server};

on_groups!(
    locks_work_in_every_shard_with_the_documented_acl,
    the_wait_starts_in_every_slot_at_once_and_includes_the_node_timeout,
    a_holder_works_on_with_its_token_when_its_primary_is_killed_before_it_replicates,
    a_primary_that_wakes_up_deposed_grants_nothing,
    a_deposed_primary_grants_nothing_while_the_holder_renews_on_its_successor,
    a_holder_and_a_waiter_follow_their_slot_through_a_migration,
    no_grants_overlap_when_a_slot_moves_without_its_keys,
);

const SLOT: u16 = 2906;

struct Cluster {
    nodes: Vec<Server>,
    _bus_ports: Vec<Port>,
}

impl Cluster {
    async fn start(flavour: Flavour) -> Self {
        let bus_ports: Vec<_> = (0..4).map(|_| Port::claim()).collect();
        // Until a test wants a failover, no load on the machine causes one.
        let settings = "cluster-enabled yes\ncluster-node-timeout 60000\ncluster-replica-validity-factor 0\n\
                        enable-debug-command local";
        let start = |bus: &Port| Server::start_with(flavour, &format!("{settings}\ncluster-port {}", bus.number));
        let nodes: Vec<_> = bus_ports.iter().map(start).collect();
        assert_eq!(nodes[0].ask::<u16>("CLUSTER KEYSLOT job"), SLOT);
        for (index, slots) in ["0 5000", "5001 10000", "10001 16383"].iter().enumerate() {
            nodes[index].run(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
            nodes[index].run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (index, (node, bus)) in nodes.iter().zip(&bus_ports).enumerate() {
            let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", node.port.number, bus.number);
            nodes[..index].iter().for_each(|earlier| earlier.run(&meet));
        }
        let replicate = format!("CLUSTER REPLICATE {}", id(&nodes[0]));
        until(|| nodes[3].try_ask::<()>(&replicate).is_ok()).await;
        until(|| nodes[3].ask::<String>("INFO replication").contains("master_link_status:up")).await;
        for node in &nodes {
            until(|| is_up(node) && node.ask::<String>("CLUSTER NODES").contains("slave")).await;
        }
        Self { nodes, _bus_ports: bus_ports }
    }

    fn url(&self) -> String {
        format!("redis+cluster://{},{}", self.nodes[0].address(), self.nodes[1].address())
    }

    fn set_node_timeout(&self, millis: u32) {
        self.nodes.iter().for_each(|node| node.run(&format!("CONFIG SET cluster-node-timeout {millis}")));
    }

    /// Keeps all news from the first node, and leaves the others as they are.
    fn deafen_first(&self, flavour: Flavour) {
        if matches!(flavour, Flavour::Valkey) {
            return self.nodes[0].run("DEBUG DROP-CLUSTER-PACKET-FILTER -2");
        }
        // All at once, or it would tell those that are left to forget too. Valkey does so even afterwards.
        let mut forget = redis::pipe();
        self.nodes[1..].iter().for_each(|node| _ = forget.cmd("CLUSTER").arg("FORGET").arg(id(node)));
        forget.exec(&mut self.nodes[0].connection().unwrap()).unwrap();
    }

    async fn replica_has_taken_over(&self) {
        until(|| self.nodes[3].ask::<String>("INFO replication").contains("role:master")).await;
        until(|| self.nodes[1..].iter().all(is_up)).await;
    }

    /// Gets the lock a node time-out after its holder has released it.
    async fn hasty(&self) -> Locks {
        soon(async {
            loop {
                match Locks::connect_with(wary(&self.url(), "1s")).await {
                    Ok(locks) => return locks,
                    Err(_) => tokio::time::sleep(ms(100)).await,
                }
            }
        })
        .await
    }
}

fn id(node: &Server) -> String {
    node.ask("CLUSTER MYID")
}

fn is_up(node: &Server) -> bool {
    node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")
}

fn subscribers(node: &Server) -> String {
    let clients: String = node.ask("CLIENT LIST");
    clients.lines().filter(|client| client.contains("resp=3")).filter_map(|client| client.split(' ').next()).collect()
}

/// Outlasts any failover, also on a loaded machine.
async fn patient(cluster: &Cluster) -> Locks {
    let mut config = wary(&cluster.url(), "2m");
    config.trust_new_redis = true;
    connect_with(config).await
}

async fn locks_work_in_every_shard_with_the_documented_acl(flavour: Flavour) {
    let cluster = Cluster::start(flavour).await;
    for node in &cluster.nodes {
        node.run(&crate::access::documented_acl("holdfast"));
        node.run("ACL SETUSER holdfast +cluster|slots +asking +config|get +spublish +ssubscribe +sunsubscribe");
    }
    let locks = connect(&cluster.url().replace("://", "://holdfast:PASSWORD@")).await;
    for name in ["jobs/{job}", "jobs/{c}", "jobs/{a}", "jobs/plain"] {
        work_out(&locks, name).await;
    }
    for node in &cluster.nodes[..3] {
        assert!(!keys(node).is_empty());
        until(|| node.ask::<Vec<String>>("PUBSUB SHARDCHANNELS").is_empty()).await;
        assert_eq!(node.ask::<Vec<redis::Value>>("ACL LOG"), []);
    }

    // An unsubscription that goes unanswered would cost the connection, and every other waiter its messages.
    let connection = subscribers(&cluster.nodes[0]);
    tokio::time::sleep(ms(2500)).await;
    assert_woken_by_a_message(&locks, "jobs/{job}").await;
    assert_eq!(subscribers(&cluster.nodes[0]), connection);

    Run::on(&cluster.url(), "job", "echo ran").exit().await.is(0, "ran\n");
    Run::on(&cluster.nodes[0].url(), "job", "echo ran").exit().await.refuses(75, "redis+cluster://");
}

async fn the_wait_starts_in_every_slot_at_once_and_includes_the_node_timeout(flavour: Flavour) {
    let cluster = Cluster::start(flavour).await;
    let locks = Locks::connect(&cluster.url()).await.unwrap();
    until(|| cluster.nodes[..3].iter().map(|node| node.ask::<u32>("DBSIZE")).sum::<u32>() == 16384).await;
    let Denial::Recovering(left) = denial(&locks, "job").await else { panic!("not recovering") };
    assert!((ms(30_001)..=ms(90_001)).contains(&left), "{left:?}");
}

async fn a_holder_works_on_with_its_token_when_its_primary_is_killed_before_it_replicates(flavour: Flavour) {
    let mut cluster = Cluster::start(flavour).await;
    let locks = patient(&cluster).await;
    cluster.nodes[0].run("ACL SETUSER default -psync -sync");
    cluster.nodes[3].run("CLIENT KILL TYPE master");
    let guard = take_alert(&locks, "job").await;
    assert!(!keys(&cluster.nodes[3]).contains(&"job".into()));
    cluster.set_node_timeout(1500);
    cluster.nodes[0].kill();
    cluster.replica_has_taken_over().await;

    until(|| token_in(&cluster.nodes[3], "job") == Some(guard.token())).await;
    renewed(&guard).await;
    assert!(matches!(denial(&locks, "another{job}").await, Denial::Recovering(_)));
    let token = guard.token();
    assert_eq!(guard.release().await, Released::Yes);
    assert!(soon(cluster.hasty().await.lock("job")).await.unwrap().token() > token);
}

async fn a_primary_that_wakes_up_deposed_grants_nothing(flavour: Flavour) {
    let cluster = Cluster::start(flavour).await;
    cluster.set_node_timeout(1500);
    let idle = connect(&cluster.url()).await;
    soon(idle.lock("job")).await.unwrap().release().await;
    cluster.nodes[0].freeze();
    cluster.replica_has_taken_over().await;
    let mut config = wary(&cluster.url(), "1s");
    config.lease = "1m".parse().unwrap();
    drop(cluster.hasty().await);
    let _holder = take_alert(&connect_with(config).await, "job").await;

    // The request waits in the old primary's socket, and is served before any news of the failover.
    let thaw = async {
        tokio::time::sleep(ms(500)).await;
        cluster.nodes[0].thaw();
    };
    let (denied, ()) = tokio::join!(denial(&idle, "job"), thaw);
    assert!(matches!(denied, Denial::Held(_) | Denial::Recovering(_)), "{denied:?}");
}

async fn a_deposed_primary_grants_nothing_while_the_holder_renews_on_its_successor(flavour: Flavour) {
    let cluster = Cluster::start(flavour).await;
    let (old, new) = (&cluster.nodes[0], &cluster.nodes[3]);
    cluster.nodes.iter().for_each(|node| node.run("ACL SETUSER holder on nopass ~* &* +@all"));
    let holder = take_alert(&connect(&cluster.url().replace("://", "://holder:any@")).await, "job").await;
    let rival = connect(&cluster.url()).await;
    until(|| new.ask::<Vec<String>>("KEYS job").len() == 1).await;

    // As if paused, it hears no news, and only the rival's recent view still names it.
    old.run("CONFIG SET cluster-require-full-coverage no");
    cluster.deafen_first(flavour);
    old.run("ACL SETUSER default -cluster|slots");
    new.run("CLUSTER FAILOVER TAKEOVER");
    for node in &cluster.nodes[1..] {
        until(|| node.ask::<String>("CLUSTER NODES").lines().any(|it| it.contains(&id(new)) && it.ends_with("0-5000")))
            .await;
    }
    old.run("ACL DELUSER holder");
    renewed(&holder).await;
    old.run("DEL job");

    denial(&rival, "job").await;
    assert!(token_in(old, "job") > Some(holder.token()), "the old primary was not asked");
    renewed(&holder).await;
}

async fn a_holder_and_a_waiter_follow_their_slot_through_a_migration(flavour: Flavour) {
    let cluster = Cluster::start(flavour).await;
    let (from, to) = (&cluster.nodes[0], &cluster.nodes[1]);
    let locks = patient(&cluster).await;
    let guard = take_alert(&locks, "job").await;
    let waiting = Waiting::start(&locks, "job").await;
    let migrate = |key: &str| from.run(&format!("MIGRATE 127.0.0.1 {} {key} 0 30000", to.port.number));

    to.run(&format!("CLUSTER SETSLOT {SLOT} IMPORTING {}", id(from)));
    from.run(&format!("CLUSTER SETSLOT {SLOT} MIGRATING {}", id(to)));
    renewed(&guard).await;
    migrate("job");
    renewed(&guard).await;
    assert!(locks.try_lock("job", ms(0)).await.unwrap_err().to_string().contains("moving slot"));
    from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {SLOT} 100")).iter().for_each(|key| migrate(key));
    renewed(&guard).await;
    for node in [to, from, &cluster.nodes[2]] {
        node.run(&format!("CLUSTER SETSLOT {SLOT} NODE {}", id(to)));
    }
    renewed(&guard).await;

    until(|| to.ask::<Vec<String>>("PUBSUB SHARDCHANNELS").len() == 1).await;
    drop(waiting);
    let token = guard.token();
    assert_eq!((token_in(to, "job"), guard.release().await), (Some(token), Released::Yes));
}

async fn no_grants_overlap_when_a_slot_moves_without_its_keys(flavour: Flavour) {
    let cluster = Cluster::start(flavour).await;
    cluster.set_node_timeout(1500);
    cluster.nodes.iter().for_each(|node| node.run("ACL SETUSER holder on nopass ~* &* +@all"));
    let mut config = wary(&cluster.url().replace("://", "://holder:any@"), "3s");
    config.trust_new_redis = true;
    let holder = soon(connect_with(config).await.lock("job")).await.unwrap();
    cluster.nodes.iter().for_each(|node| node.run("ACL DELUSER holder"));
    cluster.nodes[1].run(&format!("CLUSTER SETSLOT {SLOT} IMPORTING {}", id(&cluster.nodes[0])));
    cluster.nodes[1].run(&format!("CLUSTER SETSLOT {SLOT} NODE {}", id(&cluster.nodes[1])));
    until(|| cluster.nodes[0].try_ask::<bool>("EXISTS job").is_err_and(|error| error.code() == Some("MOVED"))).await;
    succeed(&holder, &connect_with(wary(&cluster.url(), "3s")).await).await.release().await;
}
