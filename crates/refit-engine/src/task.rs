//! What the engine asks for, and what it is told of the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use refit_api::keys;
use refit_placement::{Condition, Labels, Node, Pod, Taint};
use serde_json::{Value, json};

use crate::{Object, PodOrder, Resource, Rollout};

/// Tasks of one lane are decided together, and the lane rests until all have a [`Reply`].
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Lane {
    Node(String),
    Object(Resource, String),
    Probe(String),
}

/// Any task may be lost or repeated: each is conditional, or harmless the second time.
#[derive(Debug, Clone)]
pub struct Task {
    pub lane: Lane,
    pub action: Action,
}

#[derive(Debug, Clone)]
pub enum Action {
    PatchNode(NodePatch),
    CreatePod(PodOrder),
    DeletePod {
        key: String,
        uid: String,
        grace: Option<i64>,
    },
    Evict {
        key: String,
        uid: String,
        grace: Option<i64>,
    },
    /// Read the node and its pods from the server, in case the watches lag.
    Recheck(String),
    Write(Write),
    /// Ask the rollout's `prometheus` and `objects` gates.
    Probe(Arc<Rollout>),
}

impl Action {
    /// For a pod that has no work to end, or no kubelet to end it.
    pub(crate) fn delete_at_once(key: &str, uid: &str) -> Self {
        Self::DeletePod { key: key.into(), uid: uid.into(), grace: Some(0) }
    }

    /// Names a request whose effect only a watch will show, so that it is not sent again at once.
    pub(crate) fn fingerprint(&self) -> Option<String> {
        match self {
            Self::CreatePod(order) => Some(creation_of(&order.attempt)),
            Self::DeletePod { uid, .. } | Self::Evict { uid, .. } => Some(removal_of(uid)),
            Self::Write(write) if self.removes_a_pod() => {
                Some(removal_of(write.body["preconditions"]["uid"].as_str()?))
            }
            Self::Write(Write { verb: verb @ (Verb::Create | Verb::Delete), key, .. }) => {
                Some(format!("{verb:?} {key}"))
            }
            Self::Write(Write { resource: Resource::Pod, key, body, .. }) => Some(format!("patch {key} {body}")),
            _ => None,
        }
    }

    pub(crate) fn removes_a_pod(&self) -> bool {
        matches!(
            self,
            Self::DeletePod { .. }
                | Self::Evict { .. }
                | Self::Write(Write { verb: Verb::Delete, resource: Resource::Pod, .. })
        )
    }
}

/// The fingerprint of the request that creates the pod of this attempt.
pub(crate) fn creation_of(attempt: &str) -> String {
    format!("create {attempt}")
}

/// The fingerprint of the request that deletes or evicts the pod with this UID.
pub(crate) fn removal_of(uid: &str) -> String {
    format!("remove {uid}")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    Replace,
    MergePatch,
    ReplaceStatus,
    Delete,
}

#[derive(Debug, Clone)]
pub struct Write {
    pub verb: Verb,
    pub resource: Resource,
    pub key: String,
    pub body: Value,
    /// To be published once the write has succeeded.
    pub notices: Vec<Notice>,
}

impl Write {
    pub(crate) fn new(verb: Verb, resource: Resource, key: &str, body: Value) -> Self {
        Self { verb, resource, key: key.into(), body, notices: Vec::new() }
    }

    /// Unlike [`Action::DeletePod`], it can carry notices.
    pub(crate) fn pod_deletion(pod: &Pod, grace: Option<i64>) -> Self {
        let options = json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace});
        Self::new(Verb::Delete, Resource::Pod, &pod.key, options)
    }
}

/// An event on a rollout. With a milestone, it is also sent to the rollout's notification targets.
#[derive(Debug, Clone)]
pub struct Notice {
    pub rollout: Arc<Rollout>,
    pub reason: &'static str,
    pub message: String,
    pub warning: bool,
    pub milestone: Option<Milestone>,
}

impl Notice {
    pub(crate) fn new(
        rollout: &Arc<Rollout>,
        reason: &'static str,
        message: String,
        milestone: Option<Milestone>,
    ) -> Self {
        Self { rollout: rollout.clone(), reason, message, warning: milestone == Some(Milestone::Failure), milestone }
    }

    pub(crate) fn warning(rollout: &Arc<Rollout>, reason: &'static str, message: String) -> Self {
        Self { warning: true, ..Self::new(rollout, reason, message, None) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Milestone {
    Start,
    Hold,
    Failure,
    Completion,
    Rollback,
    Drift,
}

/// What became of a task.
#[derive(Debug)]
pub enum Reply {
    /// With the object as it was stored, where the server sent it.
    Done(Option<Object>),
    /// The node, and the key and UID of each unfinished pod on it.
    Rechecked(Object, Vec<(String, String)>),
    /// What holds a Prometheus gate, if anything. No object gate holds.
    Probed(Option<String>),
    /// What holds an object gate.
    ObjectHolds(String),
    /// The object has changed, exists already or is gone; a watch will tell.
    Stale,
    /// The server understood, and said no.
    Refused(String),
    /// No answer, or one that says to try again. The request may have taken effect.
    Failed,
}

/// Changes to a node, valid only for the version that they were decided on. `None` removes.
#[derive(Debug, Clone, Default)]
pub struct NodePatch {
    pub name: String,
    pub version: u64,
    pub labels: BTreeMap<String, Option<String>>,
    pub annotations: BTreeMap<String, Option<String>>,
    pub unschedulable: Option<bool>,
    pub taints: Option<Vec<Taint>>,
    pub conditions: BTreeMap<String, Option<Condition>>,
    pub notices: Vec<Notice>,
    /// What the patch records the end of, and how many seconds that took.
    pub spans: Vec<(Span, f64)>,
}

impl NodePatch {
    /// Changes nothing that matters, but makes a new version. The node's next patch removes its trace.
    pub(crate) fn touching(node: &Node, now: Timestamp) -> Self {
        let annotations = [(keys::WATCH_CHECK.to_owned(), Some(now.to_string()))].into();
        Self { name: node.name.clone(), version: node.version, annotations, ..Self::default() }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Span {
    Drain,
    Stage(refit_api::Stage),
    Reboot,
}

impl NodePatch {
    pub(crate) fn touches_spec(&self) -> bool {
        self.unschedulable.is_some() || self.taints.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.touches_spec() && self.labels.is_empty() && self.annotations.is_empty() && self.conditions.is_empty()
    }

    /// The status subresource takes metadata too, but no spec; so a patch never has both spec and conditions.
    pub fn is_for_status(&self) -> bool {
        !self.conditions.is_empty()
    }

    /// As a strategic merge patch.
    pub fn body(&self) -> Value {
        let mut body = json!({"metadata": {
            "resourceVersion": self.version.to_string(), "labels": self.labels, "annotations": self.annotations,
        }});
        if let Some(unschedulable) = self.unschedulable {
            body["spec"]["unschedulable"] = unschedulable.into();
        }
        if let Some(taints) = &self.taints {
            body["spec"]["taints"] = json!(taints);
        }
        if self.is_for_status() {
            let conditions = self.conditions.iter().map(|(kind, condition)| match condition {
                Some(Condition { status, reason, last_transition_time: time, .. }) => json!({
                    "type": kind, "status": status, "reason": reason, "lastTransitionTime": time,
                    "lastHeartbeatTime": time,
                }),
                None => json!({"type": kind, "$patch": "delete"}),
            });
            body["status"]["conditions"] = conditions.collect();
        }
        body
    }

    /// Does what the API server would do with [`Self::body`].
    pub fn apply(&self, node: &mut Node) {
        let merge = |map: &mut Labels, changes: &BTreeMap<String, Option<String>>| {
            for (key, value) in changes {
                match value {
                    Some(value) => map.insert(key.clone(), value.clone()),
                    None => map.remove(key),
                };
            }
        };
        merge(&mut node.labels, &self.labels);
        merge(&mut node.annotations, &self.annotations);
        node.unschedulable = self.unschedulable.unwrap_or(node.unschedulable);
        if let Some(taints) = &self.taints {
            node.taints.clone_from(taints);
        }
        node.conditions.retain(|condition| !self.conditions.contains_key(&condition.r#type));
        node.conditions.extend(self.conditions.values().flatten().cloned());
    }
}
