//! Which nodes may start. The result is a new ledger, which counts only once it is stored.
//!
//! First the accounts are brought up to date: `runs` follows the specs, `outcomes` counts the turns that have
//! ended, and `lost` deals with deleted Nodes. Then `queue` asks the `gates`, `order` picks the nodes
//! that cost least, and `intake` admits those that the `constraints` allow.

mod batch;
mod checks;
mod compartments;
pub(crate) mod constraints;
pub(crate) mod gates;
mod intake;
mod lost;
mod member;
mod order;
mod outcomes;
mod pool;
mod probation;
mod queue;
mod recovery;
mod room;
mod runs;
mod slots;
mod unavailability;
mod usage;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

pub(crate) use self::checks::{CheckPlace, CheckQueue, Checking};
use self::constraints::Constraint;
use self::gates::{Gate, Probe};
use self::intake::Intake;
pub(crate) use self::lost::wait_of as lost_wait;
pub(crate) use self::member::{Activity, Custody, Disruption, Hold, Member, Membership, Rank, Role, Start};
pub(crate) use self::order::Tie;
pub(crate) use self::pool::{Pool, Signals};
use self::queue::Admission;
use self::room::Room;
use self::unavailability::Held;
pub(crate) use self::unavailability::Unavailability;
pub(crate) use self::usage::lost_nodes_of;
use crate::clock::Clock;
use crate::cluster::{Quorum, View};
use crate::stored::{Account, Slot};
use crate::wait::Wait;
use crate::{Ledger, Rollout, Settings};

/// What must allow a node to start. A plan has its own lists.
#[derive(Clone, Copy)]
pub(crate) struct Rules<'a> {
    pub gates: &'a [Gate],
    pub constraints: &'a [&'a dyn Constraint],
    /// Without that, no finished node passes the gates: it may have been deleted.
    pub is_view_current: bool,
    /// Evicted pods are taken to fit somewhere. That is for a plan, which finds out when it moves them.
    pub assumes_room: bool,
}

pub(crate) struct Context<'a> {
    pub clock: &'a Clock,
    pub settings: &'a Settings,
    /// In the order in which rollouts run.
    pub pools: &'a [Pool],
    pub unavailability: &'a Unavailability,
    pub is_ledger_behind: bool,
    pub rules: Rules<'a>,
    /// By rollout.
    pub probes: &'a HashMap<String, Probe>,
}

/// Why a rollout's queued nodes do not start.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct QueueReport {
    /// By compartment.
    pub waits: BTreeMap<usize, Wait>,
    /// Nodes whose pods were found to have nowhere to go, or must wait for other replicas.
    pub unplaced: BTreeMap<String, Wait>,
    pub awaiting_approval: Option<u32>,
    pub next_window: Option<Timestamp>,
    pub hindsight: Hindsight,
}

/// What earlier admissions have found. It shapes the order, and no limit rests on it, so a restart may lose it.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Hindsight {
    /// The last search did not find enough nodes whose pods fit elsewhere.
    pub is_short_of_room: bool,
    /// The nodes without protected pods that were left in the queue when one with such pods started.
    pub passed_over: BTreeSet<String>,
    /// For each node at work, its pods that have local volumes, each with the id of its controller.
    pub local_replicas: BTreeMap<String, Vec<(u64, String)>>,
}

/// Fresh nodes that start together.
pub(crate) struct NewBatch {
    pub pool: usize,
    pub nodes: Vec<String>,
    pub is_first: bool,
}

#[derive(Default)]
pub(crate) struct Proposal {
    pub ledger: Ledger,
    /// One for each pool.
    pub reports: Vec<QueueReport>,
    pub batches: Vec<NewBatch>,
    /// The nodes for whose sake the view must be current: those that start, and those that a passed gate was holding.
    pub starts: Vec<String>,
    /// The rollouts whose `prometheus` and `objects` gates should be asked.
    pub probes: Vec<Arc<Rollout>>,
}

/// Whether some node has had a ticket or a run that the ledger does not know of: it was lost or put back.
pub(crate) fn is_behind(ledger: &Ledger, pools: &[Pool]) -> bool {
    pools.iter().any(|pool| {
        let account = ledger.account_of(&pool.rollout);
        let is_old = |account: &Account| pool.newest_epoch > account.run.epoch || pool.is_past(&account.run);
        let is_overtaken = |account: &Account| is_old(account) || has_a_spent_ticket(account, pool, pools);
        pool.newest_ticket > ledger.tickets || account.is_some_and(is_overtaken)
    })
}

/// Whether a slot that has yet to be taken up has a ticket that another node has had. A ledger that is rebuilt gives
/// unused tickets out again, so the one before it may come back with them.
fn has_a_spent_ticket(account: &Account, pool: &Pool, pools: &[Pool]) -> bool {
    let is_spent = |slot: &Slot| pools.iter().any(|other| other.tickets.contains(&slot.ticket));
    let is_open = |name: &str, slot: &Slot| {
        pool.members.get(name).is_some_and(|member| member.identity == slot.node && !member.has_taken(slot))
    };
    account.active_slots().any(|(name, slot)| is_open(name, slot) && is_spent(slot))
}

/// The view is borrowed to forecast drains in, and is left as it was.
pub(crate) fn propose(cx: &Context, stored: &Ledger, view: &mut View) -> Proposal {
    let mut ledger = stored.clone();
    let are_open = update_accounts(cx, &mut ledger, view);
    let unshielded = review_probation(cx, &mut ledger, view);
    let held = cx.unavailability.held(&ledger);
    pass_control_plane_turn(cx, &mut ledger, &held);

    let quorum = Quorum::of(view);
    let mut room = Room::new(&mut view.cluster, cx.rules.assumes_room);
    for (node, holder) in &held {
        let pool = cx.pools.iter().find(|pool| pool.rollout.name == *holder);
        if let Some(pool) = pool.filter(|pool| pool.members.get(node).is_some_and(Member::is_disruptive)) {
            room.reserve(node, &pool.rollout);
        }
    }
    let mut admission = Admission::new(Intake::new(cx, ledger, held, &view.nodes, &quorum), room);
    for (index, is_open) in are_open.into_iter().enumerate() {
        admission.serve(index, is_open);
    }
    let mut proposal = admission.finish();
    proposal.starts.extend(unshielded);
    proposal
}

/// Returns for each pool whether its account was there already. Its nodes must see a new one before any is admitted.
fn update_accounts(cx: &Context, ledger: &mut Ledger, view: &View) -> Vec<bool> {
    let (is_behind, stored_tickets) = (cx.is_ledger_behind, ledger.tickets);
    ledger.tickets = cx.pools.iter().map(|pool| pool.newest_ticket).fold(ledger.tickets, u64::max);
    ledger.control_plane.take_if(|_| is_behind);
    ledger.accounts.retain(|name, _| cx.pools.iter().any(|pool| pool.rollout.name == *name));
    let mut are_open = Vec::new();
    for pool in cx.pools {
        let mut bytes_left = ledger.bytes_left();
        let account = ledger.accounts.entry(pool.rollout.name.clone()).or_default();
        are_open.push(account.uid == pool.rollout.uid && !is_behind);
        runs::open(cx, account, pool, view, stored_tickets);
        runs::follow_spec(account, pool, cx.clock.now);
        compartments::follow_policy(account, pool);
        outcomes::close_slots(account, pool, view, cx.clock, &mut bytes_left);
        lost::review(account, pool, view, cx.clock, &mut ledger.tickets, &mut ledger.control_plane);
        slots::watch_unverified(cx, account, pool, view, &mut bytes_left);
        slots::add_peers(cx, account, pool);
        batch::judge_all(account, pool);
        runs::follow_completion(account, pool, cx.clock.now);
    }
    are_open
}

/// Returns an unfinished node of each rollout in which a finished node has passed the gates.
fn review_probation(cx: &Context, ledger: &mut Ledger, view: &View) -> Vec<String> {
    let mut unshielded = Vec::new();
    for pool in cx.pools {
        let run = &mut ledger.accounts.get_mut(&pool.rollout.name).expect("it is open").run;
        let passed = probation::review(run, pool, &view.nodes, cx.clock);
        if passed.is_empty() {
            continue;
        }
        let unfinished = pool.nodes().find(|(_, member)| !member.is_finished()).map(|(name, _)| name.clone());
        if cx.rules.is_view_current || unfinished.is_none() {
            probation::strike_off(run, &passed);
            unshielded.extend(unfinished);
        }
    }
    unshielded
}

/// The turn stays with a node for as long as any rollout has it out, or has lost it.
fn pass_control_plane_turn(cx: &Context, ledger: &mut Ledger, held: &Held) {
    let mut lost = ledger.accounts.values().flat_map(|account| &account.lost);
    let is_kept = |node: &String| held.contains_key(node) || lost.clone().any(|lost| lost.name == *node);
    if ledger.control_plane.as_ref().is_some_and(is_kept) {
        return;
    }
    let lost = lost.find(|lost| lost.slot.control_plane).map(|lost| &lost.name);
    let is_down = |node: &String| cx.unavailability.down.contains_key(node);
    let waiting = cx.pools.iter().flat_map(|pool| {
        let account = &ledger.accounts[&pool.rollout.name];
        pool.control_plane.iter().filter(move |node| {
            let member = &pool.members[*node];
            let is_being_taken = held.get(*node).is_some_and(|holder| *holder == pool.rollout.name);
            let is_in_hand = account.has_active_slot(node) || member.custody.is_held() || is_being_taken;
            is_in_hand && (member.is_disruptive() || is_down(node))
        })
    });
    // A node that is out already goes before one that is still in service.
    let (down, in_service): (Vec<_>, Vec<_>) = waiting.partition(|node| is_down(node));
    ledger.control_plane = down.into_iter().min().or(lost).or(in_service.into_iter().min()).cloned();
}
