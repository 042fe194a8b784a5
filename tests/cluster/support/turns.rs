//! Judges the promises from the workers' own logs, and from nothing that Holdfast reports.

use std::fmt;
use std::sync::LazyLock;

use super::api::cluster;
use super::faults::tool;
use super::worker::nodes;

/// The turns of one pod under one token. Times are Unix seconds.
#[derive(Clone, Debug, PartialEq)]
pub struct Stint {
    pub pod: String,
    pub uid: String,
    pub token: u64,
    pub start: f64,
    pub end: f64,
    /// The longest time between two of its turns.
    pub longest_pause: f64,
}

/// One line each: `LOCK POD UID TOKEN TIME`.
#[derive(Clone, Debug)]
pub struct Turns(String);

/// Each worker node's log of a namespace.
fn node_logs(namespace: &str) -> [String; 2] {
    static NODES: LazyLock<[String; 2]> = LazyLock::new(nodes);
    // The local cluster's disks can be read while a node is off.
    static DISKS: LazyLock<Option<String>> = LazyLock::new(|| Some(tool("directory")?.ok().trim().into()));
    NODES.each_ref().map(|node| match &*DISKS {
        Some(disks) => std::fs::read_to_string(format!("{disks}/{node}/log/turns/{namespace}")).unwrap_or_default(),
        None => {
            cluster().read(&format!("/api/v1/nodes/{node}/proxy/logs/turns/{namespace}")).unwrap().unwrap_or_default()
        }
    })
}

impl Turns {
    /// "" reads every lock.
    pub(super) fn read(namespace: &str, lock: &str) -> Self {
        let logs = node_logs(namespace);
        let lines = logs.iter().flat_map(|log| log.split_inclusive('\n')).filter(|line| line.ends_with('\n'));
        Self(lines.filter(|line| lock.is_empty() || line.split(' ').next() == Some(lock)).collect())
    }

    pub fn parse(log: &str) -> Self {
        Self(log.into())
    }

    /// For holders of one lock in two namespaces, or under two names.
    pub fn and(self, other: Self) -> Self {
        Self(self.0 + &other.0)
    }

    /// In the order in which they began.
    pub fn stints(&self) -> Vec<Stint> {
        let mut turns: Vec<(f64, &str, &str, u64)> = (self.0.lines())
            .map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
                [_, pod, uid, token, time] => (time.parse().expect(line), pod, uid, token.parse().expect(line)),
                _ => panic!("not a turn: {line:?}"),
            })
            .collect();
        turns.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut stints = Vec::<Stint>::new();
        for (time, pod, uid, token) in turns {
            match stints.iter_mut().rfind(|it| it.uid == uid && it.token == token) {
                Some(stint) => (stint.longest_pause, stint.end) = (stint.longest_pause.max(time - stint.end), time),
                None => {
                    let (pod, uid) = (pod.into(), uid.into());
                    stints.push(Stint { pod, uid, token, start: time, end: time, longest_pause: 0.0 });
                }
            }
        }
        stints
    }

    /// The most stints that were under way at one instant.
    pub fn most_at_once(&self) -> usize {
        let stints = self.stints();
        let under_way = |time| stints.iter().filter(|it| (it.start..=it.end).contains(&time)).count();
        stints.iter().map(|it| under_way(it.start)).max().unwrap_or(0)
    }

    /// Which promise a lock of one permit has broken, if any.
    pub fn fault(&self) -> Option<&'static str> {
        if self.most_at_once() > 1 {
            return Some("two holders overlap");
        }
        self.stints().windows(2).any(|pair| pair[1].token <= pair[0].token).then_some("a token did not rise")
    }

    /// Asserts that somebody worked, that no stints overlap and that tokens rise. Gives the stints.
    #[track_caller]
    pub fn assert_exclusive(&self) -> Vec<Stint> {
        assert!(!self.0.is_empty(), "nobody worked");
        assert_eq!(self.fault(), None, "\n{self}");
        self.stints()
    }

    /// The seconds from each stint's last turn to the next one's first.
    pub fn gaps(&self) -> Vec<f64> {
        self.stints().windows(2).map(|pair| pair[1].start - pair[0].end).collect()
    }
}

impl fmt::Display for Turns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stints().iter().try_for_each(|Stint { pod, token, start, end, longest_pause, .. }| {
            writeln!(f, "{start:.2} to {end:.2}: {pod}, token {token}, longest pause {longest_pause:.2} s")
        })
    }
}

#[test]
fn the_checker_finds_overlaps_tokens_going_back_and_gaps() {
    let fault = |log| Turns::parse(log).fault();
    assert_eq!(fault("l a 1 7 1.0\nl b 2 8 2.0\nl a 1 7 3.0\n"), Some("two holders overlap"));
    assert_eq!(fault("l a 1 7 1.0\nl b 2 6 2.0\n"), Some("a token did not rise"));
    assert_eq!(fault("l a 1 7 1.0\nl a 2 7 2.0\n"), Some("a token did not rise"), "a namesake inherited a grant");
    let sound = Turns::parse("l b 2 8 5.5\nl a 1 7 1.0\nl a 1 7 3.0\n");
    assert_eq!(sound.assert_exclusive()[0].longest_pause, 2.0);
    assert_eq!(sound.gaps(), [2.5]);
}
