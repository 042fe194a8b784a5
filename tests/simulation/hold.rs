//! Somebody who runs `holdfast hold`: a sibling resource with a heartbeat, whose status is the grant.

use std::time::Duration;

use holdfast::Token;
use holdfast::resource::{DistributedLock, FINISHED, HEARTBEAT};
use jiff::Timestamp;
use serde_json::json;

use crate::api::Kind;
use crate::checker::{Party, Stint};
use crate::clock::Clock;
use crate::sim::{LOCK, Sim};

pub struct Hold {
    uid: String,
    clock: Clock,
    running: bool,
    grant: Option<(Token, Timestamp)>,
}

impl Sim {
    pub fn start_hold(&mut self) {
        let (index, clock) = (self.holds.len(), Clock::random(&mut self.rng));
        let resource = json!({
            "metadata": {"annotations": {HEARTBEAT: clock.read(self.time).wall}},
            "spec": {"holder": "someone", "lockRef": LOCK, "maxHoldDuration": "50s"},
        });
        let uid = self.create(Kind::Lock, &format!("hold-{index}"), resource);
        self.holds.push(Hold { uid, clock, running: true, grant: None });
        let end = self.time + self.outage() + self.outage();
        self.pulse(index, end);
    }

    pub fn working_holds(&self) -> impl Iterator<Item = Stint> {
        self.holds.iter().enumerate().filter_map(|(index, hold)| {
            let (token, expiry) = hold.grant.filter(|_| hold.running)?;
            (hold.clock.read(self.time).wall < expiry).then_some((Party::Hold(index), token))
        })
    }

    fn pulse(&mut self, index: usize, end: Duration) {
        let (name, running) = (format!("hold-{index}"), self.time < end && self.is_stormy());
        self.holds[index].running = running;
        let beat = if running { self.holds[index].clock.read(self.time).wall.to_string() } else { FINISHED.into() };
        // One that was killed says nothing.
        if self.api_is_up() && (running || self.rng.bool()) {
            self.patch(Kind::Lock, &name, &json!({"metadata": {"annotations": {HEARTBEAT: beat}}}));
            if !running {
                self.delete(Kind::Lock, &name);
            }
        }
        if running {
            self.after(Duration::from_secs(8), move |sim| sim.pulse(index, end));
        }
    }

    pub fn tell_holds(&mut self, lock: &DistributedLock) {
        let Some(holding) = lock.status.as_ref().map(|status| &status.holder) else { return };
        let index = self.holds.iter().position(|hold| holding.holder_uid.as_ref() == Some(&hold.uid));
        let (Some(index), Some(token), Some(expiry)) = (index, holding.token(), &holding.expires_at) else { return };
        let (delay, expiry) = (self.latency(), expiry.0);
        self.after(delay, move |sim| {
            let grant = &mut sim.holds[index].grant;
            if grant.is_none_or(|(first, until)| first == token && until < expiry) {
                *grant = Some((token, expiry));
            }
        });
    }
}
