//! `status.waits`: nodes that wait for the same thing, together.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Reason, Status, Wait};

use super::NAMED;
use crate::report::Survey;

const MOST_WAITS: usize = 50;
/// No one reason may crowd out the others.
const MOST_OF_ONE_REASON: usize = MOST_WAITS / 2;

pub(super) fn grouped(survey: &Survey, old: &Status, now: Timestamp) -> Vec<Wait> {
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    survey
        .waits()
        .for_each(|waiting| groups.entry((waiting.wait, waiting.compartment)).or_default().push(waiting.node));
    let (mut waits, mut shown) = (Vec::new(), BTreeMap::<Reason, usize>::new());
    for ((wait, compartment), nodes) in groups {
        let of_this_reason = shown.entry(wait.reason).or_default();
        *of_this_reason += 1;
        if *of_this_reason > MOST_OF_ONE_REASON || waits.len() == MOST_WAITS {
            continue;
        }
        let compartment = compartment.map(|i| survey.pool.rollout.compartments[i].name.clone()).unwrap_or_default();
        let continues = |old: &&Wait| {
            let has_same_nodes = !compartment.is_empty() || old.nodes.iter().any(|node| nodes.contains(&node.as_str()));
            old.reason == wait.reason && old.compartment == compartment && has_same_nodes
        };
        waits.push(Wait {
            since: old.waits.iter().find(continues).map_or(now, |old| old.since),
            message: wait.message.clone(),
            nodes: nodes.iter().take(NAMED).map(ToString::to_string).collect(),
            reason: wait.reason,
            count: nodes.len(),
            compartment,
        });
    }
    waits
}
