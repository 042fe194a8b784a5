//! Gets a script call to the server that owns its key, whatever the layout.

use std::sync::Arc;
use std::time::Duration;

use redis::{ErrorKind, RedisResult, ServerErrorKind, Value};

use super::address::Layout;
use super::cluster::Cluster;
use super::link::{Dialer, Link, Node, TIMEOUT};
use super::sentinel::Sentinels;
use super::{Belief, Call, Context, Key, RedisConfig, Reply, Request, SCRIPT};
use crate::grant::{Error, Moment, Result};

pub(super) enum Router {
    Standalone(Arc<Node>),
    Sentinel(Arc<Sentinels>),
    Cluster(Arc<Cluster>),
}

pub(super) struct Routed {
    pub reply: Reply,
    /// An earlier copy of the call may have run.
    pub resent: bool,
}

impl Router {
    pub fn new(config: &RedisConfig) -> Self {
        match &config.url.layout {
            Layout::Standalone => {
                Self::Standalone(Node::new(config.url.hosts[0].clone(), Arc::new(Dialer::for_data(config))))
            }
            Layout::Sentinel { primary_name } => Self::Sentinel(Arc::new(Sentinels::new(config, primary_name))),
            Layout::Cluster => Self::Cluster(Arc::new(Cluster::new(config))),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }

    pub async fn locate(&self, key: &Key) -> Result<Arc<Node>> {
        Ok(self.locate_with_term(key).await?.0)
    }

    async fn locate_with_term(&self, key: &Key) -> Result<(Arc<Node>, u64)> {
        match self {
            Self::Standalone(node) => Ok((node.clone(), 0)),
            Self::Sentinel(sentinels) => sentinels.primary().await,
            Self::Cluster(cluster) => Ok((cluster.primary(key.slot()).await?, 0)),
        }
    }

    fn doubt(&self) {
        match self {
            Self::Standalone(_) => {}
            Self::Sentinel(sentinels) => sentinels.doubt(),
            Self::Cluster(cluster) => cluster.doubt(),
        }
    }

    /// Follows redirections for a while, and sends the call once more if its connection or its primary went away.
    pub async fn call(&self, key: &Key, request: &Request, belief: Belief) -> Result<Routed> {
        let began = Moment::now();
        let mut resent = false;
        loop {
            let (node, term) = self.locate_with_term(key).await?;
            let link = node.link().await.inspect_err(|_| self.doubt())?;
            let cluster = if let Self::Cluster(cluster) = self { Some(&**cluster) } else { None };
            let context = Context { cluster: cluster.map(Cluster::node_timeout), belief, term };
            let call = || Call::new(key, request, context);
            // The keys of one script must share a Cluster's slot.
            let mut reply = match cluster {
                None => node.exchange(&link, link.batcher.call(call())).await,
                Some(_) => Box::pin(run(&node, &link, call(), None)).await,
            };
            if reply.as_ref().is_err_and(|error| error.kind() == ErrorKind::Server(ServerErrorKind::NoScript)) {
                reply = Box::pin(run(&node, &link, call(), Some(SCRIPT))).await;
            }
            if let (Some(cluster), Err(error)) = (cluster, &reply)
                && let (Some("ASK"), Some((target, _slot))) = (error.code(), error.redirect_node())
                && let Some(target) = node.address.redirected_to(target)
            {
                reply = Box::pin(run_importing(&cluster.nodes.get(&target), call())).await?;
            }
            let error = match reply {
                Ok(reply) if self.counts((&node, term), key, (request, began), &reply).await? => {
                    return Ok(Routed { reply, resent });
                }
                Ok(_) => Error::Unavailable(format!("Redis at {} is no longer the primary", node.address)),
                Err(error) if cluster.is_some() && matches!(error.code(), Some("MOVED" | "TRYAGAIN")) => {
                    if Moment::now() >= began + TIMEOUT {
                        return Err(Error::Unavailable(format!("the Cluster is moving slot {}", key.slot())));
                    }
                    self.doubt();
                    tokio::time::sleep(Duration::from_millis(10)).await;
                    continue;
                }
                Err(error) if node.link_id() == Some(link.id) || error.is_timeout() => {
                    self.doubt();
                    return Err(node.explain(&error));
                }
                Err(error) => node.explain(&error),
            };
            self.doubt();
            if std::mem::replace(&mut resent, true) {
                return Err(error);
            }
        }
    }

    async fn counts(
        &self,
        (node, term): (&Node, u64),
        key: &Key,
        sent: (&Request, Moment),
        reply: &Reply,
    ) -> Result<bool> {
        match self {
            Self::Sentinel(sentinels) => Box::pin(sentinels.confirm(node, term)).await,
            Self::Cluster(cluster) if reply.0 == "granted" && needs_confirming(sent, cluster.node_timeout()) => {
                Box::pin(cluster.confirm(node, key.slot())).await
            }
            _ => Ok(true),
        }
    }
}

/// A deposed Cluster primary may renew for one node time-out, which the next primary's wait allows for. That wait
/// may not know of a lease that was lengthened within the same time. What counts is when the renewal was sent, since its
/// reply may be read much later.
fn needs_confirming((request, sent): (&Request, Moment), node_timeout: Duration) -> bool {
    let Request::Renew { terms, .. } = request else { return true };
    terms.recovery_wait.looked_up.is_some_and(|(_, ended)| sent < ended + node_timeout + TIMEOUT)
}

fn only_reply(returned: RedisResult<Value>) -> RedisResult<Reply> {
    Call::replies(returned).next().expect("they have no end")
}

/// Runs a call by itself.
async fn run(node: &Node, link: &Link, call: Call, source: Option<&str>) -> RedisResult<Reply> {
    let command = Call::command([&call].into_iter(), source);
    node.exchange(link, async { only_reply(link.connection.clone().send_packed_command(&command).await) }).await
}

/// Runs a call on the node that its slot is moving to.
async fn run_importing(node: &Arc<Node>, call: Call) -> Result<RedisResult<Reply>> {
    let mut pipeline = redis::pipe();
    pipeline.cmd("ASKING").add_command(Call::command([&call].into_iter(), Some(SCRIPT)));
    let replies = node.link().await?.connection.clone().send_packed_commands(&pipeline, 1, 1).await;
    Ok(only_reply(replies.map(|mut replies| replies.pop().unwrap_or(Value::Nil))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::grant::{Owner, Token};
    use crate::lease::{RecoveryWait, Terms};

    #[test]
    fn a_renewal_that_was_sent_soon_after_a_look_up_is_confirmed_however_late_its_reply_is_read() {
        let (lease, node_timeout) = (Duration::from_secs(60), Duration::from_secs(1));
        let recovery_wait = RecoveryWait { span: lease, looked_up: Some((Moment::BOOT, Moment::BOOT)) };
        let terms = Terms { lease, max_hold: None, recovery_wait };
        let renewal = Request::Renew { owner: Owner::random(), token: Token(1), terms, holds: None };
        assert!(needs_confirming((&renewal, Moment::BOOT + node_timeout), node_timeout));
        assert!(!needs_confirming((&renewal, Moment::BOOT + node_timeout + TIMEOUT), node_timeout));
    }
}
