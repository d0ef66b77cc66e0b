//! Whether a node's pods have somewhere to go, beside those of the nodes that are out already.

use std::sync::Arc;

use refit_placement::{Cluster, Drain, Forecast};

use crate::Rollout;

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

    pub fn drain(&mut self, node: &str, rollout: &Rollout, regardless: bool) -> Drain {
        if let Some(cluster) = self.cluster.take() {
            let forecast = self.forecast.insert(Forecast::new(cluster));
            self.under_way.iter().for_each(|(node, _)| forecast.cordon(node));
            self.under_way.iter().for_each(|(node, rollout)| _ = forecast.drain(node, &rollout.drain_rules()));
        }
        let drain = if regardless { Forecast::drain } else { Forecast::try_drain };
        self.forecast.as_mut().map(|forecast| drain(forecast, node, &rollout.drain_rules())).unwrap_or_default()
    }

    pub fn reserve(&mut self, node: &str, rollout: &Arc<Rollout>) {
        match self.forecast {
            Some(_) => _ = self.drain(node, rollout, true),
            None => self.under_way.push((node.into(), rollout.clone())),
        }
    }
}
