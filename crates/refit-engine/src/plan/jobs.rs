//! What a plan's evictions cost the jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use refit_placement::{Cluster, Pod};

use super::{Finding, Job, Plan};
use crate::Rollout;
use crate::cluster::{self, Losses};

pub(super) struct Jobs<'a> {
    objects: &'a BTreeMap<String, cluster::Job>,
    /// The nodes that each job has at the start.
    nodes: BTreeMap<Arc<str>, BTreeSet<String>>,
    /// The batches that stop each job. There are none for a job that is waited for.
    stops: BTreeMap<Arc<str>, BTreeSet<usize>>,
    /// Those that lose a pod which nothing replaces.
    broken: BTreeSet<Arc<str>>,
    /// By the key of the Job object. One job may have several, and a Job that is not Indexed is of no job.
    tolls: BTreeMap<String, Toll>,
}

#[derive(Default)]
struct Toll {
    job: Option<Arc<str>>,
    losses: Losses,
    /// A pod keeps its name through a plan, so the name stands for its index.
    by_pod: BTreeMap<String, usize>,
}

impl<'a> Jobs<'a> {
    pub fn new(cluster: &Cluster, objects: &'a BTreeMap<String, cluster::Job>) -> Self {
        let mut nodes = BTreeMap::<_, BTreeSet<_>>::new();
        for pod in cluster.pods().filter(|pod| !pod.node.is_empty()) {
            if let Some(job) = pod.job() {
                nodes.entry(job.clone()).or_default().insert(pod.node.clone());
            }
        }
        Self { objects, nodes, stops: BTreeMap::new(), broken: BTreeSet::new(), tolls: BTreeMap::new() }
    }

    pub fn note_wait(&mut self, pod: &Pod) {
        if let Some(job) = pod.job() {
            self.stops.entry(job.clone()).or_default();
        }
    }

    pub fn note_eviction(&mut self, pod: &Pod, rollout: &Rollout, batch: usize) {
        if let Some(job) = pod.job() {
            self.stops.entry(job.clone()).or_default().insert(batch);
            self.broken.extend((!pod.is_replaced()).then(|| job.clone()));
        }
        let Some(owner) = pod.identity.controller.as_ref().filter(|owner| owner.kind == "Job") else { return };
        let toll = self.tolls.entry(format!("{}/{}", pod.identity.namespace, owner.name)).or_default();
        let times = toll.by_pod.entry(pod.key.clone()).or_default();
        *times += 1;
        toll.job = pod.job().cloned();
        toll.losses = Losses {
            pods: toll.losses.pods + 1,
            of_one_index: toll.losses.of_one_index.max(*times),
            are_deleted: rollout.drain.disable_eviction == Some(true),
        };
    }

    pub fn finish(&self, plan: &mut Plan) {
        let mut failing: BTreeSet<_> = self.broken.iter().collect();
        for job in &self.broken {
            let message = format!("job {job} will fail: it loses a pod that has no controller");
            plan.warnings.push(Finding::new("JobFails", message));
        }
        for (key, toll) in &self.tolls {
            let Some(object) = self.objects.get(key) else {
                let message = format!("whether Job {key} survives cannot be told, as only its pods are known");
                plan.warnings.extend(toll.job.is_some().then(|| Finding::new("JobUnknown", message)));
                continue;
            };
            let Some(cause) = object.cause_of_failure(toll.losses) else { continue };
            let outlook = match &object.restarted_by {
                Some(owner) => format!("its {owner} decides whether it starts again"),
                None => {
                    failing.extend(&toll.job);
                    "protect it with podNonInterruptLabels, or have its podFailurePolicy ignore DisruptionTarget".into()
                }
            };
            plan.warnings.push(Finding::new("JobFails", format!("Job {key} will fail, as {cause}; {outlook}")));
        }
        let jobs = self.stops.iter().map(|(job, batches)| Job {
            job: job.to_string(),
            nodes: self.nodes.get(job).map_or(0, BTreeSet::len),
            restarts: batches.len(),
            fails: failing.contains(job),
        });
        plan.jobs = jobs.collect();
    }
}
