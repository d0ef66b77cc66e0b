//! The runtime-required taint, which keeps workloads off a node until its packages are in place.

use refit_api::{Flavor, NodeKey, NodeState};

use super::Context;
use super::draft::Draft;
use super::work::Work;
use crate::fleet::Standing;
use crate::record::Record;
use crate::{Notice, Rollout};

pub(super) const CORDON_AFTER: &str = "runtimeRequiredCordon";

fn taints_new_nodes(rollout: &Rollout) -> bool {
    rollout.spec.runtime_required && rollout.spec.auto_taint_new_nodes && !rollout.deleting && !rollout.is_invalid()
}

fn add_taint(cx: &Context, draft: &mut Draft, flavor: Flavor) {
    let taints = cx.settings.runtime_taints(flavor);
    if !taints.iter().any(|taint| draft.has_taint(taint)) {
        draft.set_taint(&taints[0], true);
        draft.annotate(&flavor.key(&format!("autoTaint_{}", taints[0].key)), Some("true"));
    }
}

pub(super) fn taint_new_node(cx: &Context, draft: &mut Draft) {
    let mut rollouts = cx.rosters.iter().map(|roster| &roster.rollout);
    if let Some(rollout) = rollouts.find(|rollout| taints_new_nodes(rollout) && rollout.spec.selects(draft.stored))
        && !Flavor::ALL.iter().any(|flavor| draft.has_annotation_under(&flavor.key("")))
    {
        add_taint(cx, draft, rollout.flavor);
    }
}

pub(super) fn release_node(cx: &Context, draft: &mut Draft, standings: &[Option<Standing>]) {
    let gates: Vec<_> = (cx.rosters.iter().map(|roster| &roster.rollout).zip(standings))
        .filter_map(|(rollout, standing)| {
            Some((rollout, standing.as_ref().filter(|s| s.selected && rollout.spec.runtime_required)?))
        })
        .collect();
    let opens = |rollout: &Rollout| !rollout.deleting || rollout.flavor.owns_runtime_taint();
    if gates.iter().all(|(_, standing)| standing.finished) {
        let taints =
            gates.iter().filter(|(rollout, _)| opens(rollout)).flat_map(|(r, _)| cx.settings.runtime_taints(r.flavor));
        let removed = taints.filter(|taint| draft.set_taint(taint, false)).count() > 0;
        let cordons = gates.iter().find(|(rollout, _)| rollout.spec.runtime_required_cordon_after && !rollout.deleting);
        if let Some((rollout, _)) = cordons.filter(|_| removed) {
            draft.set_cordoned(true);
            draft.annotate(&rollout.flavor.key(CORDON_AFTER), Some("true"));
        }
    }
    if !draft.is_cordoned() {
        Flavor::ALL.iter().for_each(|flavor| draft.annotate(&flavor.key(CORDON_AFTER), None));
    }
}

impl Work<'_, '_> {
    /// With `REAPPLY_ON_REBOOT`, a boot that no rollout asked for starts the install over.
    pub fn reapply_after_reboot(&mut self) {
        let (rollout, node) = (self.rollout, self.node);
        let boot = if self.cx.settings.reapply_on_reboot && self.standing.selected {
            node.boot_id.clone()
        } else {
            String::new()
        };
        let before = std::mem::replace(&mut self.record.boot, boot.clone());
        if before.is_empty() || boot.is_empty() || before == boot || self.shared.expects_reboot || rollout.deleting {
            return;
        }
        self.state = NodeState::default();
        self.record = Record { boot, turn: self.record.turn, drain: self.record.drain, ..Record::default() };
        self.shared.draft.annotate(rollout.key(NodeKey::DrainStart), None);
        if taints_new_nodes(rollout) && rollout.flavor.owns_runtime_taint() {
            add_taint(self.cx, &mut self.shared.draft, rollout.flavor);
        }
        let message = format!("node {} has rebooted, so its packages are applied again", node.name);
        self.shared.draft.announce(Notice {
            rollout: rollout.clone(),
            reason: "Reboot",
            message,
            warning: false,
            milestone: None,
        });
    }
}
