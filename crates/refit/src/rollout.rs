//! A rollout as the commands read it.

use anyhow::{Context, Result};
use refit_api::{Flavor, Kind, Progress, Reason, Spec, Status, Wait};
use refit_engine::Resource;
use refit_operator::Api;
use refit_placement::wire;
use serde_json::Value;

pub struct Rollout {
    pub flavor: Flavor,
    pub meta: wire::Meta,
    pub spec: Spec,
    pub status: Status,
}

impl Rollout {
    pub fn read(flavor: Flavor, object: &Value) -> Self {
        fn part<T: serde::de::DeserializeOwned + Default>(value: &Value) -> T {
            T::deserialize(value).unwrap_or_default()
        }
        Self { flavor, meta: part(&object["metadata"]), spec: part(&object["spec"]), status: part(&object["status"]) }
    }

    pub fn path(&self) -> String {
        Api::path(Resource::Custom(Kind::Rollout(self.flavor)), &self.meta.name)
    }

    pub fn package(&self, name: &str) -> Result<&refit_api::Package> {
        self.spec
            .packages
            .get(name)
            .with_context(|| format!("package {name:?} not found in {} {:?}", self.flavor.kind(), self.meta.name))
    }

    /// Whether the status is about the spec as it is now.
    pub fn is_observed(&self) -> bool {
        Some(self.status.observed_generation) >= self.meta.generation
    }

    /// How many of its nodes have got that far.
    pub fn count(&self, progress: Progress) -> usize {
        self.status.node_counts.get(<&str>::from(progress)).copied().unwrap_or(0)
    }

    pub fn size(&self) -> usize {
        self.status.node_counts.values().sum()
    }

    /// The status names only the first few nodes of each wait, so a node may wait although this finds nothing.
    pub fn wait_of(&self, node: &str) -> Option<&Wait> {
        self.status.waits.iter().find(|wait| wait.nodes.iter().any(|named| named == node))
    }

    /// Whether a node fails, or the whole rollout is stopped or invalid.
    pub fn has_failed(&self) -> bool {
        let is_fatal = |reason: &str| [Reason::InvalidSpec, Reason::RolloutStopped].map(<&str>::from).contains(&reason);
        self.status.status == Some(Progress::Erroring)
            || self.status.waits.iter().any(|wait| is_fatal(wait.reason.into()))
            || self.status.condition("Ready").is_some_and(|ready| is_fatal(&ready.reason))
    }
}
