//! The decision for one node, over all rollouts: a patch to store, or else the pods to create, delete and evict.

pub(crate) mod cordon;
mod draft;
mod marks;
mod restore;
pub(crate) mod runtime_taint;
mod vanished;

use std::sync::{Arc, LazyLock};

use refit_api::{OneOff, Sequencing, digest, keys};
use refit_placement::Node;

pub(crate) use self::draft::Draft;
pub(crate) use self::vanished::vanished_rollouts;
use crate::admission::{Activity, CheckQueue, Checking, Member, Pool};
use crate::clock::Clock;
use crate::cluster::View;
use crate::stored::{InterruptOrder, Record};
use crate::turn::{self, Neighbours, Requests, Scene};
use crate::{Action, Ledger, Rollout, Settings, report};

/// Finds the rollouts that have left something on a node and are not among the pools.
pub(crate) type FindVanished = fn(&View, &[Pool], &Node) -> Vec<Arc<Rollout>>;

/// Those of a rollout that has vanished.
static NO_CHECKS: LazyLock<CheckQueue> = LazyLock::new(CheckQueue::default);

pub(crate) struct Context<'a> {
    pub clock: &'a Clock,
    pub view: &'a View,
    pub settings: &'a Arc<Settings>,
    pub requests: &'a dyn Requests,
    pub ledger: &'a Ledger,
    pub is_ledger_behind: bool,
    /// In the order in which rollouts run.
    pub pools: &'a [Pool],
    pub find_vanished: FindVanished,
}

impl Context<'_> {
    fn record(&self, draft: &Draft, rollout: &Rollout) -> Result<Record, String> {
        Record::parse(draft.annotation(&rollout.keys.record))
    }
}

#[derive(Default)]
pub(crate) struct Decision {
    pub actions: Vec<Action>,
    /// One for each pool; `None` where the rollout has nothing to do with the node.
    pub members: Vec<Option<Member>>,
    pub checks: Vec<Option<Checking>>,
    /// A rollout that has the node out, by what is on the node and whatever the ledger says.
    pub holder: Option<String>,
}

/// A rollout's interrupt on the node, as the other rollouts see it.
#[derive(Clone, Copy)]
struct Order<'a> {
    rollout: &'a str,
    is_on_its_way: bool,
    is_manual: bool,
}

impl<'a> Order<'a> {
    fn of(rollout: &'a Rollout, order: Option<&InterruptOrder>) -> Option<Self> {
        let is_on_its_way = order?.attempt.failure.is_none() && rollout.is_running();
        Some(Self { rollout: &rollout.name, is_on_its_way, is_manual: order?.is_manual() })
    }

    /// A node that has been handed to a person still takes that person's commands.
    fn concerns(&self, rollout: &Rollout) -> bool {
        let is_for_a_person = matches!(rollout.one_off, Some(OneOff::Run | OneOff::Reboot));
        self.rollout != rollout.name && !(self.is_manual && is_for_a_person)
    }
}

pub(crate) fn decide(cx: &Context, name: &str) -> Decision {
    let Some(node) = cx.view.nodes.get(name) else { return decide_deleted(cx, name) };
    let (identity, vanished) = (digest(&node.uid), (cx.find_vanished)(cx.view, cx.pools, node));
    let mut draft = Draft::new(node, cx.clock.now);
    restore::restore(cx, &identity, &mut draft);
    runtime_taint::put_on_new_node(cx.settings, &mut draft, cx.pools);

    let (mut turns, mut members) = decide_turns(cx, (node, &identity), &vanished, &mut draft);
    runtime_taint::release(cx.settings, &mut draft, cx.pools, &members);
    report::summarize_on_node(&mut draft, cx.pools, &members, cx.clock.now);
    marks::update(&mut draft, &turns);

    let holder = turns.iter().flatten().find(|turn| turn.custody.is_held()).map(|turn| turn.facts.rollout.name.clone());
    let checks = turns.iter().map(|turn| Some(turn.as_ref()?.checking)).collect();
    if !draft.is_changed() {
        let actions = turns.iter_mut().flatten().flat_map(|turn| std::mem::take(&mut turn.actions)).collect();
        return Decision { actions, members, checks, holder };
    }
    draft.annotate(keys::WATCH_CHECK, None);
    report::note_history(&mut draft, &turns);
    for member in members.iter_mut().flatten().filter(|member| member.activity == Activity::Retired) {
        member.activity = Activity::Erasing;
    }
    Decision { actions: vec![Action::PatchNode(draft.into_patch())], members, checks, holder }
}

/// Lets each rollout decide in its order, knowing what those before it have decided.
fn decide_turns<'a>(
    cx: &Context<'a>,
    (node, identity): (&'a Arc<Node>, &'a str),
    vanished: &'a [Arc<Rollout>],
    draft: &mut Draft,
) -> (Vec<Option<turn::Decision<'a>>>, Vec<Option<Member>>) {
    let rollouts: Vec<_> = cx.pools.iter().map(|pool| &pool.rollout).chain(vanished).collect();
    let records: Vec<_> = rollouts.iter().map(|rollout| cx.record(draft, rollout)).collect();
    let stored_order = |index: usize| records[index].as_ref().ok()?.interrupt.as_ref();
    let mut orders: Vec<_> = (0..rollouts.len()).map(|index| Order::of(rollouts[index], stored_order(index))).collect();
    let rebooting = (0..rollouts.len()).find(|index| stored_order(*index).is_some_and(InterruptOrder::may_reboot));
    let mut neighbours =
        Neighbours { rebooting: rebooting.map(|index| &*rollouts[index].name), ..Neighbours::default() };

    let (mut turns, mut members) = (Vec::with_capacity(rollouts.len()), Vec::with_capacity(cx.pools.len()));
    for (index, (rollout, record)) in rollouts.into_iter().zip(records).enumerate() {
        let pool = cx.pools.get(index);
        let others = || orders.iter().flatten().filter(|order| order.concerns(rollout));
        neighbours.has_ordered = others().next().map(|order| order.rollout);
        neighbours.interrupting = others().find(|order| order.is_on_its_way).map(|order| order.rollout);
        let scene = Scene {
            clock: cx.clock,
            view: cx.view,
            settings: cx.settings,
            requests: cx.requests,
            ledger: cx.ledger,
            is_ledger_behind: cx.is_ledger_behind,
            rollout,
            account: cx.ledger.account_of(rollout),
            signals: pool.map(Pool::signals).unwrap_or_default(),
            checks: pool.map_or(&NO_CHECKS, |pool| &pool.checks),
            node,
            identity,
            is_selected: pool.is_some() && rollout.spec.selects(node),
            pods: cx.view.package_pods.on(&node.name).filter(|pod| pod.rollout == rollout.name).collect(),
            // One that has completed before, or is on its way out, needs nothing that was rolled back.
            neighbours: match pool.is_none_or(Pool::has_completed) || rollout.deleting || rollout.is_rolled_back() {
                true => Neighbours { rolled_back: None, ..neighbours },
                false => neighbours,
            },
        };
        let turn = turn::decide(scene, record, draft);
        let shown = turn.as_ref().map(|turn| report::show_on_node(turn, draft));
        if let Some(turn) = &turn {
            orders[index] = Order::of(rollout, turn.facts.phase.order());
        }
        if let Some(pool) = pool {
            let member = turn.as_ref().zip(shown).map(|(turn, shown)| Member::new(pool, turn, shown));
            hold_back_later_rollouts(&mut neighbours, pool, member.as_ref(), turn.as_ref());
            members.push(member);
        }
        turns.push(turn);
    }
    (turns, members)
}

fn hold_back_later_rollouts<'a>(
    neighbours: &mut Neighbours<'a>,
    pool: &'a Pool,
    member: Option<&Member>,
    turn: Option<&turn::Decision>,
) {
    let rollout = &pool.rollout;
    if rollout.disabled || rollout.is_invalid() {
        return;
    }
    let holds_its_place_in_line = |member: &Member| match rollout.one_off {
        Some(OneOff::Run) => false,
        // Nothing is built on these, so they are in the way only while they have the node.
        Some(_) => !member.custody.is_over(),
        None => !member.custody.is_over() || !turn.is_some_and(|turn| turn.facts.needs_only_repairs()),
    };
    if member.is_some_and(|member| member.counts() && !member.is_finished() && holds_its_place_in_line(member)) {
        neighbours.unfinished_here = Some(&rollout.name);
        if member.is_some_and(|member| !member.custody.is_over()) {
            neighbours.at_work_here.get_or_insert(&rollout.name);
        }
    }
    if rollout.held_rollback().is_some() && !rollout.deleting && member.is_some_and(Member::counts) {
        neighbours.rolled_back = Some(&rollout.name);
    }
    if rollout.spec.sequencing == Sequencing::All && !pool.signals().are_all_finished {
        neighbours.unfinished_elsewhere.get_or_insert(&rollout.name);
    }
    if turn.is_some_and(|turn| turn.facts.blocker.is_none() && turn.facts.record.attempts().next().is_some()) {
        neighbours.stepping.get_or_insert(&rollout.name);
    }
}

/// No kubelet is left to end a deleted Node's pods, and a new node of its name must not run them.
/// They stay until the ledger has taken in the deletion, as they tell how far the node had come.
fn decide_deleted(cx: &Context, name: &str) -> Decision {
    let has_slot = cx.ledger.accounts.values().any(|account| account.slots.contains_key(name));
    let pods = cx.view.package_pods.on(name).filter(|pod| !pod.is_upstreams() && !has_slot);
    let pulls = cx.view.pull_pods.on(name).map(|pod| (&pod.key, &pod.uid));
    let checks = cx.view.check_pods.on(name).map(|pod| (&pod.key, &pod.uid));
    let pods = pods.map(|pod| (&pod.key, &pod.uid)).chain(pulls).chain(checks);
    let actions = pods.map(|(key, uid)| Action::delete_at_once(key, uid));
    let count = cx.pools.len();
    Decision { actions: actions.collect(), members: vec![None; count], checks: vec![None; count], holder: None }
}
