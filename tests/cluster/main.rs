//! End-to-end tests on the cluster that `tests/tools/stage up` makes, reached through `KUBECONFIG`.
//!
//! Three module names have a meaning:
//! - `faults`: disturbs the whole cluster, so each test takes `Namespace::alone`. Skipped on kind.
//! - `local`: needs the audit log or a route to pods, which only the local cluster has. Skipped on kind.
//! - `long`: slow, or holds a tight time bound. Run by `make test-long`.

mod elect;
mod installation;
mod request;
mod steering;
pub mod support;
