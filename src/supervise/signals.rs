//! The signals that a wrapper passes on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::siginfo::Cause;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];

#[derive(Clone, Copy)]
pub struct Caught {
    pub number: i32,
    /// The terminal sent it to the whole group, so the command has it already.
    pub from_terminal: bool,
}

impl Caught {
    pub fn asks_to_quit(self) -> bool {
        [SIGHUP, SIGINT, SIGQUIT, SIGTERM].contains(&self.number)
    }
}

pub fn catch() -> io::Result<UnboundedReceiver<Caught>> {
    let mut signals = SignalsInfo::<WithOrigin>::new(
        PASSED_ON.into_iter().filter(|&number| number != SIGHUP || !is_ignored(number)),
    )?;
    let (sender, receiver) = unbounded_channel();
    std::thread::spawn(move || {
        for origin in &mut signals {
            // A hang-up goes to the session's leader alone.
            let from_terminal = origin.cause == Cause::Kernel && origin.signal != SIGHUP;
            _ = sender.send(Caught { number: origin.signal, from_terminal });
        }
    });
    Ok(receiver)
}

/// For the keeper, which a service manager signals along with every other process. A handler, unlike ignoring, is not
/// inherited by the command.
pub fn outlast() -> io::Result<()> {
    PASSED_ON.into_iter().filter(|&number| !is_ignored(number)).try_for_each(|number| note(number).map(drop))
}

/// A flag that is set when the signal comes.
pub fn note(number: i32) -> io::Result<Arc<AtomicBool>> {
    let flag = Arc::default();
    signal_hook::flag::register(number, Arc::clone(&flag))?;
    Ok(flag)
}

/// Returns only as PID 1, which the kernel shields.
pub fn die_of(number: i32) {
    // SAFETY: neither call touches this program's memory.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
    }
}

/// As under `nohup`.
fn is_ignored(number: i32) -> bool {
    // SAFETY: with a null action this only fills in `current`, for which all zeroes are valid.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(number, std::ptr::null(), &raw mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
