//! Follows the primary that a majority of Sentinels name.
//!
//! A deposed primary goes on taking writes. So a result counts only if a majority, asked after the request was sent,
//! still name that server; and a new primary is used only once a majority name it. Any two majorities share a
//! Sentinel, so every grant that counted on the old primary was requested before the new one's wait began.
//!
//! A primary that is chosen again before it has heard of its deposal keeps its replication ID. So the Sentinels also
//! vote on the term, which each failover raises, and the marker records that.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::RedisConfig;
use super::address::Address;
use super::flight::Flight;
use super::link::{Dialer, Node, Nodes};
use crate::grant::{Error, Result};

pub(super) struct Sentinels {
    primary_name: String,
    seeds: Vec<Address>,
    sentinels: Nodes,
    servers: Nodes,
    /// By Sentinel ID, so that one with two addresses has one vote.
    voters: Mutex<HashMap<String, Address>>,
    /// There are at least this many, although one that is cut off from the start may know of none but itself.
    fewest: AtomicUsize,
    primary: Mutex<Option<(Arc<Node>, u64)>>,
    looking: Flight<(Arc<Node>, u64)>,
}

impl Sentinels {
    pub fn new(config: &RedisConfig, primary_name: &str) -> Self {
        Self {
            primary_name: primary_name.into(),
            seeds: config.url.hosts.clone(),
            sentinels: Nodes::new(Dialer::for_sentinels(config)),
            servers: Nodes::new(Dialer::for_data(config)),
            voters: Mutex::default(),
            fewest: AtomicUsize::new(config.url.hosts.len()),
            primary: Mutex::default(),
            looking: Flight::default(),
        }
    }

    /// With its term, which is never zero.
    pub async fn primary(self: &Arc<Self>) -> Result<(Arc<Node>, u64)> {
        let known = self.primary.lock().clone();
        match known {
            Some(primary) => Ok(primary),
            None => Box::pin(self.looking.join(self.clone().look())).await,
        }
    }

    async fn look(self: Arc<Self>) -> Result<(Arc<Node>, u64)> {
        let (address, term) = match self.vote().await {
            Ok(named) => named,
            Err(_) => self.discover().await?,
        };
        self.servers.retain(|server| *server == address);
        Ok(self.primary.lock().insert((self.servers.get(&address), term)).clone())
    }

    pub fn doubt(&self) {
        self.primary.lock().take();
    }

    /// Whether a majority still name the server that has just replied.
    pub async fn confirm(&self, node: &Node, term: u64) -> Result<bool> {
        Ok(self.vote().await.inspect_err(|_| self.doubt())? == (node.address.clone(), term))
    }

    async fn vote(&self) -> Result<(Address, u64)> {
        let voters: Vec<_> =
            self.voters.lock().iter().map(|(id, address)| (id.clone(), self.sentinels.get(address))).collect();
        let electorate = voters.len().max(self.fewest.load(Ordering::Relaxed));
        let mut answers: FuturesUnordered<_> = voters.iter().map(|(id, sentinel)| self.ask(id, sentinel)).collect();
        let mut votes = HashMap::<_, usize>::new();
        let mut trouble = String::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(named) => {
                    let count = votes.entry(named.clone()).or_default();
                    *count += 1;
                    if *count * 2 > electorate {
                        return Ok(named);
                    }
                }
                Err(error) => trouble = format!(" ({error})"),
            }
        }
        let name = &self.primary_name;
        Err(Error::Unavailable(format!(
            "no majority of the {electorate} Sentinels name one primary for {name:?}{trouble}"
        )))
    }

    async fn ask(&self, id: &str, sentinel: &Arc<Node>) -> Result<(Address, u64)> {
        let (my_id, primary) = (command(&["MYID"]), command(&["GET-MASTER-ADDR-BY-NAME", &self.primary_name]));
        let group = command(&["MASTER", &self.primary_name]);
        // During a failover the group's own address is still the old one.
        let (answered_by, group, named) = futures::try_join!(
            sentinel.query::<String>(&my_id),
            sentinel.query::<HashMap<String, String>>(&group),
            sentinel.query::<Option<(String, u16)>>(&primary),
        )?;
        let term = group.get("config-epoch").and_then(|epoch| epoch.parse::<u64>().ok()?.checked_add(1));
        // An address may have passed to another Sentinel, which must not vote twice.
        let named = named.filter(|_| answered_by == id).map(|(host, port)| Address { host, port }).zip(term);
        named.ok_or_else(|| Error::Unavailable(format!("the Sentinel at {} has changed", sentinel.address)))
    }

    /// Learns of every Sentinel from those in the URL, until enough are known to agree on a primary.
    async fn discover(&self) -> Result<(Address, u64)> {
        let mut answers: FuturesUnordered<_> = self.seeds.iter().map(|seed| self.survey(seed)).collect();
        let mut voters = HashMap::new();
        let mut failure = None;
        while let Some(answer) = answers.next().await {
            let (me, others) = match answer {
                Ok(answer) => answer,
                Err(error) => {
                    failure.get_or_insert(error);
                    continue;
                }
            };
            for (id, address) in others {
                voters.entry(id).or_insert(address);
            }
            // The URL's address is known to work from here.
            voters.insert(me.0, me.1);
            self.sentinels
                .retain(|address| self.seeds.contains(address) || voters.values().any(|voter| voter == address));
            self.voters.lock().clone_from(&voters);
            match self.vote().await {
                Ok(named) => return Ok(named),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| Error::Invalid("the Redis URL names no Sentinel".into())))
    }

    async fn survey(&self, seed: &Address) -> Result<((String, Address), Vec<(String, Address)>)> {
        let sentinel = self.sentinels.get(seed);
        let id = sentinel.query(&command(&["MYID"])).await?;
        let others: Vec<HashMap<String, String>> = sentinel.query(&command(&["SENTINELS", &self.primary_name])).await?;
        let group: HashMap<String, String> = sentinel.query(&command(&["MASTER", &self.primary_name])).await?;
        let quorum = group.get("quorum").and_then(|quorum| quorum.parse().ok());
        self.fewest.fetch_max(quorum.unwrap_or_default(), Ordering::Relaxed);
        let other = |mut fields: HashMap<String, String>| {
            let address = Address { host: fields.remove("ip")?, port: fields.get("port")?.parse().ok()? };
            Some((fields.remove("runid")?, address))
        };
        Ok(((id, seed.clone()), others.into_iter().filter_map(other).collect()))
    }
}

fn command(words: &[&str]) -> redis::Cmd {
    let mut command = redis::cmd("SENTINEL");
    command.arg(words);
    command
}
