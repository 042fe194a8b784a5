//! Wakes waiters and observers when a lock changes. A lost message only delays them until their next poll.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{PushInfo, PushKind};
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use super::Key;
use super::link::Node;
use super::scripts::{REDISSON_CHANNEL, WAKE_CHANNEL};
use crate::grant::{Moment, Owner};

/// A busy lock's next waiter finds the subscription still there.
const LINGER: Duration = Duration::from_millis(200);
/// The place of a listener that wants every message.
const OBSERVER: &str = "";

#[derive(Default)]
pub(super) struct Bells {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By channel.
    topics: HashMap<Arc<str>, Topic>,
    /// By the ID of the command link beside which each runs.
    subscribers: HashMap<u64, UnboundedSender<Order>>,
    /// Numbers the listeners as they come.
    arrivals: u64,
}

#[derive(Default)]
struct Topic {
    /// Apart from the waiters, whose maps would be most of an idle lock's memory in the operator.
    observers: Vec<Arc<Notify>>,
    /// By place.
    waiters: HashMap<Box<str>, Vec<Arc<Notify>>>,
    /// The same bells, by arrival.
    line: BTreeMap<u64, Arc<Notify>>,
    subscriber: Option<u64>,
}

enum Order {
    Subscribe(Arc<str>),
    DropIfIdle(Arc<str>),
}

impl Topic {
    fn ring(&self, place: &str) {
        self.observers.iter().chain(self.waiters.get(place).into_iter().flatten()).for_each(|bell| bell.notify_one());
    }

    fn ring_all(&self) {
        self.line.values().chain(&self.observers).for_each(|bell| bell.notify_one());
    }

    fn is_idle(&self) -> bool {
        self.observers.is_empty() && self.waiters.is_empty()
    }
}

/// A channel for each group of waiters, so that a release wakes one process and not all that wait.
fn group_channel(key: &Key, place: &Owner) -> String {
    let [prefix, open, name, close] = key.tagged(WAKE_CHANNEL);
    [prefix, open, name, close, ":", place.group()].concat()
}

impl Bells {
    /// Wakes the longest waiter of this owner's group. It is often next, and its try then travels with the release.
    pub fn ring_sibling(&self, key: &Key, owner: &Owner) {
        let state = self.state.lock();
        if let Some(bell) = state.topics.get(&*group_channel(key, owner)).and_then(|topic| topic.line.values().next()) {
            bell.notify_one();
        }
    }
}

/// Rings a bell when it is a waiter's turn or, for an observer, on any change. Stops when dropped.
pub struct Listener {
    own: Subscription,
    /// Every release goes to Redisson's channel, so a waiter is on it only while it is next after another client.
    redisson: Mutex<Option<Subscription>>,
}

impl Listener {
    pub(super) fn new(bells: &Arc<Bells>, key: &Key, place: Option<&Owner>, bell: Arc<Notify>) -> Self {
        let channel = match place {
            Some(place) => group_channel(key, place),
            None => key.tagged(WAKE_CHANNEL).concat(),
        };
        let own = Subscription::new(bells, channel, place.map_or(OBSERVER, Owner::as_str), bell);
        Self { own, redisson: Mutex::default() }
    }

    /// Subscribes on `node` unless that is done. The bell rings once it is, since a message may have been missed.
    pub(super) fn tune(&self, key: &Key, node: &Arc<Node>, sharded: bool, next_after_another_client: bool) {
        let Subscription { bells, place, bell, .. } = &self.own;
        self.own.tune(node, sharded);
        let mut redisson = self.redisson.lock();
        if !next_after_another_client && **place != *OBSERVER {
            *redisson = None;
            return;
        }
        let subscribe = || {
            // The channel may be live already, and the release may have come since the last try.
            bell.notify_one();
            Subscription::new(bells, key.tagged(REDISSON_CHANNEL).concat(), OBSERVER, bell.clone())
        };
        redisson.get_or_insert_with(subscribe).tune(node, sharded);
    }
}

/// One bell on one channel.
struct Subscription {
    bells: Arc<Bells>,
    topic: Arc<str>,
    place: Box<str>,
    arrival: u64,
    bell: Arc<Notify>,
}

impl Subscription {
    fn new(bells: &Arc<Bells>, channel: String, place: &str, bell: Arc<Notify>) -> Self {
        let (topic, place): (Arc<str>, Box<str>) = (channel.into(), place.into());
        let State { topics, arrivals, .. } = &mut *bells.state.lock();
        let Topic { observers, waiters, line, .. } = topics.entry(topic.clone()).or_default();
        *arrivals += 1;
        if *place == *OBSERVER {
            observers.push(bell.clone());
        } else {
            waiters.entry(place.clone()).or_default().push(bell.clone());
            line.insert(*arrivals, bell.clone());
        }
        Self { bells: bells.clone(), topic, place, arrival: *arrivals, bell }
    }

    fn tune(&self, node: &Arc<Node>, sharded: bool) {
        let Some(link) = node.link_id() else { return };
        let State { topics, subscribers, .. } = &mut *self.bells.state.lock();
        let Some(topic) = topics.get_mut(&self.topic) else { return };
        let previous = topic.subscriber.replace(link);
        if previous == Some(link) {
            return;
        }
        if let Some(orders) = previous.and_then(|previous| subscribers.get(&previous)) {
            _ = orders.send(Order::DropIfIdle(self.topic.clone()));
        }
        let orders = subscribers.entry(link).or_insert_with(|| {
            let (orders, inbox) = mpsc::unbounded_channel();
            tokio::spawn(
                Subscriber { bells: Arc::downgrade(&self.bells), node: node.clone(), link, sharded }.run(inbox),
            );
            orders
        });
        _ = orders.send(Order::Subscribe(self.topic.clone()));
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let State { topics, subscribers, .. } = &mut *self.bells.state.lock();
        let Some(topic) = topics.get_mut(&self.topic) else { return };
        if topic.line.remove(&self.arrival).is_none() {
            topic.observers.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
        } else if let Some(bells) = topic.waiters.get_mut(&self.place) {
            bells.retain(|bell| !Arc::ptr_eq(bell, &self.bell));
            if bells.is_empty() {
                topic.waiters.remove(&self.place);
            }
        }
        if topic.is_idle() {
            match topic.subscriber.and_then(|link| subscribers.get(&link)) {
                Some(orders) => _ = orders.send(Order::DropIfIdle(self.topic.clone())),
                None => _ = topics.remove(&self.topic),
            }
        }
    }
}

/// One connection for subscriptions. It is not the one for commands, where a miscounted confirmation would be taken
/// for the reply to a lock's call.
struct Subscriber {
    bells: Weak<Bells>,
    node: Arc<Node>,
    link: u64,
    sharded: bool,
}

impl Subscriber {
    async fn run(self, orders: UnboundedReceiver<Order>) {
        let (sender, pushes) = mpsc::unbounded_channel();
        let started = Moment::now();
        if let Ok(connection) = self.node.dialer.dial(&self.node.address, Some(sender)).await {
            self.serve(&connection, orders, pushes).await;
        }
        // Those who are rung subscribe again, which must not become a tight loop.
        (started + Duration::from_secs(1)).reached().await;
        let Some(bells) = self.bells.upgrade() else { return };
        let mut state = bells.state.lock();
        state.subscribers.remove(&self.link);
        state.topics.retain(|_, topic| {
            if topic.subscriber.take_if(|link| *link == self.link).is_some() {
                topic.ring_all();
            }
            topic.subscriber.is_some() || !topic.is_idle()
        });
    }

    async fn serve(
        &self,
        connection: &MultiplexedConnection,
        mut orders: UnboundedReceiver<Order>,
        mut pushes: UnboundedReceiver<PushInfo>,
    ) {
        let mut idle = VecDeque::<(Moment, Arc<str>)>::new();
        let mut sent = FuturesUnordered::new();
        let mut check = tokio::time::interval(Duration::from_secs(5));
        loop {
            let next_idle = idle.front().map_or(Moment::NEVER, |(due, _)| *due);
            tokio::select! {
                push = pushes.recv() => match push {
                    None | Some(PushInfo { kind: PushKind::Disconnection, .. }) => return,
                    Some(push) => self.hear(&push),
                },
                order = orders.recv() => match order {
                    None => return,
                    Some(Order::Subscribe(topic)) => sent.push(send(connection, self.commands("SUBSCRIBE", &topic))),
                    Some(Order::DropIfIdle(topic)) => idle.push_back((Moment::now() + LINGER, topic)),
                },
                () = next_idle.reached(), if !idle.is_empty() => {
                    if let Some((_, topic)) = idle.pop_front().filter(|(_, topic)| self.forget_if_idle(topic)) {
                        sent.push(send(connection, self.commands("UNSUBSCRIBE", &topic)));
                    }
                }
                Some(alive) = sent.next() => if !alive { return },
                _ = check.tick() => {
                    if self.node.link_id() != Some(self.link) || Arc::strong_count(&self.node) == 1 {
                        return;
                    }
                    // Or a connection that went silent would leave its waiters to poll for ever.
                    sent.push(send(connection, redis::pipe().cmd("PING").clone()));
                }
            }
        }
    }

    fn commands(&self, verb: &str, topic: &str) -> redis::Pipeline {
        let verb = if self.sharded { format!("S{verb}") } else { verb.into() };
        let mut commands = redis::pipe();
        commands.cmd(&verb).arg(topic);
        // The `redis` crate takes no `sunsubscribe` for a reply, since a Cluster also sends them unasked.
        if verb == "SUNSUBSCRIBE" {
            commands.cmd("PING");
        }
        commands
    }

    fn forget_if_idle(&self, name: &str) -> bool {
        let Some(bells) = self.bells.upgrade() else { return false };
        let topics = &mut bells.state.lock().topics;
        match topics.get(name) {
            Some(topic) if topic.subscriber == Some(self.link) => topic.is_idle() && topics.remove(name).is_some(),
            _ => true,
        }
    }

    fn hear(&self, push: &PushInfo) {
        let text = |index: usize| match push.data.get(index) {
            Some(redis::Value::BulkString(bytes)) => std::str::from_utf8(bytes).unwrap_or_default(),
            _ => "",
        };
        let name = text(0);
        let Some(bells) = self.bells.upgrade() else { return };
        let mut state = bells.state.lock();
        let Some(topic) = state.topics.get_mut(name) else { return };
        match push.kind {
            PushKind::Message | PushKind::SMessage => {
                topic.ring(text(1));
            }
            PushKind::Subscribe | PushKind::SSubscribe => topic.ring_all(),
            // The slot has moved, or an unsubscription has crossed a new listener.
            PushKind::Unsubscribe | PushKind::SUnsubscribe if topic.subscriber == Some(self.link) => {
                topic.subscriber = None;
                topic.ring_all();
                if topic.is_idle() {
                    state.topics.remove(name);
                }
            }
            _ => {}
        }
    }
}

/// Says whether the connection still works. An ACL's refusal leaves the waiters to poll.
async fn send(connection: &MultiplexedConnection, commands: redis::Pipeline) -> bool {
    connection.clone().req_packed_commands(&commands, 0, 1).await.is_ok()
}
