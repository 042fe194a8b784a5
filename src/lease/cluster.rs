//! Knows which Cluster node serves a slot.
//!
//! A primary that wakes from a pause takes writes until it hears that it was deposed, however long the pause was. So a
//! node is used only if a majority of the primaries named it less than a node time-out ago. Its successor is used only
//! once a majority name that one, and waits a node time-out longer than any grant lasts. A holder may renew there
//! at once, so a grant that is not a renewal counts only if a majority name its node afterwards.
//!
//! The `redis` crate's cluster client is not used: it retries without a deadline and does not say which node replied,
//! which a waiter needs in order to subscribe there.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::Value;

use super::RedisConfig;
use super::address::Address;
use super::flight::Flight;
use super::link::{Dialer, Node, Nodes, TIMEOUT};
use crate::grant::{Error, Moment, Result};

pub(super) struct Cluster {
    pub nodes: Nodes,
    seeds: Vec<Address>,
    map: Mutex<Map>,
    refreshing: Flight<()>,
}

#[derive(Default)]
struct Map {
    /// One from each primary that answered.
    views: Vec<View>,
    majority: usize,
    members: Vec<Address>,
    node_timeout: Duration,
    asked_at: Moment,
    doubted: bool,
}

/// One node's reply to `CLUSTER SLOTS`, in the order of the slots.
struct View(Vec<Shard>);

struct Shard {
    slots: RangeInclusive<u16>,
    primary_id: String,
    primary: Address,
    replicas: Vec<Address>,
}

impl Cluster {
    pub fn new(config: &RedisConfig) -> Self {
        Self {
            nodes: Nodes::new(Dialer::for_data(config)),
            seeds: config.url.hosts.clone(),
            map: Mutex::new(Map { node_timeout: config.cluster_node_timeout, ..Map::default() }),
            refreshing: Flight::default(),
        }
    }

    pub fn node_timeout(&self) -> Duration {
        self.map.lock().node_timeout
    }

    pub fn doubt(&self) {
        self.map.lock().doubted = true;
    }

    pub async fn primary(self: &Arc<Self>, slot: u16) -> Result<Arc<Node>> {
        let now = Moment::now();
        if self.map.lock().is_due(now) {
            Box::pin(self.refreshing.join(self.clone().refresh())).await?;
        }
        let mut map = self.map.lock();
        let found = map.primary(slot, now).map(|address| self.nodes.get(address));
        map.doubted |= found.is_none();
        found.ok_or_else(|| {
            Error::Unavailable(format!("no majority of the Cluster's primaries name one node for slot {slot}"))
        })
    }

    /// Whether a majority still name the node that has just replied.
    pub async fn confirm(self: &Arc<Self>, node: &Node, slot: u16) -> Result<bool> {
        let replied = Moment::now();
        while self.map.lock().asked_at < replied {
            self.refreshing.join(self.clone().refresh()).await?;
        }
        Ok(self.map.lock().primary(slot, replied) == Some(&node.address))
    }

    async fn refresh(self: Arc<Self>) -> Result<()> {
        let (first, node_timeout) = self.ask_any().await?;
        let primaries: HashMap<_, _> = first.0.iter().map(|shard| (&shard.primary_id, &shard.primary)).collect();
        let (asked_at, majority) = (Moment::now(), primaries.len() / 2 + 1);
        let mut answers: FuturesUnordered<_> = primaries.values().map(|address| self.view_of(address)).collect();
        let mut views = Vec::<View>::new();
        while let Some(answer) = answers.next().await {
            let Ok(view) = answer else { continue };
            let alike = 1 + views.iter().filter(|other| other.owners().eq(view.owners())).count();
            views.push(view);
            if alike >= majority {
                break;
            }
        }
        let mut members = Vec::new();
        for member in first.0.iter().flat_map(|shard| shard.replicas.iter().chain([&shard.primary])) {
            if !members.contains(member) {
                members.push(member.clone());
            }
        }
        self.nodes.retain(|address| members.contains(address) || self.seeds.contains(address));
        *self.map.lock() = Map { views, majority, members, node_timeout, asked_at, doubted: false };
        Ok(())
    }

    /// Asks the nodes in a random order, so that one that is cut off is not believed for ever.
    async fn ask_any(&self) -> Result<(View, Duration)> {
        let mut addresses = [self.seeds.clone(), self.map.lock().members.clone()].concat();
        fastrand::shuffle(&mut addresses);
        let asks = addresses.iter().zip(0..).map(|(address, turn)| {
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep((Duration::from_millis(50) * turn).min(TIMEOUT / 2)).await;
                }
                Ok::<_, Error>((self.view_of(address).await?, self.node_timeout_of(address).await?))
            })
        });
        Ok(futures::future::select_ok(asks).await?.0)
    }

    async fn view_of(&self, asked: &Address) -> Result<View> {
        let ranges: Vec<Value> = self.nodes.get(asked).query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        Ok(View::read(&ranges, asked))
    }

    async fn node_timeout_of(&self, asked: &Address) -> Result<Duration> {
        let mut command = redis::cmd("CONFIG");
        match self.nodes.get(asked).query::<Vec<String>>(command.arg("GET").arg("cluster-node-timeout")).await {
            Ok(setting) => {
                let millis = setting.get(1).and_then(|value| value.parse().ok());
                Ok(millis.map_or_else(|| self.node_timeout(), Duration::from_millis))
            }
            Err(Error::Refused(_)) => Ok(self.node_timeout()),
            Err(error) => Err(error),
        }
    }
}

impl Map {
    fn is_due(&self, now: Moment) -> bool {
        let limit = if self.doubted { Duration::from_millis(50) } else { Duration::MAX };
        self.majority == 0 || now.since(self.asked_at) > limit.min(self.node_timeout / 2)
    }

    fn primary(&self, slot: u16, now: Moment) -> Option<&Address> {
        let named = || self.views.iter().filter_map(|view| view.shard(slot));
        let has_majority =
            |shard: &&Shard| named().filter(|other| other.primary_id == shard.primary_id).count() >= self.majority;
        let recent = now.since(self.asked_at) < self.node_timeout;
        named().find(has_majority).filter(|_| recent).map(|shard| &shard.primary)
    }
}

impl View {
    fn read(ranges: &[Value], asked: &Address) -> Self {
        let shard = |range: &Value| {
            let [Value::Int(first), Value::Int(last), primary, replicas @ ..] = range.as_sequence()? else {
                return None;
            };
            let (primary_id, primary) = member(primary, asked)?;
            let replicas = replicas.iter().filter_map(|replica| Some(member(replica, asked)?.1)).collect();
            Some(Shard { slots: (*first).try_into().ok()?..=(*last).try_into().ok()?, primary_id, primary, replicas })
        };
        let mut shards: Vec<_> = ranges.iter().filter_map(shard).collect();
        shards.sort_by_key(|shard| *shard.slots.start());
        Self(shards)
    }

    fn shard(&self, slot: u16) -> Option<&Shard> {
        let after = self.0.partition_point(|shard| *shard.slots.end() < slot);
        self.0.get(after).filter(|shard| shard.slots.contains(&slot))
    }

    fn owners(&self) -> impl Iterator<Item = (&RangeInclusive<u16>, &String)> {
        self.0.iter().map(|shard| (&shard.slots, &shard.primary_id))
    }
}

/// A node's ID and address. One that gives no host means the host that was asked.
fn member(server: &Value, asked: &Address) -> Option<(String, Address)> {
    let [host, Value::Int(port), id, ..] = server.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    let host = host.filter(|host| !host.is_empty()).unwrap_or_else(|| asked.host.clone());
    Some((redis::from_redis_value_ref(id).ok()?, Address { host, port: (*port).try_into().ok()? }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn asked() -> Address {
        Address { host: "seed".into(), port: 1 }
    }

    fn naming(port: i64) -> View {
        let node = Value::Array(vec![Value::Nil, Value::Int(port), Value::SimpleString(port.to_string())]);
        View::read(&[Value::Array(vec![Value::Int(0), Value::Int(99), node])], &asked())
    }

    #[test]
    fn a_node_is_used_only_while_a_majority_have_lately_named_it() {
        let node_timeout = Duration::from_secs(15);
        let port = |named: &[i64], slot, age| {
            let views = named.iter().copied().map(naming).collect();
            let map = Map { views, majority: 2, node_timeout, ..Map::default() };
            map.primary(slot, Moment::BOOT + age).map(|address| address.port)
        };
        assert_eq!(port(&[7, 8, 8], 99, Duration::ZERO), Some(8));
        assert_eq!(port(&[7, 8], 99, Duration::ZERO), None);
        assert_eq!(port(&[8, 8], 100, Duration::ZERO), None);
        assert_eq!(port(&[8, 8], 99, node_timeout), None);
    }

    fn any_reply() -> impl Strategy<Value = Vec<Value>> {
        let number = || prop_oneof![4 => -2..70_000i64, 1 => any::<i64>()].prop_map(Value::Int);
        let text = || prop::collection::vec(any::<u8>(), 0..3).prop_map(Value::BulkString);
        let leaf = move || prop_oneof![number(), text(), Just(Value::Nil)];
        let or_junk = move |list: BoxedStrategy<Vec<Value>>| {
            let junk = prop::collection::vec(leaf(), 0..5);
            prop_oneof![4 => list.prop_map(Value::Array), 1 => junk.prop_map(Value::Array), 1 => leaf()]
        };
        let node = move || or_junk((text(), number(), text()).prop_map(|(a, b, c)| vec![a, b, c]).boxed());
        let range = (number(), number(), node(), node()).prop_map(|(a, b, c, d)| vec![a, b, c, d]);
        prop::collection::vec(or_junk(range.boxed()), 0..6)
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_slot_maps_give_a_shard_only_for_its_own_slots(reply in any_reply(), slot in 0..16_384u16) {
            let view = View::read(&reply, &asked());
            assert!(view.shard(slot).is_none_or(|shard| shard.slots.contains(&slot) && !shard.primary.host.is_empty()));
        }
    }
}
