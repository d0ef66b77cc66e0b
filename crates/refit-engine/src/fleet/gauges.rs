//! A rollout's figures, for metrics.

use std::collections::BTreeMap;

use refit_api::{CompartmentStatus, Progress, Reason, Stage, State};

use super::Roster;
use crate::ledger::Account;

#[derive(Debug, Clone)]
pub struct Gauges {
    pub rollout: String,
    pub policy: Option<String>,
    pub status: Progress,
    pub nodes: BTreeMap<Progress, usize>,
    pub waits: BTreeMap<Reason, usize>,
    pub packages: Vec<PackageGauges>,
    /// With the name of each one's strategy.
    pub compartments: Vec<(String, &'static str, CompartmentStatus)>,
}

#[derive(Debug, Clone)]
pub struct PackageGauges {
    pub name: String,
    pub version: String,
    /// Stage, state and restarts on each node that has the package.
    pub entries: Vec<(Stage, State, u32)>,
}

impl Roster {
    pub fn gauges(&self, account: &Account) -> Gauges {
        let rollout = &self.rollout;
        let mut waits = BTreeMap::new();
        self.waits(account).for_each(|(_, wait, _)| *waits.entry(wait.reason).or_default() += 1);
        let packages = rollout.packages.iter().enumerate().map(|(i, package)| PackageGauges {
            name: package.name.clone(),
            version: package.spec.version.clone(),
            entries: self.selected().filter_map(|(_, standing)| *standing.entries.get(i)?).collect(),
        });
        let compartments = rollout.compartments.iter().enumerate().map(|(i, compartment)| {
            let strategy = compartment.strategy.map_or("unknown", |(growth, _)| growth.into());
            (compartment.name.clone(), strategy, self.compartment_status(i, account))
        });
        let nodes = self.by_progress();
        Gauges {
            rollout: rollout.name.clone(),
            policy: rollout.spec.policy_name().map(String::from),
            status: self.progress(&nodes, account),
            nodes: nodes.into_iter().map(|(progress, nodes)| (progress, nodes.len())).collect(),
            waits,
            packages: packages.collect(),
            compartments: compartments.collect(),
        }
    }
}
