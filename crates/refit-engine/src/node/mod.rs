//! The decision for one node: a patch to store, or else the pods to create, delete and evict.
//!
//! Nothing is done on the strength of a change that is not stored yet. So a crash between any two
//! requests loses nothing, and the next decision goes on from what the node says.

mod adopt;
mod cordon;
mod draft;
mod drain;
mod failures;
mod interrupt;
mod lifecycle;
mod marks;
mod report;
mod runs;
mod runtime;
mod strays;
mod timing;
mod vanished;
mod work;

use std::sync::Arc;

use jiff::Timestamp;
use refit_api::{Flavor, NodeKey, Sequencing};
use refit_placement::Node;

use self::draft::Draft;
pub(crate) use self::drain::{held, unevictable};
use self::vanished::vanished_rollouts;
use self::work::Work;
use crate::clock::Alarm;
use crate::fleet::{Roster, Signals, Standing};
use crate::memory::Memory;
use crate::package_pod::PackagePod;
use crate::record::{Ending, Record};
use crate::view::View;
use crate::{Action, Ledger, Rollout, Settings};

pub(crate) struct Context<'a> {
    pub now: Timestamp,
    pub view: &'a View,
    pub settings: &'a Arc<Settings>,
    pub ledger: &'a Ledger,
    /// In the order in which rollouts run.
    pub rosters: &'a [Roster],
    pub memory: &'a Memory,
    /// The view cannot be stale, as in a plan.
    pub trusted: bool,
}

#[derive(Default)]
pub(crate) struct Decision {
    pub actions: Vec<Action>,
    /// One for each roster; `None` where the rollout has nothing to do with the node.
    pub standings: Vec<Option<Standing>>,
    /// A rollout that has the node out, by what is stored on the node and whatever the ledger says.
    pub engaged: Option<String>,
    pub alarm: Alarm,
}

/// What the rollouts on one node share while it is decided.
struct Shared<'a> {
    draft: Draft<'a>,
    actions: Vec<Action>,
    alarm: Alarm,
    wishes: marks::Wishes,
    /// Some rollout has asked for a reboot, so a new boot ID is no surprise.
    expects_reboot: bool,
    /// Some rollout has a pod on the node, or is about to.
    busy: bool,
    /// Some rollout's interrupt is on its way, and would cut a step short.
    interrupting: bool,
}

pub(crate) fn decide(cx: &Context, name: &str) -> Decision {
    let Some(node) = cx.view.cluster.node(name) else {
        // No kubelet is left to end them, and a new node of this name must not run them.
        let pods = cx.view.package_pods.on(name).filter(|pod| pod.run.is_some());
        let actions = pods.map(|pod| delete(pod, Some(0))).collect();
        return Decision { actions, standings: vec![None; cx.rosters.len()], ..Decision::default() };
    };
    // A plan knows only the rollouts that it was given, and must leave the others' cordons in place.
    let vanished = if cx.trusted { Vec::new() } else { vanished_rollouts(cx, node) };
    let rollouts = cx.rosters.iter().map(|roster| (&roster.rollout, Some(roster)));
    let rollouts: Vec<_> = rollouts
        .chain(vanished.iter().map(|rollout| (rollout, None)))
        .map(|(rollout, roster)| {
            (rollout, roster, Record::parse(node.annotations.get(&rollout.keys.record).map(|s| &**s)))
        })
        .collect();
    let records = || rollouts.iter().filter_map(|(.., record)| record.as_ref().ok());
    let mut shared = Shared {
        draft: Draft::new(node, cx.now),
        actions: Vec::new(),
        alarm: Alarm::default(),
        wishes: marks::Wishes::default(),
        expects_reboot: records().any(Record::awaits_reboot),
        busy: records().any(|record| record.interrupt.is_some()),
        interrupting: rollouts.iter().any(|(rollout, _, record)| {
            let request = record.as_ref().ok().and_then(|record| record.interrupt.as_ref());
            request.is_some_and(|request| request.run.failure.is_none())
                && !rollout.paused
                && !rollout.disabled
                && rollout.fault.is_none()
        }),
    };
    let engaged = rollouts.iter().find(|(rollout, _, record)| is_engaged(cx, node, rollout, record.as_ref().ok()));
    let engaged = engaged.map(|(rollout, ..)| rollout.name.clone());

    runtime::taint_new_node(cx, &mut shared.draft);
    let mut standings = Vec::new();
    let mut earlier = Earlier::default();
    for (rollout, roster, record) in rollouts {
        let standing = Work::decide(cx, &mut shared, (rollout, roster), record, earlier);
        if let Some(roster) = roster {
            earlier = earlier.and(rollout, roster.signals(), standing.as_ref());
            standings.push(standing);
        }
    }
    runtime::release_node(cx, &mut shared.draft, &standings);
    report::summarize(cx, &mut shared.draft, &standings);
    shared.wishes.apply(&mut shared.draft);

    let Shared { draft, actions, alarm, .. } = shared;
    let patch = draft.into_patch();
    for standing in standings.iter_mut().flatten() {
        standing.has_traces |= !patch.is_empty();
    }
    let actions = if patch.is_empty() { actions } else { vec![Action::PatchNode(patch)] };
    Decision { actions, standings, engaged, alarm }
}

/// The first earlier rollouts that hold this node back.
#[derive(Clone, Copy, Default)]
struct Earlier<'a> {
    unfinished_here: Option<&'a str>,
    unfinished_elsewhere: Option<&'a str>,
}

impl<'a> Earlier<'a> {
    fn and(mut self, rollout: &'a Rollout, signals: Signals, standing: Option<&Standing>) -> Self {
        if rollout.disabled || rollout.is_invalid() {
            return self;
        }
        if standing.is_some_and(|standing| standing.selected && !standing.finished) {
            self.unfinished_here.get_or_insert(&rollout.name);
        }
        if rollout.spec.sequencing == Sequencing::All && !signals.all_finished {
            self.unfinished_elsewhere.get_or_insert(&rollout.name);
        }
        self
    }
}

fn is_engaged(cx: &Context, node: &Node, rollout: &Rollout, record: Option<&Record>) -> bool {
    let claimed =
        Flavor::ALL.iter().any(|flavor| node.annotations.contains_key(rollout.keys.of(*flavor, NodeKey::Cordon)));
    let failed_out =
        |record: &Record| record.ending() == Some(Ending::Failed) && (node.unschedulable || !node.is_ready());
    claimed
        || record.is_some_and(|r| r.is_open() || r.interrupt.is_some() || r.drain.is_some() || failed_out(r))
        || cx
            .view
            .package_pods
            .on(&node.name)
            .any(|pod| pod.rollout == rollout.name && pod.run.is_none() && pod.is_live())
}

fn delete(pod: &PackagePod, grace: Option<i64>) -> Action {
    Action::DeletePod { key: pod.key.clone(), uid: pod.uid.clone(), grace }
}
