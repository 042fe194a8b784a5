use std::path::PathBuf;
use std::time::Duration;

use futures::future::BoxFuture;
use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::transport::{Answer, Transport};
use super::wire::{self, Reason, Refusal};
use super::{CONTAINER_VARIABLE, VOLUME_PATH};
use crate::grant::{
    Attempt, Claim, Denial, Error, Grant, GrantSource, Holder, Lease, Moment, Parting, Released, Renewal, Report,
    Result, Token, millis,
};
use crate::lock::Locks;

/// Grants from the operator's Request API.
pub struct Client {
    transport: Transport,
    process: wire::Process,
    /// Many renewals that fall due together take turns, so that none looks late for its wait behind the others.
    upkeep: Semaphore,
}

impl Locks {
    /// Locks from the operator, for a program in a pod. A name is that of a `DistributedLock` in Request mode, or
    /// `lock/item`. The pod mounts the holdfast volume at `/var/run/holdfast`, or at `$HOLDFAST_VOLUME`.
    pub fn in_pod() -> Result<Self> {
        let volume = std::env::var_os("HOLDFAST_VOLUME").map_or_else(|| VOLUME_PATH.into(), PathBuf::from);
        Ok(Self::from_source(Client::new(volume)?))
    }
}

/// The lock and the item in `LOCK` or `LOCK/ITEM`.
pub(crate) fn split_name(name: &str) -> Result<(&str, Option<String>)> {
    let (lock, item) = name.split_once('/').map_or((name, None), |(lock, item)| (lock, Some(item.into())));
    let plain = lock.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    if plain && lock.starts_with(char::is_alphanumeric) && lock.len() <= 63 {
        Ok((lock, item))
    } else {
        Err(Error::Invalid(format!("{lock:?} is not the name of a DistributedLock; write LOCK or LOCK/ITEM")))
    }
}

fn grant(granted: wire::Granted, sent: Moment) -> Grant {
    Grant {
        token: Token(granted.fencing_token),
        valid_until: sent + Duration::from_millis(granted.valid_for_ms),
        lease: Duration::from_millis(granted.lease_ms),
        last: granted.last,
        receipt: granted.receipt,
    }
}

fn receipt(grant: &Grant) -> Option<String> {
    (Moment::now() < grant.valid_until).then(|| grant.receipt.clone())
}

/// How long a renewal has before copies follow it. With time in hand it does not add to a slow operator's load.
fn patience(lease: Duration, left: Duration) -> Duration {
    let age = lease.saturating_sub(left);
    let in_hand = (lease * 2 / 5).saturating_sub(age).min(age / 5);
    in_hand.saturating_sub(Duration::from_millis(500)).min(Duration::from_secs(2))
}

impl Client {
    /// `volume` is a folder with `token`, `url` and `ca.crt`, which are read again as they rotate.
    pub fn new(volume: PathBuf) -> Result<Self> {
        let container = std::env::var(CONTAINER_VARIABLE).ok().filter(|name| !name.is_empty());
        let started_at_ms = jiff::Timestamp::now().as_millisecond().unsigned_abs();
        Ok(Self {
            transport: Transport::new(volume)?,
            process: wire::Process { container, started_at_ms },
            upkeep: Semaphore::new(32),
        })
    }

    async fn post<T: DeserializeOwned>(
        &self,
        path: [&str; 2],
        body: &impl Serialize,
        patience: Duration,
        lease: Duration,
    ) -> Result<Answer<T>> {
        self.transport.call((Method::POST, &path), |request| request.json(body), Moment::now() + patience, lease).await
    }

    async fn wait(&self, claim: &Claim, deadline: Moment, report: Report<'_>) -> Result<Attempt> {
        let (lock, item) = split_name(&claim.name)?;
        let mut request = wire::Acquire {
            owner: Some(claim.owner.as_str().into()),
            item,
            max_hold_ms: claim.max_hold.map(millis),
            once: claim.once.clone(),
            process: Some(self.process.clone()),
            ..Default::default()
        };
        // Until the lease is known, it is not known how long a healthy replica may take.
        let mut lease = None;
        loop {
            let left = deadline.remaining();
            let round = lease.map_or(Duration::ZERO, wire::longest_round).min(left);
            request.keep_place = round < left;
            // A copy waits only for what is left of the round.
            let due = Moment::now() + round;
            let fill = |http: RequestBuilder| {
                http.json(&wire::Acquire { wait_ms: millis(due.remaining()), ..request.clone() })
            };
            let path = [lock, "acquire"];
            let answer =
                self.transport.call((Method::POST, &path), fill, due, lease.unwrap_or(Lease::default().get())).await;
            let resent = answer.as_ref().is_ok_and(|answer| answer.resent);
            let denial = match answer {
                Ok(Answer { reply: Ok(granted), sent, .. }) => return Ok(Attempt::Granted(grant(granted, sent))),
                Ok(Answer { reply: Err(refusal), .. }) => {
                    lease = refusal.lease_ms.map(Duration::from_millis).or(lease);
                    refusal.into_denial()
                }
                Err(error) => Err(error),
            };
            match denial {
                Ok(denial) if !request.keep_place || denial == Denial::AlreadyDone => {
                    if resent {
                        // The copy that was not answered may have been granted.
                        _ = self.release(claim, None, &Parting::default()).await;
                    }
                    return Ok(Attempt::Denied(denial));
                }
                Ok(denial) => report(Ok(&denial)),
                Err(error @ Error::Unavailable(_)) if Moment::now() < deadline => {
                    report(Err(&error));
                    tokio::time::sleep(Duration::from_millis(100).min(deadline.remaining())).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}

impl GrantSource for Client {
    fn acquire<'a>(&'a self, claim: &'a Claim, deadline: Moment, report: Report<'a>) -> BoxFuture<'a, Result<Attempt>> {
        Box::pin(self.wait(claim, deadline, report))
    }

    fn renew<'a>(&'a self, claim: &'a Claim, held: &'a Grant, holds: Option<u32>) -> BoxFuture<'a, Result<Renewal>> {
        Box::pin(async move {
            let _turn = self.upkeep.acquire().await;
            let (lock, item) = split_name(&claim.name)?;
            let request = wire::Renew {
                owner: claim.owner.as_str().into(),
                fencing_token: held.token.0,
                receipt: receipt(held),
                item,
                max_hold_ms: claim.max_hold.map(millis),
                process: Some(self.process.clone()),
                holds,
            };
            let patience = patience(held.lease, held.valid_until.remaining());
            let answer = self.post([lock, "renew"], &request, patience, held.lease).await?;
            match answer.reply {
                Ok(granted) => Ok(Renewal::Extended(grant(granted, answer.sent))),
                Err(Refusal { reason: Reason::Lost, .. }) => Ok(Renewal::Lost),
                Err(Refusal { reason: Reason::Withheld, .. }) => Ok(Renewal::Withheld),
                Err(refusal) => Err(refusal.into_error()),
            }
        })
    }

    fn release<'a>(
        &'a self,
        claim: &'a Claim,
        held: Option<&'a Grant>,
        parting: &'a Parting,
    ) -> BoxFuture<'a, Result<Released>> {
        Box::pin(async move {
            let _turn = self.upkeep.acquire().await;
            let (lock, item) = split_name(&claim.name)?;
            let request = wire::Release {
                owner: claim.owner.as_str().into(),
                fencing_token: held.map(|held| held.token.0),
                receipt: held.and_then(receipt),
                item,
                once: claim.once.clone().filter(|_| parting.succeeded),
                keep_for_ms: millis(parting.keep_for),
            };
            let lease = held.map_or(Lease::default().get(), |held| held.lease);
            let answer = self.post::<wire::Freed>([lock, "release"], &request, Duration::ZERO, lease).await?;
            match answer.reply {
                Ok(_) => Ok(Released::Yes),
                Err(Refusal { reason: Reason::Lost, .. }) if answer.resent && request.once.is_none() => {
                    Ok(Released::Yes)
                }
                Err(Refusal { reason: Reason::Lost, .. }) => Ok(Released::Lost),
                Err(refusal) => Err(refusal.into_error()),
            }
        })
    }

    fn holder<'a>(&'a self, name: &'a str) -> BoxFuture<'a, Result<Option<Holder>>> {
        Box::pin(async move {
            let (lock, item) = split_name(name)?;
            let fill = |request: RequestBuilder| request.query(&[("item", &item)]);
            let answer: Answer<wire::State> =
                self.transport.call((Method::GET, &[lock]), fill, Moment::now(), Lease::default().get()).await?;
            Ok(answer.reply.map_err(Refusal::into_error)?.holders.into_iter().next().map(Into::into))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_renewal_with_time_in_hand_is_patient() {
        let at = |lease, left| patience(Duration::from_secs(lease), Duration::from_secs(left)).as_millis();
        assert_eq!(at(30, 20), 1500);
        assert_eq!([at(3, 2), at(30, 29), at(30, 15), at(30, 0)], [0; 4]);
    }
}
