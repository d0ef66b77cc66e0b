//! The gauges of one scrape, under the names that Skyhook gave them.

use std::collections::BTreeMap;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use refit_api::{Progress, Stage, State};
use refit_engine::Gauges;
use strum::IntoEnumIterator;

pub(crate) type Labels = Vec<(String, String)>;

/// Label values are users' text, and the encoder writes them as they are.
pub(crate) fn labels(pairs: &[(&str, &str)]) -> Labels {
    let escape = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.iter().map(|(name, value)| (name.to_string(), escape(value))).collect()
}

#[derive(Default)]
pub(crate) struct Series(BTreeMap<String, (&'static str, Family<Labels, Gauge>)>);

impl Series {
    pub fn register(self, registry: &mut Registry) {
        self.0.into_iter().for_each(|(name, (help, family))| registry.register(name, help, family));
    }

    pub fn set(&mut self, name: &str, help: &'static str, pairs: &[(&str, &str)], value: usize) {
        let (_, family) = self.0.entry(name.into()).or_insert_with(|| (help, Family::default()));
        family.get_or_create(&labels(pairs)).set(value as i64);
    }

    pub fn add_rollout(&mut self, prefix: &str, gauges: &Gauges) {
        let name_label = format!("{prefix}_name");
        let mut set = |name: &str, help, pairs: &[(&str, &str)], value| {
            self.set(&format!("{prefix}_{name}"), help, &[&[(&*name_label, &*gauges.rollout)], pairs].concat(), value);
        };
        for progress in Progress::iter() {
            let status = [("status", progress.into())];
            set("status", "The rollout's status", &status, (gauges.status == progress).into());
            set("node_status_count", "Nodes by status", &status, gauges.nodes.get(&progress).copied().unwrap_or(0));
        }
        set("node_target_count", "Selected nodes", &[], gauges.nodes.values().sum());
        for package in &gauges.packages {
            let of = [("package_name", &*package.name), ("package_version", &*package.version)];
            for state in State::iter() {
                let count = package.entries.iter().filter(|entry| entry.1 == state).count();
                set(
                    "package_state_count",
                    "Nodes by the package's state",
                    &[of[0], of[1], ("state", &state.to_string())],
                    count,
                );
            }
            for stage in Stage::iter() {
                let count = package.entries.iter().filter(|entry| entry.0 == stage).count();
                set(
                    "package_stage_count",
                    "Nodes by the package's stage",
                    &[of[0], of[1], ("stage", &stage.to_string())],
                    count,
                );
            }
            set(
                "package_restarts_count",
                "Restarts over all nodes",
                &of,
                package.entries.iter().map(|entry| entry.2 as usize).sum(),
            );
        }
        for (name, strategy, status) in &gauges.compartments {
            let of = [
                ("policy_name", gauges.policy.as_deref().unwrap_or("legacy")),
                ("compartment_name", name),
                ("strategy", strategy),
            ];
            let batch = status.batch_state.clone().unwrap_or_default();
            set("rollout_matched_nodes", "Nodes in the compartment", &of, status.matched);
            set("rollout_ceiling", "The most nodes of a batch", &of, status.ceiling);
            set("rollout_in_progress", "Nodes in progress", &of, status.in_progress);
            set("rollout_completed", "Finished nodes", &of, status.completed);
            set("rollout_progress_percent", "Finished nodes, in percent", &of, status.progress_percent);
            set("rollout_current_batch", "The number of the batch", &of, batch.current_batch as usize);
            set("rollout_consecutive_failures", "Failed batches in a row", &of, batch.consecutive_failures as usize);
            set("rollout_should_stop", "Whether failures have stopped the compartment", &of, batch.should_stop.into());
        }
    }
}
