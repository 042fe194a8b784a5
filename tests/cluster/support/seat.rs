//! Lets tests run side by side unless they would disturb each other.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::faults::Undo;
use super::operator::Release;

/// Tests start together; this lets all that share get in first, so that they run as one batch.
const HEAD_START: Duration = Duration::from_millis(300);

/// More would start pods faster than two cores can, and starve the holders of short leases.
const SEATS: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    /// Beside others, served by the stage's operator.
    Shared,
    /// Beside others that bring their own operator. The stage's, which serves every namespace, is stopped.
    Unserved,
    Alone,
}

static ROOM: Mutex<Vec<Company>> = Mutex::new(Vec::new());
static LEFT: Condvar = Condvar::new();

pub struct Seat(pub Company);

impl Seat {
    pub fn take(company: Company) -> Self {
        if company != Company::Shared {
            std::thread::sleep(HEAD_START);
        }
        let mut room = ROOM.lock();
        LEFT.wait_while(&mut room, |room| {
            room.len() >= SEATS || room.iter().any(|other| *other != company || company == Company::Alone)
        });
        if company == Company::Unserved && room.is_empty() {
            Release::stage().scale(0);
        }
        room.push(company);
        Self(company)
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut room = ROOM.lock();
        room.pop();
        LEFT.notify_all();
        if self.0 == Company::Unserved && room.is_empty() {
            drop(Undo::with(|| Release::stage().scale(2)));
        }
    }
}
