//! Whether a node's pods have somewhere to go, beside those of the nodes that are out already.

use std::sync::Arc;

use refit_api::Reason;
use refit_placement::{Cluster, Drain, Forecast};

use crate::Rollout;
use crate::wait::Wait;

/// A forecast is made only when a node could start, and begins with the drains under way.
pub(super) struct Room<'a> {
    cluster: Option<&'a mut Cluster>,
    forecast: Option<Forecast<'a>>,
    under_way: Vec<(String, Arc<Rollout>)>,
}

impl<'a> Room<'a> {
    pub fn new(cluster: &'a mut Cluster) -> Self {
        Self { cluster: Some(cluster), forecast: None, under_way: Vec::new() }
    }

    /// Sets room aside for the node's pods only if all of them fit. Returns why they do not.
    pub fn reserve_if_all_fit(&mut self, node: &str, rollout: &Rollout) -> Option<Wait> {
        misfit(&self.forecast()?.try_drain_where(node, rollout.evicts()))
    }

    /// Sets room aside for those that fit. Returns why the others do not.
    pub fn reserve_what_fits(&mut self, node: &str, rollout: &Rollout) -> Option<Wait> {
        misfit(&self.forecast()?.drain_where(node, rollout.evicts()))
    }

    /// The same for a node that is drained in any case, which costs nothing until another node asks.
    pub fn reserve(&mut self, node: &str, rollout: &Arc<Rollout>) {
        match self.forecast {
            Some(_) => _ = self.reserve_what_fits(node, rollout),
            None => self.under_way.push((node.into(), rollout.clone())),
        }
    }

    fn forecast(&mut self) -> Option<&mut Forecast<'a>> {
        if let Some(cluster) = self.cluster.take() {
            let forecast = self.forecast.insert(Forecast::new(cluster));
            self.under_way.iter().for_each(|(node, _)| forecast.cordon(node));
            self.under_way.iter().for_each(|(node, rollout)| _ = forecast.drain_where(node, rollout.evicts()));
        }
        self.forecast.as_mut()
    }
}

fn misfit(drain: &Drain) -> Option<Wait> {
    let stranded = drain.stranded.first()?;
    Some(Wait::new(Reason::NoPlacement, format!("pod {} has nowhere to go: {}", stranded.pod.key, stranded.refusals)))
}
