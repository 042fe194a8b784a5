//! Secrets that the replicas fill and share. Whoever writes first wins, and the others read that.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::watch;

use super::api::{RETRY, store};
use super::certificates::Authority;
use super::watch::follow_one;

const ROTATION: SignedDuration = SignedDuration::from_hours(365 * 24);
const RECHECK: Duration = Duration::from_secs(3600);

type Data = BTreeMap<String, String>;

#[derive(Clone)]
pub struct State {
    pub receipt_key: ring::hmac::Key,
    /// Signs the replicas' certificates.
    pub authority: Authority,
    /// Published a whole rotation before its use, so that every client trusts it by then.
    pub next_authority: Authority,
}

fn random_text() -> String {
    let bytes: [u8; 32] =
        ring::rand::generate(&ring::rand::SystemRandom::new()).expect("the kernel has randomness").expose();
    data_encoding::HEXLOWER.encode(&bytes)
}

fn text_or_random(data: &mut Data, key: &str) -> String {
    let text = data.entry(key.into()).or_default();
    if text.trim().is_empty() {
        *text = random_text();
    }
    text.clone()
}

/// Completes the data, and rotates the authorities once `rotate-at` has come.
fn fill_state(data: &mut Data, now: Timestamp) -> State {
    let read = |name: &str| Authority::read(data.get(&format!("{name}.crt"))?, data.get(&format!("{name}.key"))?);
    let due = data.get("rotate-at").and_then(|text| text.trim().parse::<Timestamp>().ok());
    let (authority, next, rotate_at) = match (read("ca"), read("next-ca"), due.filter(|due| now < *due)) {
        (Some(authority), Some(next), Some(due)) => (authority, next, due),
        (authority, next, _) => {
            (next.or(authority).unwrap_or_else(Authority::generate), Authority::generate(), now + ROTATION)
        }
    };
    for (name, Authority { certificate, key }) in [("ca", &authority), ("next-ca", &next)] {
        data.extend([(format!("{name}.crt"), certificate.clone()), (format!("{name}.key"), key.clone())]);
    }
    data.insert("rotate-at".into(), rotate_at.to_string());
    let receipt_key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, text_or_random(data, "receipt-key").as_bytes());
    State { receipt_key, authority, next_authority: next }
}

pub async fn state(api: Api<Secret>, name: String) -> watch::Receiver<State> {
    keep(api, name, |data| fill_state(data, Timestamp::now())).await
}

pub async fn password(api: Api<Secret>, name: String) -> watch::Receiver<String> {
    keep(api, name, |data| text_or_random(data, "password")).await
}

/// Gives what `fill` reads from the Secret, whenever it has nothing to add.
async fn keep<T: Send + Sync + 'static>(
    api: Api<Secret>,
    name: String,
    fill: fn(&mut Data) -> T,
) -> watch::Receiver<T> {
    let mut watched = follow_one(api.clone(), name.clone()).await;
    let (sender, receiver) = watch::channel(settle(&api, &name, &mut watched, fill).await);
    tokio::spawn(async move {
        loop {
            _ = tokio::time::timeout(RECHECK, watched.changed()).await;
            sender.send_replace(settle(&api, &name, &mut watched, fill).await);
        }
    });
    receiver
}

async fn settle<T>(
    api: &Api<Secret>,
    name: &str,
    watched: &mut watch::Receiver<Option<Secret>>,
    fill: fn(&mut Data) -> T,
) -> T {
    loop {
        let mut secret = watched.borrow_and_update().clone().unwrap_or_default();
        let text = |(key, value): (&String, &ByteString)| Some((key.clone(), String::from_utf8(value.0.clone()).ok()?));
        let stored: Data = secret.data.iter().flatten().filter_map(text).collect();
        let mut data = stored.clone();
        let value = fill(&mut data);
        if data == stored {
            return value;
        }
        secret.data.get_or_insert_default().extend(data.into_iter().map(|(key, text)| (key, ByteString(text.into()))));
        if let Err(error) = store(api, name, secret).await
            && !error.is_outdated()
        {
            tracing::error!(secret = name, %error, "cannot fill the Secret");
        }
        _ = tokio::time::timeout(RETRY, watched.changed()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_promotes_the_authority_that_clients_already_trust() {
        let (mut data, now) = (Data::new(), Timestamp::now());
        let first = fill_state(&mut data, now);
        let filled = data.clone();
        fill_state(&mut data, now + ROTATION - SignedDuration::from_secs(1));
        assert_eq!(data, filled);

        let second = fill_state(&mut data, now + ROTATION);
        assert_eq!(second.authority.certificate, first.next_authority.certificate);
        assert_ne!(second.next_authority.certificate, first.next_authority.certificate);
        assert_eq!(data["receipt-key"], filled["receipt-key"]);
    }
}
