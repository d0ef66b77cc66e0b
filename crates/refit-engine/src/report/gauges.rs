//! A rollout's figures, for metrics.

use std::collections::BTreeMap;

use refit_api::{CompartmentStatus, Progress, Reason, Stage, State};

use super::Survey;
use crate::admission::Pool;
use crate::stored::Account;

#[derive(Debug, Clone)]
pub struct Gauges {
    pub rollout: String,
    pub policy: Option<String>,
    pub status: Progress,
    pub nodes: BTreeMap<Progress, usize>,
    pub waits: BTreeMap<Reason, usize>,
    /// The spec names packages that have been rolled back.
    pub is_rolled_back: bool,
    pub drifted_nodes: usize,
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

impl Gauges {
    pub(crate) fn of(pool: &Pool, account: &Account) -> Self {
        let (rollout, survey) = (&pool.rollout, Survey::new(pool, account));
        let mut waits = BTreeMap::new();
        survey.waits().for_each(|waiting| *waits.entry(waiting.wait.reason).or_default() += 1);
        let packages = rollout.packages.iter().enumerate().map(|(index, package)| PackageGauges {
            name: package.name.clone(),
            version: package.spec.version.clone(),
            entries: pool.nodes().filter_map(|(_, member)| *member.shown.entries.get(index)?).collect(),
        });
        let compartments = rollout.compartments.iter().enumerate().map(|(index, compartment)| {
            let strategy = compartment.strategy.map_or("unknown", |(growth, _)| growth.into());
            (compartment.name.clone(), strategy, survey.compartment(index))
        });
        Self {
            rollout: rollout.name.clone(),
            is_rolled_back: rollout.held_rollback().is_some(),
            drifted_nodes: survey.drift().count(),
            policy: rollout.spec.policy_name().map(String::from),
            status: survey.progress(),
            nodes: survey.groups.iter().map(|(progress, nodes)| (*progress, nodes.len())).collect(),
            waits,
            packages: packages.collect(),
            compartments: compartments.collect(),
        }
    }
}
