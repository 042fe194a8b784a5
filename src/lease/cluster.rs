//! Knows which Cluster node serves a slot.
//!
//! The `redis` crate's cluster client is not used: it retries without a deadline and does not say which node replied,
//! which a waiter needs in order to subscribe there.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::Value;

use super::RedisConfig;
use super::address::Address;
use super::link::{Dialer, Node, Nodes, TIMEOUT};
use crate::grant::{Error, Moment, Result};

pub(super) struct Cluster {
    pub nodes: Nodes,
    seeds: Vec<Address>,
    map: Mutex<Map>,
    refreshing: tokio::sync::Mutex<()>,
}

struct Map {
    primaries: Vec<(RangeInclusive<u16>, Arc<Node>)>,
    members: Vec<Address>,
    node_timeout: Duration,
    read_at: Moment,
    doubted: bool,
}

impl Cluster {
    pub fn new(config: &RedisConfig) -> Self {
        let node_timeout = config.cluster_node_timeout;
        let map =
            Map { primaries: Vec::new(), members: Vec::new(), node_timeout, read_at: Moment::BOOT, doubted: true };
        Self {
            nodes: Nodes::new(Dialer::for_data(config)),
            seeds: config.url.hosts.clone(),
            map: Mutex::new(map),
            refreshing: tokio::sync::Mutex::default(),
        }
    }

    pub fn node_timeout(&self) -> Duration {
        self.map.lock().node_timeout
    }

    pub fn doubt(&self) {
        self.map.lock().doubted = true;
    }

    pub async fn primary(&self, slot: u16) -> Result<Arc<Node>> {
        let (doubted, read_at) = {
            let map = self.map.lock();
            (map.doubted, map.read_at)
        };
        if doubted && Moment::now().since(read_at) > Duration::from_millis(50) {
            let _refreshing = self.refreshing.lock().await;
            if self.map.lock().read_at == read_at {
                Box::pin(self.refresh()).await?;
            }
        }
        let mut map = self.map.lock();
        let after = map.primaries.partition_point(|(slots, _)| *slots.end() < slot);
        let found = map.primaries.get(after).filter(|(slots, _)| slots.contains(&slot)).map(|(_, node)| node.clone());
        map.doubted |= found.is_none();
        found.ok_or_else(|| Error::Unavailable(format!("no Cluster node serves slot {slot}")))
    }

    /// Asks the nodes in a random order, so that one that is cut off is not believed for ever.
    async fn refresh(&self) -> Result<()> {
        let mut addresses = [self.seeds.clone(), self.map.lock().members.clone()].concat();
        fastrand::shuffle(&mut addresses);
        let asks = addresses.iter().zip(0..).map(|(address, turn)| {
            Box::pin(async move {
                if turn > 0 {
                    tokio::time::sleep((Duration::from_millis(50) * turn).min(TIMEOUT / 2)).await;
                }
                self.read_map(address).await
            })
        });
        let (map, _) = futures::future::select_ok(asks).await?;
        self.nodes.retain(|address| map.members.contains(address) || self.seeds.contains(address));
        *self.map.lock() = map;
        Ok(())
    }

    async fn read_map(&self, asked: &Address) -> Result<Map> {
        let node = self.nodes.get(asked);
        let ranges: Vec<Vec<Value>> = node.query(redis::cmd("CLUSTER").arg("SLOTS")).await?;
        let setting = node.query::<(String, u64)>(redis::cmd("CONFIG").arg("GET").arg("cluster-node-timeout")).await;
        let node_timeout = match setting {
            Ok((_, millis)) => Duration::from_millis(millis),
            Err(Error::Refused(_)) => self.node_timeout(),
            Err(error) => return Err(error),
        };
        let mut map =
            Map { primaries: Vec::new(), members: Vec::new(), node_timeout, read_at: Moment::now(), doubted: false };
        for range in &ranges {
            let [Value::Int(first), Value::Int(last), servers @ ..] = &range[..] else { continue };
            if let Some(primary) = servers.first().and_then(|server| address_of(server, asked)) {
                map.primaries.push((*first as u16..=*last as u16, self.nodes.get(&primary)));
            }
            for member in servers.iter().filter_map(|server| address_of(server, asked)) {
                if !map.members.contains(&member) {
                    map.members.push(member);
                }
            }
        }
        map.primaries.sort_by_key(|(slots, _)| *slots.start());
        Ok(map)
    }
}

/// A node that gives no host means the one that was asked.
fn address_of(server: &Value, asked: &Address) -> Option<Address> {
    let [host, Value::Int(port), ..] = server.as_sequence()? else { return None };
    let host: Option<String> = redis::from_redis_value_ref(host).ok()?;
    Some(Address {
        host: host.filter(|host| !host.is_empty()).unwrap_or_else(|| asked.host.clone()),
        port: *port as u16,
    })
}
