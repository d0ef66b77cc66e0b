//! The runtime-required taint, which keeps workloads off a node until its packages are in place.

use refit_api::Flavor;

use super::Draft;
use crate::admission::{Activity, Member, Pool};
use crate::node::cordon::{CORDON_AFTER, CORDON_AFTER_KEYS};
use crate::stored::Outcome;
use crate::{Rollout, Settings};

fn taints_nodes(rollout: &Rollout) -> bool {
    rollout.spec.runtime_required && rollout.spec.auto_taint_new_nodes && !rollout.deleting && !rollout.is_invalid()
}

/// Taints the node, if the rollout is one that does.
pub(crate) fn put_back(settings: &Settings, draft: &mut Draft, rollout: &Rollout) {
    if !taints_nodes(rollout) {
        return;
    }
    let taints = settings.runtime_taints(rollout.flavor);
    if !taints.iter().any(|taint| draft.has_taint(taint)) {
        draft.set_taint(&taints[0], true);
        draft.annotate(&rollout.flavor.key(&format!("autoTaint_{}", taints[0].key)), Some("true"));
    }
}

/// Taints a node that no rollout has seen.
pub(super) fn put_on_new_node(settings: &Settings, draft: &mut Draft, pools: &[Pool]) {
    let mut rollouts = pools.iter().map(|pool| &pool.rollout);
    let Some(rollout) = rollouts.find(|rollout| taints_nodes(rollout) && rollout.spec.selects(draft.stored)) else {
        return;
    };
    let prefixes = Flavor::ALL.map(|flavor| flavor.key(""));
    if !draft.annotation_keys().any(|key| prefixes.iter().any(|prefix| key.starts_with(prefix))) {
        put_back(settings, draft, rollout);
    }
}

/// Takes the taint off once every rollout that requires it is finished on the node.
pub(super) fn release(settings: &Settings, draft: &mut Draft, pools: &[Pool], members: &[Option<Member>]) {
    let memberships = pools.iter().zip(members).filter_map(|(pool, member)| Some((&pool.rollout, member.as_ref()?)));
    let requiring: Vec<_> =
        memberships.filter(|(rollout, member)| rollout.spec.runtime_required && member.counts()).collect();
    // A rollback to nothing leaves a node finished, and without what it requires.
    let is_undone =
        |rollout: &Rollout| !rollout.deleting && rollout.held_rollback().is_some_and(|mark| mark.to.is_empty());
    // A node that has lost its label in its turn leaves the rollout as soon as it has succeeded.
    let is_leaving_finished =
        |member: &Member| member.activity == Activity::Retiring && member.outcome == Some(Outcome::Succeeded);
    let is_finished =
        |rollout: &Rollout, member: &Member| member.is_finished() || is_leaving_finished(member) && !rollout.deleting;
    if requiring.iter().all(|(rollout, member)| is_finished(rollout, member) && !is_undone(rollout)) {
        let rollouts = || requiring.iter().map(|(rollout, _)| rollout);
        let releasing = rollouts().filter(|rollout| !rollout.deleting || rollout.flavor.owns_runtime_taint());
        let taints = releasing.flat_map(|rollout| settings.runtime_taints(rollout.flavor));
        let was_tainted = taints.filter(|taint| draft.set_taint(taint, false)).count() > 0;
        let cordoning = rollouts().find(|rollout| rollout.spec.runtime_required_cordon_after && !rollout.deleting);
        if let Some(rollout) = cordoning.filter(|_| was_tainted) {
            draft.set_cordoned(true);
            draft.annotate(&rollout.flavor.key(CORDON_AFTER), Some("true"));
        }
    }
    if !draft.is_cordoned() {
        CORDON_AFTER_KEYS.iter().for_each(|key| draft.annotate(key, None));
    }
}
