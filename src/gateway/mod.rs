//! The Request API: its wire types, its client, and a server that asks a [`Directory`] about pods and locks.

mod client;
#[cfg(feature = "operator")]
mod directory;
#[cfg(feature = "operator")]
mod limits;
#[cfg(feature = "operator")]
mod openapi;
#[cfg(feature = "operator")]
mod receipt;
#[cfg(feature = "operator")]
mod routes;
#[cfg(feature = "operator")]
mod service;
mod transport;
pub mod wire;

pub use client::Client;
#[cfg(feature = "operator")]
pub(crate) use client::split_name;
#[cfg(feature = "operator")]
pub use {
    directory::{Caller, Directory, Handover, Policy},
    openapi::openapi,
    routes::router,
};

/// Where a pod mounts `token`, `url` and `ca.crt`.
pub const VOLUME_PATH: &str = "/var/run/holdfast";
/// The audience of the token.
pub const AUDIENCE: &str = "holdfast";
/// Names the caller's container, so that its end frees its locks at once.
pub const CONTAINER_VARIABLE: &str = "HOLDFAST_CONTAINER";
