//! What a plan says. Its JSON is a public contract: keys may be added, never changed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Interrupt, Reason};
use refit_placement::Resources;
use serde::Serialize;

use crate::Rollout;
use crate::wait::{Wait, some_of};

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plan {
    pub batches: Vec<Batch>,
    pub skipped: Vec<Finding>,
    pub moves: Vec<Move>,
    pub blockers: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// What would clear the blockers.
    pub advice: Vec<String>,
    pub changes: Vec<Change>,
    pub jobs: Vec<Job>,
    pub namespaces: Vec<Namespace>,
    /// All times are left out unless it is known how long a node takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_per_node: Option<i64>,
    /// From the first batch's start to the last one's end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finishes: Option<Timestamp>,
    /// How many maintenance windows it takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub windows: Option<usize>,
    /// The most nodes at a time with which there is no blocker, if that has been looked for and found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest_limit: Option<usize>,
}

/// One package of one rollout.
#[derive(Debug, Serialize)]
pub struct Change {
    pub rollout: String,
    pub package: String,
    pub version: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// One that some node gets for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupt: Option<Interrupt>,
    /// How many nodes it is `new` to, leaves `unchanged`, takes `from 1.0.0`, and so on.
    pub nodes: BTreeMap<String, usize>,
}

/// A job that the rollout stops or waits for.
#[derive(Debug, Serialize)]
pub struct Job {
    /// `namespace/name`.
    pub job: String,
    pub nodes: usize,
    pub restarts: usize,
    pub fails: bool,
}

/// A pod counts each time that it is evicted.
#[derive(Debug, Default, Serialize)]
pub struct Namespace {
    pub namespace: String,
    pub evictions: usize,
    /// Of those, the ones that have nowhere to go, that wait for their own node, and of which it cannot be told.
    pub stranded: usize,
    pub waiting: usize,
    pub unpredictable: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct Batch {
    pub nodes: Vec<String>,
    pub rollout: String,
    /// How many of the nodes are in each zone; or in each group or failure domain, if the rollout has those.
    pub zones: BTreeMap<String, usize>,
    /// What the batch waits for, before it starts and in its drains.
    pub holds: Vec<Hold>,
    /// The least that stays unrequested on the other nodes: `cpu` in millicores, the rest in whole units.
    pub spare: BTreeMap<String, i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub starts: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ends: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct Hold {
    pub reason: String,
    pub message: String,
}

#[derive(Debug, Serialize)]
pub struct Move {
    pub pod: String,
    pub from: String,
    pub to: String,
    /// Counted from 1.
    pub batch: usize,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    pub reason: String,
    pub message: String,
}

impl Plan {
    /// That of the rollout's latest batch, counted from 1. Another rollout's may have started with it.
    pub(super) fn batch_number(&self, rollout: &Rollout) -> usize {
        self.batches.iter().rposition(|batch| batch.rollout == rollout.name).map_or(0, |index| index + 1)
    }

    /// Adds a hold to the rollout's latest batch, unless that has one of this reason.
    pub(super) fn note_hold(&mut self, rollout: &Rollout, reason: Reason, message: &str) {
        let Some(index) = self.batch_number(rollout).checked_sub(1) else { return };
        let batch = &mut self.batches[index];
        if batch.holds.iter().all(|hold| hold.reason != <&str>::from(reason)) {
            batch.holds.push(Hold { reason: reason.to_string(), message: message.into() });
        }
    }

    pub(super) fn is_blocked_by(&self, reason: Reason) -> bool {
        self.blockers.iter().any(|blocker| blocker.reason == <&str>::from(reason))
    }

    pub(super) fn strands_a_pod(&self) -> bool {
        self.is_blocked_by(Reason::NoPlacement)
    }
}

impl Finding {
    pub(super) fn new(reason: &str, message: String) -> Self {
        Self { node: None, pod: None, reason: reason.into(), message }
    }

    pub(super) fn of_wait(node: &str, wait: &Wait) -> Self {
        Self { node: Some(node.into()), ..Self::new(wait.reason.into(), wait.message.clone()) }
    }

    pub(super) fn of_pod(node: &str, pod: &str, reason: &str, message: String) -> Self {
        Self { node: Some(node.into()), pod: Some(pod.into()), ..Self::new(reason, message) }
    }
}

impl Batch {
    pub(super) fn note_spare(&mut self, spare: &Resources) {
        self.spare
            .iter_mut()
            .for_each(|(name, least)| *least = (*least).min(spare.get(name).clamp(0, i64::MAX.into()) as i64));
        for (name, amount) in spare.iter().chain([("cpu", 0), ("memory", 0)]) {
            self.spare.entry(name.into()).or_insert(amount.clamp(0, i64::MAX.into()) as i64);
        }
    }
}

/// The gates that stand after `earlier` batches. A plan cannot know how they will fall.
pub(super) fn gates(rollout: &Rollout, earlier: u32) -> Vec<Hold> {
    let Some(gates) = rollout.spec.gates.as_ref() else { return Vec::new() };
    let conditions = some_of(gates.node_conditions.iter().map(|gate| format!("{}={}", gate.kind, gate.status)), 5);
    let queries = some_of(gates.prometheus.iter().map(|gate| &gate.query), 2);
    let objects =
        gates.objects.iter().map(|gate| format!("{} {}", gate.kind, gate.name.as_deref().unwrap_or("(by label)")));
    let objects = some_of(objects, 3);
    let holds = [
        (Reason::Soak, gates.soak.map(|soak| format!("finished nodes must stay Ready for {soak}"))),
        (Reason::NodeConditionGate, (!conditions.is_empty()).then(|| format!("finished nodes must have {conditions}"))),
        (Reason::PrometheusGate, (!queries.is_empty()).then(|| format!("these must return nothing: {queries}"))),
        (Reason::ObjectGate, (!objects.is_empty()).then(|| format!("these must pass: {objects}"))),
        (
            Reason::ApprovalRequired,
            gates.approve_after_batches.contains(&earlier).then(|| format!("refit approve {}", rollout.name)),
        ),
    ];
    let can_go_first = |reason| matches!(reason, Reason::PrometheusGate | Reason::ObjectGate);
    holds
        .into_iter()
        .filter(|(reason, _)| earlier > 0 || gates.before_first_batch == Some(true) && can_go_first(*reason))
        .filter_map(|(reason, message)| Some(Hold { reason: reason.to_string(), message: message? }))
        .collect()
}
