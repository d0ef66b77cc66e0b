//! `host` packages that are installed by one pod.
//!
//! The last of them leads: it has the attempt, and asks for the drain if any of them needs one. The others ride along.

use super::{Need, removed_parent};
use crate::rollout::{Package, Rollout};
use crate::stored::Record;

pub(super) fn share_a_pod(rollout: &Rollout, record: &Record, needs: &mut [Need]) {
    let index_of = |name: &String| needs.iter().position(|need| need.package.name == *name);
    let under_way = record.attempts().find(|(_, attempt)| !attempt.riders.is_empty());
    let (riders, leader) = match under_way {
        Some((leader, attempt)) => (attempt.riders.iter().filter_map(index_of).collect(), index_of(leader)),
        None => {
            let mut members = members(rollout, record, needs);
            let leader = members.pop();
            (members, leader)
        }
    };
    riders.iter().for_each(|rider| needs[*rider].is_due = false);
    if let Some(leader) = leader.filter(|_| !riders.is_empty()) {
        needs[leader].riders = riders.iter().map(|rider| needs[*rider].package).collect();
        needs[leader].is_due = true;
    }
}

/// Parents come before their dependants. What must follow an interrupt cannot join, so those with one come last.
fn members(rollout: &Rollout, record: &Record, needs: &[Need]) -> Vec<usize> {
    let has_own_limits = |package: &Package| package.spec.stage_timeout.or(package.spec.graceful_shutdown).is_some();
    let can_share = |need: &Need| need.package.is_host() && need.installs() && !has_own_limits(need.package);
    let is_fresh = record.attempts().next().is_none() && !record.goes_singly;
    if rollout.spec.serial || !is_fresh || !needs.iter().all(can_share) {
        return Vec::new();
    }
    let mut members = Vec::new();
    let mut wave: Vec<_> = (0..needs.len()).filter(|index| needs[*index].is_due).collect();
    while !wave.is_empty() {
        wave.sort_by_key(|index| needs[*index].interrupt.is_some());
        members.append(&mut wave);
        if members.iter().any(|member| needs[*member].interrupt.is_some()) {
            break;
        }
        let rest: Vec<_> = (0..needs.len()).filter(|index| !members.contains(index)).collect();
        let has_its_parents = |need: &Need| {
            let is_parent = |other: &usize| need.package.spec.depends_on.contains_key(&needs[*other].package.name);
            !rest.iter().any(is_parent) && removed_parent(rollout, need).is_none()
        };
        wave = rest.iter().copied().filter(|index| has_its_parents(&needs[*index])).collect();
    }
    members
}
