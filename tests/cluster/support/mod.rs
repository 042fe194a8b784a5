//! What the tests share. Every helper blocks, and panics with the cause when it cannot do its job.

pub mod api;
pub mod audit;
pub mod faults;
mod locks;
pub mod namespace;
pub mod node;
pub mod operator;
pub mod outside;
pub mod program;
mod seat;
pub mod turns;
pub mod wait;
pub mod worker;

pub use api::{Kind, Object};
pub use namespace::Namespace;
pub use operator::Release;
pub use program::{Outcome, Program, Running, helm, holdfast, kubectl};
pub use serde_json::json;
pub use turns::{Stint, Turns};
pub use wait::{now, seconds, throughout, until};
pub use worker::Worker;
