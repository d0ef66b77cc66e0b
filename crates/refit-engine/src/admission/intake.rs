//! Gives nodes their slots in the next ledger, and says whether the constraints allow one more.

use super::constraints::{Candidate, Constraint, Situation, Verdict};
use super::probation::Nodes;
use super::slots::{enrol, new_slot};
use super::usage::{self, Level, Place, Usage};
use super::{Context, Held, Pool, Rank, Role};
use crate::Ledger;
use crate::cluster::Quorum;
use crate::stored::{Account, Run};
use crate::wait::Wait;

pub(super) struct Intake<'a> {
    pub cx: &'a Context<'a>,
    pub nodes: &'a Nodes,
    pub held: Held,
    pub ledger: Ledger,
    /// The nodes that were in no rollout's hands before they were admitted.
    pub starts: Vec<String>,
    quorum: &'a Quorum,
    /// Bytes that the ledger has left.
    ledger_bytes_left: usize,
    /// That of the rollout at hand.
    usage: Usage,
}

/// A constraint holds back a node.
#[derive(Clone, Copy)]
pub(super) struct Objection<'a> {
    rank: &'a Rank,
    constraint: &'a dyn Constraint,
    pub verdict: Verdict,
    /// Set if the node could start by itself, but not as one of this many.
    pub company: Option<usize>,
}

impl<'a> Intake<'a> {
    pub fn new(cx: &'a Context, ledger: Ledger, held: Held, nodes: &'a Nodes, quorum: &'a Quorum) -> Self {
        let ledger_bytes_left = ledger.bytes_left();
        Self { cx, nodes, held, ledger, starts: Vec::new(), quorum, ledger_bytes_left, usage: Usage::default() }
    }

    /// Must precede every question about the pool's nodes.
    pub fn turn_to(&mut self, pool: &Pool) {
        self.usage = Usage::of(self.cx, pool, &self.ledger, &self.held, self.nodes);
    }

    pub fn account(&self, pool: &Pool) -> &Account {
        &self.ledger.accounts[&pool.rollout.name]
    }

    pub fn run_mut(&mut self, pool: &Pool) -> &mut Run {
        &mut self.ledger.accounts.get_mut(&pool.rollout.name).expect("it is open").run
    }

    /// The compartment's nodes that have a slot.
    pub fn at_work(&self, compartment: usize) -> usize {
        self.usage.compartments[compartment].beyond(Level::Held)
    }

    /// Whether some node is at work that counts against a limit of the pool.
    pub fn will_get_places_back(&self, pool: &Pool) -> bool {
        let shares_a_limit =
            |rollout: &String| *rollout == pool.rollout.name || self.cx.settings.max_unavailable.is_some();
        let mut accounts = self.ledger.accounts.iter().filter(|(rollout, _)| shares_a_limit(rollout));
        accounts.any(|(_, account)| account.active_slots().next().is_some())
    }

    /// How many of the compartment's nodes can start together, when no other node is out.
    pub fn limit(&self, pool: &Pool, compartment: usize) -> usize {
        let situation = self.situation(pool);
        let limits =
            self.cx.rules.constraints.iter().filter_map(|constraint| constraint.limit(&situation, compartment));
        limits.min().unwrap_or(usize::MAX)
    }

    pub fn check(&self, pool: &Pool, rank: &'a Rank) -> Option<Objection<'a>> {
        let (situation, candidate) = (self.situation(pool), self.candidate(pool, rank));
        self.cx.rules.constraints.iter().find_map(|&constraint| {
            let verdict = constraint.check(&situation, &candidate);
            (verdict != Verdict::Allowed).then_some(Objection { rank, constraint, verdict, company: None })
        })
    }

    /// Checks each node as if those before it had been admitted. It leaves no trace.
    pub fn check_all(&mut self, pool: &Pool, ranks: &[&'a Rank]) -> Option<Objection<'a>> {
        let (mut allowed, mut objection) = (Vec::new(), None);
        for rank in ranks {
            objection = self.check(pool, rank);
            if objection.is_some() {
                break;
            }
            let level = self.level(pool, &rank.node);
            self.usage.shift(Some(place(pool, rank)), level, Level::Admitted);
            allowed.push((rank, level));
        }
        let company = (!allowed.is_empty()).then_some(ranks.len());
        for (rank, level) in allowed {
            self.usage.shift(Some(place(pool, rank)), Level::Admitted, level);
        }
        Some(Objection { company, ..objection? })
    }

    pub fn explain(&self, pool: &Pool, objection: Objection) -> Wait {
        let mut wait = objection.constraint.explain(&self.situation(pool), &self.candidate(pool, objection.rank));
        if let Some(nodes) = objection.company {
            wait.message = format!("{nodes} nodes are to start together, and before the last of them {}", wait.message);
        }
        wait
    }

    /// The caller must have had no objection to the node, with all that have been admitted so far.
    pub fn admit(&mut self, pool: &Pool, rank: &Rank) {
        let (name, member) = (&rank.node, &pool.members[&rank.node]);
        let level = self.level(pool, name);
        self.usage.shift(Some(place(pool, rank)), level, Level::Admitted);
        self.held.insert(name.clone(), pool.rollout.name.clone());
        self.starts.extend((level < Level::Held).then(|| name.clone()));

        let ledger = &mut self.ledger;
        ledger.tickets += 1;
        if member.role == Role::ControlPlane && member.is_disruptive() {
            ledger.control_plane = Some(name.clone());
        }
        let account = ledger.accounts.get_mut(&pool.rollout.name).expect("it is open");
        let mut slot = new_slot(self.cx, pool, &self.nodes[name]);
        slot.ticket = ledger.tickets;

        enrol(account, member, rank, &mut slot);
        self.ledger_bytes_left = self.ledger_bytes_left.saturating_sub(slot.bytes(name));
        account.slots.insert(name.clone(), slot);
    }

    fn level(&self, pool: &Pool, node: &str) -> Level {
        usage::level(self.cx, &self.held, &self.ledger, &pool.rollout.name, node)
    }

    fn situation<'s>(&'s self, pool: &'s Pool) -> Situation<'s> {
        Situation {
            settings: self.cx.settings,
            pool,
            ledger: &self.ledger,
            ledger_bytes_left: self.ledger_bytes_left,
            usage: &self.usage,
            held: &self.held,
            unavailability: self.cx.unavailability,
            nodes: self.nodes,
            quorum: self.quorum,
        }
    }

    fn candidate<'s>(&'s self, pool: &'s Pool, rank: &Rank) -> Candidate<'s> {
        let level = self.level(pool, &rank.node);
        Candidate { node: &self.nodes[&rank.node], member: &pool.members[&rank.node], start: rank.start, level }
    }
}

fn place<'a>(pool: &'a Pool, rank: &Rank) -> Place<'a> {
    let group = &pool.members[&rank.node].group;
    Place { compartment: Some(group.compartment), domain: &group.domain }
}
