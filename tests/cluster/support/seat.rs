//! Lets most tests run side by side, and those that disturb the cluster run alone.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Tests start together; this lets all that share get in first, so that they run as one batch.
const HEAD_START: Duration = Duration::from_millis(300);

struct Room {
    seated: usize,
    reserved: bool,
}

static ROOM: Mutex<Room> = Mutex::new(Room { seated: 0, reserved: false });
static LEFT: Condvar = Condvar::new();

pub struct Seat {
    pub alone: bool,
}

impl Seat {
    pub fn take(alone: bool) -> Self {
        if alone {
            std::thread::sleep(HEAD_START);
        }
        let mut room = ROOM.lock();
        LEFT.wait_while(&mut room, |room| room.reserved || (alone && room.seated > 0));
        *room = Room { seated: room.seated + 1, reserved: alone };
        Self { alone }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut room = ROOM.lock();
        *room = Room { seated: room.seated - 1, reserved: false };
        LEFT.notify_all();
    }
}
