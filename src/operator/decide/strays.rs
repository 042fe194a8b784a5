//! Unexpired grants on pods for which Redis has no lease: from a backup, or a key deleted by hand. Their pods may
//! be working, so nothing new is granted until they have run out.

use super::alarm::Alarm;
use super::leases::Leases;
use super::scene::{Claimant, Scene, time_until};
use crate::grant::{Moment, Token};

#[derive(Debug)]
pub struct Stray {
    pub claimant: Claimant,
    token: Token,
    pub until: Moment,
}

#[derive(Debug, Default)]
pub struct Strays {
    found: Vec<Stray>,
    /// Grants that are known to be over, for as long as a pod still shows them.
    pub over: Vec<Token>,
}

/// Whether a lease in Redis stands behind this grant.
pub fn is_backed(claimant: &Claimant, token: Token, leases: &Leases, scene: Scene<'_>) -> bool {
    let mut records = leases.seats.iter().filter_map(|seat| seat.occupant.as_ref()?.record.as_ref());
    leases.tenures().any(|tenure| tenure.claimant == *claimant && tenure.token >= token)
        || records.any(|record| record.token == token && scene.tenant(record).as_ref() == Some(claimant))
}

impl Strays {
    /// Says whether there is a new one. It may be another reconciler's grant, which a look at Redis will show.
    pub fn search(&mut self, leases: &Leases, scene: Scene<'_>, alarm: &mut Alarm) -> bool {
        let notes: Vec<_> =
            scene.namespace.members(scene.name).filter_map(|pod| Some((pod, pod.note(scene.name)?))).collect();
        self.over.retain(|token| notes.iter().any(|(_, note)| note.token == *token));
        let known = self.found.len();
        for (pod, note) in notes.into_iter().filter(|(_, note)| !self.over.contains(&note.token)) {
            let (claimant, left) = (Claimant::pod(pod), time_until(note.expiry, scene.world, pod, scene.now));
            let is_new = !self.found.iter().any(|it| it.claimant == claimant && it.token == note.token);
            if is_new && !left.is_zero() && !pod.is_dead() && !is_backed(&claimant, note.token, leases, scene) {
                let until = scene.now.moment + left.min(scene.plan.terms.recovery_wait.span);
                self.found.push(Stray { claimant, token: note.token, until });
            }
        }
        let any_new = self.found.len() > known;
        self.found.retain(|stray| {
            if alarm.is_due(stray.until) {
                // Or a note that cannot be removed would hold off every grant until its expiry, however far off.
                self.over.push(stray.token);
                return false;
            }
            !scene.is_finished(&stray.claimant) && !is_backed(&stray.claimant, stray.token, leases, scene)
        });
        any_new
    }

    pub fn last(&self) -> Option<&Stray> {
        self.found.iter().max_by_key(|stray| stray.until)
    }
}
