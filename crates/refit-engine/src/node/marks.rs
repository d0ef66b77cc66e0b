//! What a drain puts on a node besides the cordon. Each mark goes when the last rollout stops wanting it.

use std::collections::BTreeMap;

use refit_api::keys;
use refit_placement::{Effect, Taint};

use super::draft::Draft;
use super::work::Work;

const SHIELDS: [&str; 2] = ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];
const NO_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Tells Refit's lifecycle conditions from another tool's.
const REASON: &str = "RefitRollout";

#[derive(Default)]
pub(super) struct Wishes {
    draining: bool,
    drained: bool,
    no_load_balancers: bool,
    pub steer: bool,
}

impl Work<'_, '_> {
    pub fn keep_marks(&mut self) {
        if let Some(times) = self.record.drain {
            let wishes = &mut self.shared.wishes;
            wishes.drained |= times.emptied.is_some();
            wishes.draining |= times.emptied.is_none();
            wishes.no_load_balancers |= self.rollout.drain.load_balancer_wait.is_some();
        }
    }
}

impl Wishes {
    pub fn apply(&self, draft: &mut Draft) {
        let maintained = self.draining || self.drained;
        let noted = draft.annotation(keys::MARKS).and_then(|text| serde_json::from_str(text).ok());
        let mut replaced: BTreeMap<String, Option<String>> = noted.unwrap_or_default();
        for (key, wanted) in
            SHIELDS.map(|key| (key, maintained)).into_iter().chain([(NO_LOAD_BALANCERS, self.no_load_balancers)])
        {
            let is_label = key == NO_LOAD_BALANCERS;
            let present = if is_label { draft.label(key) } else { draft.annotation(key) }.map(String::from);
            let in_force = present.as_deref().is_some_and(|value| is_label || value == "true");
            let value = if wanted && !in_force {
                replaced.insert(key.into(), present);
                Some("true".into())
            } else if !wanted
                && let Some(before) = replaced.remove(key)
                && present.as_deref() == Some("true")
            {
                before
            } else {
                continue;
            };
            if is_label { draft.set_label(key, value.as_deref()) } else { draft.annotate(key, value.as_deref()) }
        }
        draft.annotate(keys::MARKS, (!replaced.is_empty()).then(|| serde_json::json!(replaced).to_string()).as_deref());
        draft.set_taint(&Taint::new(keys::STEER_TAINT, "", Effect::PreferNoSchedule), self.steer);

        let conditions =
            [("MaintenanceInProgress", true), ("DrainInProgress", self.draining), ("Drained", !self.draining)];
        for (kind, status) in conditions {
            if draft.stored.condition(kind).is_none_or(|condition| condition.reason == REASON) {
                draft.set_condition(kind, maintained.then_some((status, REASON)));
            }
        }
    }
}
