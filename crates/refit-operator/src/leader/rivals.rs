//! The operators of other namespaces, and which of them are alive.
//!
//! A leader without an election does not renew its lease unasked, so silence alone proves nothing. But every leader
//! must answer a change of another lease with a write to its own before its fence opens again. So a lease that is
//! unchanged for [`lease::DURATION`] after a write of ours belongs to an operator that has stopped acting.
//! Only this process's clock is read.

use std::collections::BTreeMap;
use std::time::Instant;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;

use super::lease::{self, Expired, Role};

#[derive(Default)]
pub(super) struct Rivals(BTreeMap<String, Rival>);

struct Rival {
    role: Option<Role>,
    renewal: String,
    liveness: Liveness,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Liveness {
    /// Its lease has changed since our last write.
    Unanswered,
    /// Our write was stored by this time, and its lease has not changed since.
    Answered(Instant),
    Expired,
}

impl Rivals {
    /// Takes in the other namespaces' leases, from a list that was asked for at `asked`.
    /// `known` has those that an earlier operator of this namespace found expired, which spares a restart the wait.
    pub fn observe(&mut self, leases: &[Lease], known: &Expired, asked: Instant) {
        for lease in leases {
            let namespace = lease.namespace().unwrap_or_default();
            let renewal = lease::renewal(lease);
            if self.0.get(&namespace).is_some_and(|rival| rival.renewal == renewal) {
                continue;
            }
            let is_known = known.get(&namespace) == Some(&renewal);
            let liveness = if is_known { Liveness::Expired } else { Liveness::Unanswered };
            self.0.insert(namespace, Rival { role: lease::role(lease), renewal, liveness });
        }
        // A lease that was deleted expires like any other, as its holder may be about to write it again.
        for rival in self.0.values_mut() {
            if let Liveness::Answered(at) = rival.liveness
                && asked.saturating_duration_since(at) >= lease::DURATION
            {
                rival.liveness = Liveness::Expired;
            }
        }
    }

    pub fn are_owed_an_answer(&self) -> bool {
        self.0.values().any(|rival| rival.liveness == Liveness::Unanswered)
    }

    /// Call it once a write to our own lease is stored.
    pub fn mark_answered(&mut self, now: Instant) {
        for rival in self.0.values_mut().filter(|rival| rival.liveness == Liveness::Unanswered) {
            rival.liveness = Liveness::Answered(now);
        }
    }

    /// Gives each its full time again: while the API server was away, none could renew.
    pub fn restart_clocks(&mut self) {
        for rival in self.0.values_mut().filter(|rival| rival.liveness != Liveness::Expired) {
            rival.liveness = Liveness::Unanswered;
        }
    }

    /// The first namespace, in order of name, whose operator has that role and may be alive.
    pub fn first(&self, role: Role) -> Option<&str> {
        let mut live = self.0.iter().filter(|(_, rival)| rival.liveness != Liveness::Expired);
        live.find(|(_, rival)| rival.role == Some(role)).map(|(namespace, _)| namespace.as_str())
    }

    /// The expired leases that would otherwise hold up the next operator of this namespace.
    pub fn expired(&self) -> Expired {
        let expired = self.0.iter().filter(|(_, rival)| rival.liveness == Liveness::Expired);
        let claims = expired.filter(|(_, rival)| matches!(rival.role, Some(Role::Leader | Role::Candidate)));
        claims.map(|(namespace, rival)| (namespace.clone(), rival.renewal.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::lease::{DURATION, Replica};
    use super::*;

    fn lease_of(identity: &str, role: Role) -> [Lease; 1] {
        let replica =
            Replica { namespace: "other".into(), identity: identity.into(), elects: false, max_unavailable: None };
        let mut lease = replica.renewed(Lease::default(), role, &Expired::new());
        lease.metadata.namespace = Some(replica.namespace);
        [lease]
    }

    fn answered(leases: &[Lease], at: Instant) -> Rivals {
        let mut rivals = Rivals::default();
        rivals.observe(leases, &Expired::new(), at);
        rivals.mark_answered(at);
        rivals
    }

    #[test]
    fn a_leader_that_was_never_asked_does_not_expire() {
        let (leases, start) = (lease_of("a", Role::Leader), Instant::now());
        let mut rivals = Rivals::default();
        rivals.observe(&leases, &Expired::new(), start);
        rivals.observe(&leases, &Expired::new(), start + 10 * DURATION);
        assert_eq!(rivals.first(Role::Leader), Some("other"));
    }

    #[test]
    fn a_leader_that_does_not_answer_expires() {
        let (leases, start) = (lease_of("a", Role::Leader), Instant::now());
        let mut rivals = answered(&leases, start);
        rivals.observe(&leases, &Expired::new(), start + DURATION);
        assert_eq!(rivals.first(Role::Leader), None);
    }

    #[test]
    fn an_outage_of_the_api_server_is_not_held_against_a_leader() {
        let (leases, start) = (lease_of("a", Role::Leader), Instant::now());
        let mut rivals = answered(&leases, start);
        rivals.restart_clocks();
        rivals.observe(&leases, &Expired::new(), start + DURATION);
        assert_eq!(rivals.first(Role::Leader), Some("other"));
    }

    #[test]
    fn a_leader_whose_lease_is_deleted_has_time_to_write_it_again() {
        let start = Instant::now();
        let mut rivals = answered(&lease_of("a", Role::Leader), start);
        rivals.observe(&[], &Expired::new(), start + DURATION / 2);
        assert_eq!(rivals.first(Role::Leader), Some("other"));
    }

    #[test]
    fn a_lease_that_is_written_after_it_expired_is_alive_again() {
        let (leases, start) = (lease_of("a", Role::Leader), Instant::now());
        let mut rivals = answered(&leases, start);
        rivals.observe(&leases, &Expired::new(), start + DURATION);
        rivals.observe(&lease_of("b", Role::Leader), &rivals.expired(), start + DURATION);
        assert_eq!(rivals.first(Role::Leader), Some("other"));
    }

    #[test]
    fn an_earlier_release_that_takes_over_a_standbys_lease_is_a_leader() {
        let mut leases = lease_of("standby", Role::Standby);
        leases[0].spec.as_mut().unwrap().holder_identity = Some("earlier".into());
        assert_eq!(answered(&leases, Instant::now()).first(Role::Leader), Some("other"));
    }
}
