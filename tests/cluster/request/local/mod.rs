//! Tests that call a replica at its pod's address, read the audit log, or use the node's own programs.

mod calls;
mod cost;
mod long;
mod python;
mod refusals;

use super::caller::Caller;
use super::request;
use crate::support::*;

/// A lock "job", and callers for its pods "one" and "two". The two talk to different replicas.
fn two_pods(ns: &Namespace, lease: &str) -> [Caller; 2] {
    ns.lock("job", request(lease));
    ns.idler("one", "job");
    ns.idler("two", "job");
    let ([one, _], [_, two]) = (ns.callers("one", "job"), ns.callers("two", "job"));
    [one, two]
}
