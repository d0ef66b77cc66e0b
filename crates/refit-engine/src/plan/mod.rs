//! A rollout run forward in memory by the operator's own decisions, on a virtual clock.

mod changes;
mod edits;
mod evictions;
mod findings;
mod forward;
mod jobs;
mod limit;
mod pods;
mod rehearsal;
mod report;
mod times;

use std::collections::BTreeMap;

use jiff::Timestamp;
use refit_api::{Duration, Kind};

use self::forward::Forward;
pub use self::report::{Batch, Change, Finding, Hold, Job, Move, Namespace, Plan};
use crate::clock::whole_seconds;
use crate::cluster::{self, Body};
use crate::fleet::Fleet;
use crate::{Object, Resource, Settings};

/// Up to this many nodes a plan takes no shortcut, and looks for the largest limit unasked.
const SMALL: usize = 200;

pub struct Planner {
    fleet: Fleet,
    premises: Premises,
    finds_limit: bool,
}

/// What a plan starts from, beside the fleet.
struct Premises {
    start: Timestamp,
    node_time: Option<Duration>,
    /// What a node has taken in each of the rollouts that the cluster has.
    measured: BTreeMap<String, Duration>,
    /// By `namespace/name`.
    jobs: BTreeMap<String, cluster::Job>,
}

impl Planner {
    pub fn new(settings: Settings, now: Timestamp) -> Self {
        Self {
            // A plan knows only the rollouts that it was given, and must leave the others' cordons in place.
            fleet: Fleet::new(settings, |_, _, _| Vec::new()),
            premises: Premises {
                start: whole_seconds(now),
                node_time: None,
                measured: BTreeMap::new(),
                jobs: BTreeMap::new(),
            },
            finds_limit: false,
        }
    }

    /// How long a node's turn takes, in place of what the cluster has measured.
    pub fn set_node_time(&mut self, time: Duration) {
        self.premises.node_time = Some(time);
    }

    /// Looks for the largest limit that strands no pod, however large the cluster and however clear the plan.
    pub fn find_limit(&mut self) {
        self.finds_limit = true;
    }

    /// Adds an object of the cluster. Of a rollout, only the time that its nodes have taken is read.
    pub fn add_existing(&mut self, object: Object) {
        match (object.resource, &*object.body) {
            (Resource::Custom(Kind::Rollout(_)), Body::Custom(custom)) => {
                let time = Some(Duration::from_secs(custom.status.seconds_per_node)).filter(|time| time.secs() > 0);
                self.premises.measured.extend(time.map(|time| (object.key, time)));
            }
            _ => self.add(object),
        }
    }

    /// Adds an object of the cluster, or a rollout to plan. A later one replaces an earlier one of its name.
    pub fn add(&mut self, mut object: Object) {
        match (object.resource, &mut *object.body) {
            (Resource::Custom(kind), Body::Custom(custom)) => {
                (custom.meta.uid, custom.meta.deletion_timestamp) = (object.key.clone(), None);
                custom.meta.finalizers = vec![kind.flavor().finalizer()];
                if let Kind::Policy(flavor) = kind {
                    self.fleet.forget(Resource::Custom(Kind::Policy(flavor.other())), &object.key);
                }
                object.uid = format!("{} {}", object.uid, object.version);
            }
            // The fleet would wait for these to end, and nothing ends in a plan.
            (_, Body::Job(job)) => return self.premises.jobs.extend([(object.key, job.clone())]),
            (_, Body::Attachment(it)) => return self.fleet.view.cluster.set_attached(&it.node, &it.volume, true),
            _ => {}
        }
        self.fleet.observe(object, self.premises.start);
    }

    /// Fails if a rollout cannot run at all.
    pub fn run(self) -> Result<Plan, String> {
        self.plan()
    }

    /// Like [`Self::run`], but keeps the cluster. A large one takes a while to free, which a program that exits can skip.
    pub fn plan(&self) -> Result<Plan, String> {
        // On one of the pool's threads, it takes a share of each round, and finds those nodes still in its cache.
        rayon::scope(|_| self.plan_here())
    }

    fn plan_here(&self) -> Result<Plan, String> {
        let begin = || Forward::begin(self.fleet.copy(), &self.premises);
        let is_small = self.fleet.view.nodes.len() <= SMALL;
        let quick = if is_small { None } else { begin()?.finish_if_there_is_room() };
        let mut plan = match quick {
            Some(plan) => plan,
            None => begin()?.finish(),
        };
        if plan.strands_a_pod() || self.finds_limit || is_small && plan.blockers.is_empty() {
            limit::find(&self.fleet, &self.premises, &mut plan);
        }
        Ok(plan)
    }
}
