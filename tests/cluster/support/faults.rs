//! Faults that last until their guard is dropped, so that a failed test leaves the cluster whole.

use super::api::cluster;
use super::{Kind, Namespace, Program, Release, now, until};

/// `tests/tools/cluster WORDS`, or `None` on kind.
pub fn tool(words: &str) -> Option<Program> {
    Some(Program::new(std::env::var_os("HOLDFAST_CLUSTER_TOOL")?).words(words))
}

pub fn local_tool(words: &str) -> Program {
    tool(words).expect("this test needs the local cluster; on kind, pass --skip faults:: --skip local::")
}

/// Runs its closure when dropped.
#[must_use = "it is undone at once unless kept"]
pub struct Undo<'a>(Option<Box<dyn FnOnce() + 'a>>);

impl<'a> Undo<'a> {
    pub fn with(undo: impl FnOnce() + 'a) -> Self {
        Self(Some(Box::new(undo)))
    }
}

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        let undo = std::panic::AssertUnwindSafe(self.0.take().unwrap());
        // A second panic would abort every test.
        if let (Err(panic), false) = (std::panic::catch_unwind(undo), std::thread::panicking()) {
            std::panic::resume_unwind(panic);
        }
    }
}

/// Unix seconds of a timestamp in an object.
pub fn unix(time: &str) -> f64 {
    time.parse::<jiff::Timestamp>().expect(time).as_duration().as_secs_f64()
}

fn await_heartbeat(node: &str) {
    let (since, leases) = (now(), cluster().within("kube-node-lease"));
    until(&format!("{node} is back"), || {
        let state = cluster().get(Kind::NODE, node);
        let beats = unix(leases.get(Kind::LEASE, node).text("/spec/renewTime")) > since;
        beats && state.is_ready() && state["spec"]["taints"].is_null()
    });
}

impl Namespace {
    /// Its pods die unannounced.
    pub fn power_off(&self, node: &str) -> Undo<'_> {
        self.node_fault(node, "crash", "boot")
    }

    /// Its pods run on, with no network.
    pub fn cut_off(&self, node: &str) -> Undo<'_> {
        self.node_fault(node, "cut", "heal")
    }

    fn node_fault(&self, node: &str, begin: &str, end: &'static str) -> Undo<'_> {
        self.assert_alone();
        let node = node.to_owned();
        local_tool(begin).arg(&node[1..]).ok();
        Undo::with(move || {
            local_tool(end).arg(&node[1..]).ok();
            await_heartbeat(&node);
        })
    }

    /// Freezes "kube-apiserver" or "etcd": connections are accepted and never answered.
    pub fn freeze(&self, server: &'static str) -> Undo<'_> {
        self.assert_alone();
        local_tool("pause").arg(server).ok();
        Undo::with(move || {
            local_tool("resume").arg(server).ok();
            until("the API server is back", || cluster().read("/readyz"));
            Release::stage().await_ready();
        })
    }

    /// Scales the operator to nothing, and waits until its pods are gone.
    pub fn stop_operator(&self) -> Undo<'_> {
        self.assert_alone();
        let undo = Undo::with(|| Release::stage().scale(2));
        Release::stage().scale(0);
        undo
    }
}
