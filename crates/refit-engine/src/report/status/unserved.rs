//! The status of a rollout that the operator cannot serve.
//!
//! Only `Ready` changes. The rest may be upstream's, or the one copy of what a lost ledger had.

use jiff::Timestamp;
use refit_api::{Flavor, Kind, StatusCondition};
use serde_json::json;

use crate::clock::whole_seconds;
use crate::cluster::Custom;
use crate::fleet::Fleet;
use crate::rollout::served;
use crate::{Resource, Verb, Write};

/// For each rollout while the ledger is of no use, and for each Skyhook that a NodeWright stands in for.
pub(crate) fn writes(fleet: &Fleet, ledger_trouble: Option<&str>, now: Timestamp) -> Vec<Write> {
    let served = served(&fleet.view);
    let mut writes = Vec::new();
    for ((kind, name), custom) in &fleet.view.customs {
        let Kind::Rollout(flavor) = *kind else { continue };
        let (reason, message) = match ledger_trouble {
            _ if served[name.as_str()].0 != flavor => {
                ("ServedByNodeWright", format!("the NodeWright {name} is served in its place; delete this Skyhook"))
            }
            Some(trouble) => ("LedgerUnusable", trouble.to_owned()),
            None => continue,
        };
        writes.extend(not_ready(flavor, custom, reason, message, now));
    }
    writes
}

fn not_ready(flavor: Flavor, custom: &Custom, reason: &str, message: String, now: Timestamp) -> Option<Write> {
    let Custom { meta, status, .. } = custom;
    if status.condition("Ready").is_some_and(|ready| ready.reason == reason && ready.message == message) {
        return None;
    }
    let mut status = status.clone();
    let generation = meta.generation.unwrap_or(1);
    if status.status.is_none() {
        status.observed_generation = generation;
    }
    status.conditions.retain(|condition| condition.kind != "Ready");
    status.conditions.push(StatusCondition {
        kind: "Ready".into(),
        status: "False".into(),
        reason: reason.into(),
        message,
        observed_generation: generation,
        last_transition_time: whole_seconds(now),
    });
    let body = json!({"uid": meta.uid, "status": status});
    Some(Write::new(Verb::ReplaceStatus, Resource::Custom(Kind::Rollout(flavor)), &meta.name, body))
}
