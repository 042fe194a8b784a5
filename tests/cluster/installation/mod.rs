//! The chart, and the operator while it or its Redis fails. Most tests have an installation of their own to break.

mod api_server;
mod argo;
mod clusters;
mod crowd;
mod external;
mod ledger;
mod lifecycle;
mod local;
mod outages;
mod rendering;
mod servers;
