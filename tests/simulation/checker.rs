//! Judges the promises by who works, and by nothing that Holdfast reports.

use std::time::Duration;

use holdfast::Token;

use crate::sim::Sim;

/// Who works, under which token.
pub type Stint = (Party, Token);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Pod(usize),
    Client(usize),
    Hold(usize),
}

#[derive(Default)]
pub struct Checker {
    pub breach: Option<String>,
    pub stints: u64,
    pub last_work: Duration,
    working: Vec<Stint>,
    latest: Option<Stint>,
}

impl Sim {
    /// Work begins only with an event, so a look after each misses no overlap.
    pub fn check(&mut self) {
        let working: Vec<Stint> =
            self.working_pods().chain(self.working_clients()).chain(self.working_holds()).collect();
        if !working.is_empty() {
            self.checker.last_work = self.time;
        }
        if working == self.checker.working {
            return;
        }
        self.say(|_| format!("== working: {working:?}"));
        let (checker, permits) = (&mut self.checker, self.spec["permits"].as_u64().unwrap_or(1) as usize);
        for stint in working.iter().filter(|stint| !checker.working.contains(stint)) {
            checker.stints += 1;
            if let Some(latest) = checker.latest.filter(|latest| permits == 1 && stint.1 <= latest.1 && stint != latest)
            {
                checker.breach = Some(format!("{stint:?} works after {latest:?}"));
            }
            checker.latest = Some(*stint);
        }
        if working.len() > permits {
            checker.breach = Some(format!("these work at once: {working:?}"));
        }
        checker.working = working;
    }
}
