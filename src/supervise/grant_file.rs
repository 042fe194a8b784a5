//! The grant annotation, as the downward API mounts it.

use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use futures::Stream;
use jiff::Timestamp;

use crate::grant::{Error, GrantNote, Moment, Result, Token};

const POLL: Duration = Duration::from_millis(25);
const LONGEST_FILE: u64 = 1024;

pub struct GrantFile {
    pub path: PathBuf,
    /// A grant that names another pod, as on a copy of the holder, is none.
    pub pod: Option<String>,
}

impl GrantFile {
    /// The token and end of the grant that is in force, if any.
    pub fn read(&self) -> Result<Option<(Token, Moment)>> {
        let failed =
            |error: &dyn std::fmt::Display| Error::Invalid(format!("cannot read {}: {error}", self.path.display()));
        let mut text = String::new();
        std::fs::File::open(&self.path)
            .and_then(|file| file.take(LONGEST_FILE).read_to_string(&mut text))
            .map_err(|error| failed(&error))?;
        if text.trim().is_empty() {
            return Ok(None);
        }
        let note: GrantNote = text.parse().map_err(|error| failed(&error))?;
        let now = Moment::now();
        let left = Timestamp::from_second(note.expiry).unwrap_or_default().duration_since(Timestamp::now());
        let mine = self.pod.as_ref().is_none_or(|pod| *pod == note.pod);
        Ok((mine && left.is_positive()).then(|| (note.token, now + left.unsigned_abs())))
    }

    /// Waits for a grant that is good for more than `at_least`.
    pub async fn granted(&self, at_least: Duration) -> Result<Token> {
        loop {
            // A read that falls into the kubelet's swap of the folder fails once.
            match self.read().or_else(|_| self.read())? {
                Some((token, end)) if end.remaining() > at_least => return Ok(token),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// The end of the grant with this token, now and on each change. A grant that is gone has ended.
    pub fn ends(&self, token: Token) -> impl Stream<Item = Moment> {
        futures::stream::unfold(None::<Moment>, move |last| async move {
            loop {
                let end = match (self.read(), last) {
                    (Ok(Some((found, end))), _) if found == token => end,
                    // The kubelet swaps the file's folder, and a read can fall in between.
                    (Err(_), Some(last)) => last,
                    _ => Moment::BOOT,
                };
                // Expiries are whole seconds: less than half of one is the jitter between two clocks.
                if last.is_none_or(|last| end.since(last).max(last.since(end)) > Duration::from_millis(500)) {
                    return Some((end, Some(end)));
                }
                tokio::time::sleep(POLL * 4).await;
            }
        })
    }
}
