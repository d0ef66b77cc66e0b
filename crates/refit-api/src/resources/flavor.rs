//! The two API groups, and how they differ.

use refit_placement::{Effect, Taint};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Flavor {
    #[default]
    Skyhook,
    NodeWright,
}

/// The annotations that one rollout keeps on a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::AsRefStr)]
#[strum(serialize_all = "camelCase")]
pub enum NodeKey {
    NodeState,
    Status,
    Cordon,
    Version,
    DrainStart,
    DrainBlocked,
}

impl NodeKey {
    pub const ALL: [Self; 6] =
        [Self::NodeState, Self::Status, Self::Cordon, Self::Version, Self::DrainStart, Self::DrainBlocked];
}

impl Flavor {
    pub const ALL: [Self; 2] = [Self::Skyhook, Self::NodeWright];

    fn pick<T>(self, skyhook: T, nodewright: T) -> T {
        if self == Self::Skyhook { skyhook } else { nodewright }
    }

    pub fn other(self) -> Self {
        self.pick(Self::NodeWright, Self::Skyhook)
    }

    pub fn kind(self) -> &'static str {
        self.pick("Skyhook", "NodeWright")
    }

    /// Also the prefix of its metrics, and the name of its finalizer.
    pub fn singular(self) -> &'static str {
        self.pick("skyhook", "nodewright")
    }

    pub fn plural(self) -> &'static str {
        self.pick("skyhooks", "nodewrights")
    }

    pub fn group(self) -> &'static str {
        self.pick("skyhook.nvidia.com", "nodewright.nvidia.com")
    }

    pub fn api_version(self) -> String {
        self.key("v1alpha1")
    }

    /// `suffix` under this group's prefix.
    pub fn key(self, suffix: &str) -> String {
        [self.group(), "/", suffix].concat()
    }

    pub fn node_key(self, key: NodeKey, rollout: &str) -> String {
        let name = [key.as_ref(), "_", rollout].concat();
        // Only the two drain keys can outgrow an annotation's name.
        self.key(&if name.len() > 63 { crate::safe_name(63, &[&name]) } else { name })
    }

    pub fn finalizer(self) -> String {
        self.key(self.singular())
    }

    pub fn default_runtime_taint(self) -> Taint {
        Taint::new(self.group(), "runtime-required", Effect::NoSchedule)
    }

    /// What the version annotations say. Upstream's tools act on it, so it names the release that Refit follows.
    pub fn operator_version(self) -> &'static str {
        self.pick("v0.15.0+refit", "v0.22.0+refit")
    }

    pub fn drain_event(self) -> &'static str {
        self.pick("Interrupt", "Drain")
    }

    /// A tag on `image` is dropped rather than refused.
    pub fn drops_image_tags(self) -> bool {
        self == Self::Skyhook
    }

    pub fn spares_kube_system(self) -> bool {
        self == Self::Skyhook
    }

    /// A pod that tolerates every taint is not evicted.
    pub fn spares_all_that_tolerate(self) -> bool {
        self == Self::NodeWright
    }

    /// Taking `interrupt` off a finished package installs it again.
    pub fn reapplies_without_interrupt(self) -> bool {
        self == Self::Skyhook
    }

    /// Stages have a limited number of attempts and a default timeout, and a pause stops them.
    pub fn supervises_stages(self) -> bool {
        self == Self::NodeWright
    }

    /// The image's own `configmaps/` files stay visible beside the spec's.
    pub fn mounts_config_by_key(self) -> bool {
        self == Self::NodeWright
    }

    /// Nodes carry a summary label and their drain's progress.
    pub fn reports_on_nodes(self) -> bool {
        self == Self::NodeWright
    }

    /// The runtime-required taint goes with the rollout.
    pub fn owns_runtime_taint(self) -> bool {
        self == Self::NodeWright
    }
}
