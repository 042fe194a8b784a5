//! Seeded histories on virtual time, which drive the operator's decisions and the watchdog through faults.
//!
//! `SEED=7 cargo test --test simulation a_seed -- --nocapture` prints one history.

mod api;
mod checker;
mod clients;
mod clock;
mod conformance;
mod faults;
mod hold;
mod ledger;
mod model;
mod nodes;
#[path = "../support/redis.rs"]
mod redis;
mod replica;
mod sim;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use sim::Sim;

fn seed() -> Option<u64> {
    std::env::var("SEED").ok().map(|text| text.parse().expect("SEED is a number"))
}

fn assert_promises_hold(seeds: Range<u64>) {
    let (next, stints, faults) = (AtomicU64::new(seeds.start), AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        while let seed = next.fetch_add(1, Relaxed)
            && seed < seeds.end
        {
            let sim = Sim::run(seed, false);
            if let Some(breach) = sim.checker.breach {
                next.store(seeds.end, Relaxed);
                panic!("{}\nSEED={seed}: {breach}", Sim::run(seed, true).transcript());
            }
            stints.fetch_add(sim.checker.stints, Relaxed);
            faults.fetch_add(sim.faults, Relaxed);
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    println!("{} histories, {faults:?} faults, {stints:?} stints of work", seeds.count());
}

#[test]
fn the_promises_hold_in_a_slice_of_histories() {
    assert_promises_hold(0..1000);
}

#[test]
fn two_reconcilers_do_not_keep_up_a_permit_that_its_pod_cannot_be_told_of() {
    assert_promises_hold(70_193..70_194);
}

#[test]
fn a_seed_replays_as_the_same_transcript() {
    let seed = seed().unwrap_or(1);
    let sim = Sim::run(seed, true);
    println!("{}", sim.transcript());
    assert_eq!(sim.transcript(), Sim::run(seed, true).transcript());
    assert_eq!(sim.checker.breach, None);
}

mod long {
    #[test]
    fn the_promises_hold_in_a_hundred_thousand_histories() {
        let first = super::seed().unwrap_or(0);
        super::assert_promises_hold(first..first + 100_000);
    }
}
