//! Distributed locks on Redis that stay safe when Redis forgets, and the Kubernetes operator built on them.
//!
//! ```
//! # #[tokio::main] async fn main() -> holdfast::Result<()> {
//! # let locks = holdfast::doctest_locks().await?;
//! # async fn write_invoices(_: holdfast::Token) {}
//! // let locks = holdfast::Locks::connect("redis://localhost").await?;
//! let guard = locks.lock("billing").await?;
//! write_invoices(guard.token()).await;
//! guard.release().await;
//! # Ok(()) }
//! ```
//!
//! **Guaranteed:** two guards of one lock never both answer `true` to [`Guard::is_held`], and each grant's [`Token`]
//! is greater than all before it, also when Redis restarts empty, fails over or evicts. The price is a wait of 30 s
//! on a Redis that is new or may have forgotten.
//!
//! **Not guaranteed:** that your code stops when its grant ends. Race the work against [`Guard::lost`], and have
//! the store that you write to check the token.
//!
//! With `default-features = false` the crate is this library alone. The feature `client` adds `Locks::in_pod`, which
//! gets the same locks from the operator. The modules serve the `holdfast` command; only what is re-exported here
//! is a stable interface.

#![warn(missing_docs)]

#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "client")]
pub mod gateway;
pub mod grant;
#[cfg(feature = "operator")]
mod inject;
pub mod lease;
pub mod lock;
#[cfg(feature = "operator")]
#[doc(hidden)]
#[allow(missing_docs, reason = "public only for the simulation")]
pub mod operator;
#[cfg(feature = "operator")]
#[doc(hidden)]
#[allow(missing_docs, reason = "public only for the simulation")]
pub mod resource;
#[cfg(feature = "operator")]
mod supervise;

pub use grant::{Denial, Error, Holder, Lease, Released, Result, Token};
pub use lease::{Password, RedisConfig, RedisUrl};
pub use lock::{Acquisition, Guard, Locks, Options};

/// Gives rustls its cryptography, unless the program has chosen some already.
#[allow(deprecated, reason = "ring needs no C toolchain beyond cc, and links statically")]
#[doc(hidden)]
pub fn use_ring() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    _ = rustls::crypto::ring::default_provider().install_default();
    rustls::crypto::CryptoProvider::get_default().expect("one has just been installed").clone()
}

/// Locks on the Redis at `REDIS_URL`, for the examples in these docs.
#[doc(hidden)]
pub async fn doctest_locks() -> Result<Locks> {
    let url = std::env::var("REDIS_URL").map_err(|_| Error::Invalid("set REDIS_URL to run the examples".into()))?;
    Locks::connect_with(RedisConfig { trust_new_redis: true, ..RedisConfig::new(&url)? }).await
}

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;

/// Text that is near to `samples`: pieces of them are cut out, swapped for each other, or for anything at all.
#[cfg(test)]
fn mangled(samples: &'static [&'static str]) -> impl proptest::strategy::Strategy<Value = String> {
    use proptest::prelude::*;
    let sample = || prop::sample::select(samples);
    let piece = (sample(), 0..64usize, 0..8usize)
        .prop_map(|(text, at, length)| text.chars().skip(at % (text.len() + 1)).take(length).collect::<String>());
    let noise = prop::collection::vec(any::<char>(), 0..3).prop_map(String::from_iter);
    let insert = prop_oneof![piece, noise, any::<i128>().prop_map(|number| (number >> (number & 127)).to_string())];
    (sample(), prop::collection::vec((0..256usize, 0..6usize, insert), 0..4)).prop_map(|(text, edits)| {
        let mut text: Vec<char> = text.chars().collect();
        for (at, cut, insert) in edits {
            let at = at % (text.len() + 1);
            text.splice(at..(at + cut).min(text.len()), insert.chars());
        }
        String::from_iter(text)
    })
}

/// `PROPTEST_CASES` sets how many cases each property gets.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
