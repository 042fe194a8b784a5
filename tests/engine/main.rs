//! The lock library and `holdfast run`, against real servers that the tests start on loopback.

/// Makes a test of each function for each kind of server.
macro_rules! on_each_flavour {
    ($($test:ident),+ $(,)?) => {
        on_each_flavour!(redis8: Redis8 => $($test)+);
        on_each_flavour!(redis7: Redis7 => $($test)+);
        on_each_flavour!(valkey: Valkey => $($test)+);
    };
    ($module:ident: $flavour:ident => $($test:ident)+) => {
        mod $module {
            use crate::server::{Flavour, Server};
            $(
                #[tokio::test(flavor = "multi_thread")]
                async fn $test() {
                    super::$test(Server::start_with(Flavour::$flavour, "")).await;
                }
            )+
        }
    };
}

/// Makes a test of each function that starts a group of servers: on Redis 8, and in `long` on the other kinds.
macro_rules! on_groups {
    ($($test:ident),+ $(,)?) => {
        on_groups!(redis8: Redis8 => $($test)+);
        mod long {
            use super::*;
            on_groups!(redis7: Redis7 => $($test)+);
            on_groups!(valkey: Valkey => $($test)+);
        }
    };
    ($module:ident: $flavour:ident => $($test:ident)+) => {
        mod $module {
            $(
                #[tokio::test(flavor = "multi_thread")]
                async fn $test() {
                    super::$test(crate::server::Flavour::$flavour).await;
                }
            )+
        }
    };
}

mod command;
mod harness;
mod proxy;
#[path = "../support/redis.rs"]
mod server;

mod access;
mod batches;
mod cluster;
mod fencing;
mod forgetting;
mod grant_file;
mod locking;
mod peers;
mod replies;
mod run;
mod sentinel;
mod wrapper;
