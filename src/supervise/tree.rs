//! The process tree, as `/proc` shows it.

use std::collections::HashMap;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpid, kill_process};

use crate::grant::Moment;

pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub name: String,
    pub started: Moment,
}

impl Process {
    fn read(pid: i32) -> Option<Self> {
        Self::parse(pid, &String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/stat")).ok()?))
    }

    fn parse(pid: i32, stat: &str) -> Option<Self> {
        // `/proc` counts in hundredths of a second, whatever the kernel's own tick.
        const TICK: Duration = Duration::from_millis(10);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let mut fields = rest.split(' ');
        let parent = fields.nth(1)?.parse().ok()?;
        let ticks: u64 = fields.nth(17)?.parse().ok()?;
        Some(Self { pid, parent, name: name.into(), started: Moment::BOOT + TICK.mul_f64(ticks.min(1 << 52) as f64) })
    }

    pub fn shares_my_cgroup(&self) -> bool {
        std::fs::read(format!("/proc/{}/cgroup", self.pid)).ok() == std::fs::read("/proc/self/cgroup").ok()
    }
}

/// With another namespace's `/proc`, the command's processes would be missed and strangers signalled.
pub fn check_visible() -> std::io::Result<()> {
    let mine = std::fs::read_link("/proc/self").is_ok_and(|pid| pid.as_os_str() == &*std::process::id().to_string());
    mine.then_some(()).ok_or_else(|| std::io::Error::other("mount /proc for this PID namespace"))
}

pub fn processes() -> Vec<Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?)).collect()
}

pub fn descends_from(ancestor: i32) -> bool {
    let me = Process::read(getpid().as_raw_pid());
    std::iter::successors(me, |process| Process::read(process.parent)).any(|process| process.parent == ancestor)
}

/// Parents first, so that none is left to replace a child. One that forks meanwhile is caught by the next call.
pub fn signal_descendants(signal: Signal) {
    let mut children = HashMap::<i32, Vec<i32>>::new();
    for process in processes() {
        children.entry(process.parent).or_default().push(process.pid);
    }
    let mut pending = children.remove(&getpid().as_raw_pid()).unwrap_or_default();
    while let Some(pid) = pending.pop() {
        if let Some(pid) = Pid::from_raw(pid) {
            _ = kill_process(pid, signal);
        }
        pending.extend(children.remove(&pid).unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn fuzzed_stat_lines_give_only_their_own_words(
            stat in crate::mangled(&["9 (a b) S 4 9 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 250 0"]),
        ) {
            assert!(Process::parse(9, &stat).is_none_or(|process| stat.contains(&format!("({}) ", process.name))));
        }

        #[test]
        fn no_process_name_hides_its_parent(name in "[a() 1\n]{0,15}") {
            let process = Process::parse(9, &format!("9 ({name}) S 4 9 9 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 250 0")).unwrap();
            assert_eq!((process.name, process.parent, process.started), (name, 4, Moment::BOOT + Duration::from_millis(2500)));
        }
    }
}
