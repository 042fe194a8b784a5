//! Each replica's upkeep of the ledger: a read and, if that lacks a lease, a write of the version that was read.

use std::time::Duration;

use holdfast::grant::Moment;
use holdfast::lease::Reply;
use holdfast::operator::world::{Ledger, Reading};

use crate::sim::Sim;

const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Bookkeeper {
    busy: bool,
    wanted_again: bool,
}

impl Sim {
    pub fn learn_marker(&mut self, index: usize, reply: &Reply) {
        let now = self.moment_at(index);
        if self.replicas[index].markers.learn(0, reply, now) {
            self.after(Duration::from_micros(1), move |sim| sim.keep_ledger(index));
        }
    }

    pub fn keep_ledger(&mut self, index: usize) {
        let (began, replica) = (self.moment_at(index), &mut self.replicas[index]);
        replica.bookkeeper.wanted_again = std::mem::replace(&mut replica.bookkeeper.busy, true);
        if replica.bookkeeper.wanted_again || !replica.alive {
            return;
        }
        let read = |sim: &mut Self| sim.api_is_up().then(|| sim.api.ledger.clone());
        self.exchange(read, move |sim, reply| {
            let Some((stored, version)) = reply else { return sim.ledger_kept(index, None, true, began) };
            let ledger = sim.replicas[index].world.amend_ledger(&stored, sim.moment_at(index));
            if ledger == stored {
                return sim.ledger_kept(index, Some(ledger), false, began);
            }
            let write = move |sim: &mut Self| {
                (sim.api_is_up() && sim.api.ledger.1 == version).then_some(())?;
                sim.say(|_| format!("r{index} -> ledger: {ledger:?}"));
                sim.api.ledger = (ledger.clone(), version + 1);
                Some(ledger.clone())
            };
            sim.exchange(write, move |sim, written| {
                let failed = written.is_none();
                sim.ledger_kept(index, written.or(Some(stored)), failed, began);
            });
        });
    }

    fn ledger_kept(&mut self, index: usize, stored: Option<Ledger>, failed: bool, began: Moment) {
        let (now, was_read) = (self.moment_at(index), stored.is_some());
        let reading = Reading { began, stored, failure: failed.then(|| "no reply".into()) };
        let concerned = self.replicas[index].world.set_ledger(reading, now);
        self.wake(index, concerned);
        if was_read {
            self.doubt(index);
        }
        self.after(if failed { RETRY } else { Duration::ZERO }, move |sim| {
            if std::mem::take(&mut sim.replicas[index].bookkeeper).wanted_again || failed {
                sim.keep_ledger(index);
            }
        });
    }

    fn moment_at(&self, index: usize) -> Moment {
        self.replicas[index].clock.read(self.time).moment
    }
}
