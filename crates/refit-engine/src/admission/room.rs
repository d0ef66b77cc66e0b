//! Whether a node's pods have somewhere to go, beside those of the nodes that are out already.

use std::sync::Arc;

use refit_api::Reason;
use refit_placement::{Cluster, Forecast, Pod, Stranded};

use crate::Rollout;
use crate::wait::Wait;

/// A forecast is made only when a node could start, and begins with the drains under way.
pub(super) struct Room<'a> {
    cluster: Option<&'a mut Cluster>,
    forecast: Option<Forecast<'a>>,
    under_way: Vec<(String, Arc<Rollout>)>,
    is_assumed: bool,
}

impl<'a> Room<'a> {
    pub fn new(cluster: &'a mut Cluster, is_assumed: bool) -> Self {
        Self { cluster: Some(cluster), forecast: None, under_way: Vec::new(), is_assumed }
    }

    /// For all but the pods on each node, which [`Self::pods_on`] gives.
    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_deref().or(self.forecast.as_ref().map(Forecast::cluster)).expect("one of them has it")
    }

    /// As they are, whatever has been reserved.
    pub fn pods_on<'s>(&'s self, node: &'s str) -> Vec<&'s Arc<Pod>> {
        match &self.forecast {
            Some(forecast) => forecast.real_pods_on(node).collect(),
            None => self.cluster().pods_on(node).iter().collect(),
        }
    }

    /// Sets room aside for the nodes' pods only if all of them fit. Returns why they do not.
    pub fn reserve_if_all_fit(&mut self, nodes: &[&str], rollout: &Rollout) -> Option<Wait> {
        if nodes.is_empty() {
            return None;
        }
        self.forecast()?.try_drain_all(nodes, rollout.evicts()).as_ref().map(misfit)
    }

    /// Sets room aside for those that fit. Returns the nodes that have others, each with why.
    pub fn reserve_what_fits(&mut self, nodes: &[&str], rollout: &Rollout) -> Vec<(String, Wait)> {
        let Some(forecast) = self.forecast() else { return Vec::new() };
        nodes.iter().for_each(|node| forecast.cordon(node));
        let misfits = nodes.iter().filter_map(|node| {
            let drain = forecast.drain_where(node, rollout.evicts());
            Some((node.to_string(), misfit(drain.stranded.first()?)))
        });
        misfits.collect()
    }

    /// The same for a node that is drained in any case, which costs nothing until another node asks.
    pub fn reserve(&mut self, node: &str, rollout: &Arc<Rollout>) {
        match self.forecast {
            Some(_) => _ = self.reserve_what_fits(&[node], rollout),
            None => self.under_way.push((node.into(), rollout.clone())),
        }
    }

    fn forecast(&mut self) -> Option<&mut Forecast<'a>> {
        if let Some(cluster) = self.cluster.take_if(|_| !self.is_assumed) {
            let forecast = self.forecast.insert(Forecast::new(cluster));
            self.under_way.iter().for_each(|(node, _)| forecast.cordon(node));
            self.under_way.iter().for_each(|(node, rollout)| _ = forecast.drain_where(node, rollout.evicts()));
        }
        self.forecast.as_mut()
    }
}

fn misfit(Stranded { pod, refusals }: &Stranded) -> Wait {
    let message = match pod.job() {
        Some(job) => format!("job {job} has nowhere to restart as a whole: {refusals}"),
        None => format!("pod {} has nowhere to go: {refusals}", pod.key),
    };
    Wait::new(Reason::NoPlacement, message)
}
