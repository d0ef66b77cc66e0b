//! What a plan says of a cluster that is given as objects.

mod clock;
mod costs;
mod large;
mod order;

use refit_api::{Flavor, Kind};
use refit_engine::plan::{Finding, Plan, Planner};
use refit_engine::{Resource, Settings};
use serde::de::DeserializeSeed;
use serde_json::{Value, json};

use crate::cluster::server::merge;
use crate::cluster::{name, rebooting};

/// A Friday.
const NOW: &str = "2027-01-08T12:00:00Z";
const ROLLOUT: Resource = Resource::Custom(Kind::Rollout(Flavor::Skyhook));

#[derive(Clone)]
struct Snapshot(Vec<(Resource, Value)>);

impl Snapshot {
    /// Each node has 8 GPUs, and the label `rack` with the remainder of its number by 3.
    fn new(nodes: usize) -> Self {
        let node = |index: usize| {
            let labels = json!({"kubernetes.io/hostname": name(index), "rack": format!("r{}", index % 3)});
            let ready = json!({"type": "Ready", "status": "True"});
            let status = json!({"allocatable": {"pods": 110, "nvidia.com/gpu": 8}, "conditions": [ready]});
            (
                Resource::Node,
                json!({"metadata": {"name": name(index), "uid": name(index), "labels": labels}, "status": status}),
            )
        };
        Self((0..nodes).map(node).collect())
    }

    /// One pod on each of the nodes.
    fn workload(mut self, kind: &str, owner: &str, nodes: &[usize], more: Value) -> Self {
        for (index, node) in nodes.iter().enumerate() {
            let metadata = json!({
                "name": format!("{owner}-{index}"), "labels": {"app": owner},
                "ownerReferences": [{"kind": kind, "name": owner, "controller": true}],
            });
            let mut pod =
                json!({"metadata": metadata, "spec": {"nodeName": name(*node)}, "status": {"phase": "Running"}});
            merge(&mut pod, &more);
            self.0.push((Resource::Pod, pod));
        }
        self
    }

    /// The pods of an Indexed Job, each of which fills its node.
    fn job(self, job: &str, nodes: &[usize]) -> Self {
        let spec = json!({"containers": [{"resources": {"limits": {"nvidia.com/gpu": 8}}}]});
        self.workload("Job", job, nodes, json!({"metadata": {"labels": indexed()}, "spec": spec}))
    }

    fn with(mut self, resource: Resource, object: Value) -> Self {
        self.0.push((resource, object));
        self
    }

    fn planner(&self, mut spec: Value) -> Planner {
        let mut planner = Planner::new(Settings::default(), NOW.parse().unwrap());
        self.0.iter().for_each(|(resource, object)| planner.add_existing(resource.deserialize(object).unwrap()));
        spec["packages"] = rebooting();
        planner.add(ROLLOUT.deserialize(json!({"metadata": {"name": "r"}, "spec": spec})).unwrap());
        planner
    }

    fn plan(&self, budget: usize, mut spec: Value) -> Plan {
        spec["interruptionBudget"]["count"] = budget.into();
        self.planner(spec).run().unwrap()
    }
}

fn indexed() -> Value {
    json!({"batch.kubernetes.io/job-completion-index": "0"})
}

/// The numbers of each batch's nodes, sorted.
fn batches(plan: &Plan) -> Vec<Vec<usize>> {
    let numbers = |nodes: &[String]| {
        let mut numbers: Vec<_> = nodes.iter().map(|node| node[1..].parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    };
    plan.batches.iter().map(|batch| numbers(&batch.nodes)).collect()
}

fn restarts(plan: &Plan) -> usize {
    plan.jobs.iter().map(|job| job.restarts).sum()
}

fn reasons(findings: &[Finding]) -> Vec<&str> {
    let reasons: std::collections::BTreeSet<_> = findings.iter().map(|finding| finding.reason.as_str()).collect();
    reasons.into_iter().collect()
}
