//! Checks pods' tokens against the cluster's signing keys, with no call to the API server.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{Jwk, JwkSet};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use parking_lot::RwLock;
use serde::Deserialize;

use super::api::{Failure, PATIENCE, RETRY, within};
use super::world::World;
use crate::gateway::wire::{Reason, Refusal};
use crate::gateway::{AUDIENCE, Caller};
use crate::grant::Moment;

/// So that a key which the cluster has withdrawn stops working.
const REFRESH: Duration = Duration::from_secs(3600);
/// Made-up key IDs must not turn into calls to the API server.
const REFETCH: Duration = Duration::from_secs(10);
const MOST_TOKENS: usize = 20_000;

#[derive(Deserialize)]
struct Claims {
    exp: i64,
    #[serde(default)]
    iat: i64,
    #[serde(rename = "kubernetes.io")]
    bound: Bound,
}

#[derive(Deserialize)]
struct Bound {
    namespace: String,
    pod: Option<BoundPod>,
}

#[derive(Deserialize)]
struct BoundPod {
    name: String,
    uid: String,
}

/// Times are Unix seconds.
#[derive(Clone)]
pub struct Verified {
    pub caller: Arc<Caller>,
    pub issued: i64,
    expires: i64,
}

#[derive(Clone)]
pub struct Tokens(Arc<Shared>);

struct Shared {
    client: kube::Client,
    keys: RwLock<Option<JwkSet>>,
    fetched: tokio::sync::Mutex<Option<Moment>>,
    verified: RwLock<HashMap<Box<str>, Verified>>,
}

fn refuse(why: &str) -> Refusal {
    Reason::Unauthenticated.because(format!("{why}; send the pod's projected token with the audience {AUDIENCE}"))
}

/// A key of a kind that the library lacks, such as P-521, must not hide the others.
fn usable_keys(set: &serde_json::Value) -> JwkSet {
    JwkSet { keys: set["keys"].as_array().into_iter().flatten().filter_map(|key| Jwk::deserialize(key).ok()).collect() }
}

impl Tokens {
    pub fn new(client: kube::Client) -> Self {
        Self(Arc::new(Shared {
            client,
            keys: RwLock::default(),
            fetched: Default::default(),
            verified: RwLock::default(),
        }))
    }

    /// Returns after the first try: Elect mode needs no keys.
    pub async fn start(&self) {
        let (mut fetched, tokens) = (self.fetch().await, self.clone());
        tokio::spawn(async move {
            loop {
                if let Err(error) = &fetched {
                    tracing::error!(%error, "cannot read the cluster's signing keys");
                }
                tokio::time::sleep(if fetched.is_ok() { REFRESH } else { REFETCH }).await;
                fetched = tokens.fetch().await;
            }
        });
    }

    pub async fn fetch(&self) -> Result<(), Failure> {
        let request = axum::http::Request::get("/openid/v1/jwks").body(Vec::new()).expect("the path is fixed");
        let keys = Some(usable_keys(&within(PATIENCE, self.0.client.request(request)).await?));
        if std::mem::replace(&mut *self.0.keys.write(), keys.clone()) != keys {
            self.0.verified.write().clear();
        }
        Ok(())
    }

    pub async fn verify(&self, token: &str) -> Result<Verified, Refusal> {
        let now = jiff::Timestamp::now().as_second();
        if let Some(verified) = self.0.verified.read().get(token).filter(|verified| now < verified.expires) {
            return Ok(verified.clone());
        }
        let header = jsonwebtoken::decode_header(token).map_err(|_| refuse("the token is malformed"))?;
        let key = Box::pin(self.key(header.kid.as_deref().unwrap_or_default())).await?;
        // The library refuses an algorithm of another family than the key's, and the cluster has no HMAC keys.
        let signed = [Algorithm::RS256, Algorithm::ES256, Algorithm::ES384].contains(&header.alg);
        let mut validation = Validation::new(if signed { header.alg } else { Algorithm::RS256 });
        validation.set_audience(&[AUDIENCE]);
        validation.set_required_spec_claims(&["exp", "aud"]);
        validation.leeway = 0;
        let decoded = jsonwebtoken::decode::<Claims>(token, &key, &validation).map_err(|error| match error.kind() {
            ErrorKind::ExpiredSignature => refuse("the token has expired, so read its file anew for each request"),
            ErrorKind::InvalidAudience => refuse("the token is for another audience"),
            _ => refuse("the token is not one that this cluster has signed"),
        });
        let Claims { exp, iat, bound: Bound { namespace, pod } } = decoded?.claims;
        let BoundPod { name, uid } = pod.ok_or_else(|| refuse("the token is not bound to a pod"))?;
        let verified = Verified { caller: Arc::new(Caller { namespace, pod: name, uid }), issued: iat, expires: exp };
        let mut known = self.0.verified.write();
        if known.len() < MOST_TOKENS {
            known.insert(token.into(), verified.clone());
        }
        Ok(verified)
    }

    async fn key(&self, id: &str) -> Result<DecodingKey, Refusal> {
        let find = || self.0.keys.read().as_ref().map(|keys| DecodingKey::from_jwk(keys.find(id)?).ok());
        if find().flatten().is_none() {
            let mut fetched = self.0.fetched.lock().await;
            if fetched.is_none_or(|when| Moment::now() >= when + REFETCH) {
                *fetched = Some(Moment::now());
                _ = tokio::time::timeout(RETRY, self.fetch()).await;
            }
        }
        let keys =
            find().ok_or_else(|| Reason::Unavailable.because("the operator cannot read the cluster's signing keys"))?;
        keys.ok_or_else(|| refuse("the token is not one that this cluster has signed"))
    }

    pub fn forget(&self, world: &World) {
        let now = jiff::Timestamp::now().as_second();
        self.0.verified.write().retain(|_, Verified { caller, expires, .. }| {
            now < *expires
                && world.namespace(&caller.namespace).is_some_and(|it| it.same_pod(&caller.pod, &caller.uid).is_some())
        });
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_of_an_unknown_kind_is_left_out() {
        let key = |alg, crv| serde_json::json!({"kid": alg, "kty": "EC", "alg": alg, "crv": crv, "x": "AA", "y": "AA"});
        let keys = super::usable_keys(&serde_json::json!({"keys": [key("ES512", "P-521"), key("ES256", "P-256")]}));
        assert!(keys.find("ES256").is_some());
    }
}
