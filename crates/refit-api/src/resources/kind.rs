//! The kinds of custom resource.

use super::{Flavor, crd};

/// One of the four custom resources.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Rollout(Flavor),
    Policy(Flavor),
}

/// A rollout's name is part of annotation keys, which have 63 characters after their prefix.
pub const LONGEST_ROLLOUT_NAME: usize = 53;

impl Kind {
    pub const ALL: [Self; 4] = [
        Self::Rollout(Flavor::Skyhook),
        Self::Policy(Flavor::Skyhook),
        Self::Rollout(Flavor::NodeWright),
        Self::Policy(Flavor::NodeWright),
    ];

    pub fn of(api_version: &str, kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|known| known.name() == kind && known.flavor().api_version() == api_version)
    }

    pub fn flavor(self) -> Flavor {
        let (Self::Rollout(flavor) | Self::Policy(flavor)) = self;
        flavor
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rollout(flavor) => flavor.kind(),
            Self::Policy(_) => "DeploymentPolicy",
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Rollout(flavor) => flavor.plural(),
            Self::Policy(_) => "deploymentpolicies",
        }
    }

    /// The OpenAPI schema of the whole object.
    pub fn schema(self) -> &'static serde_json::Value {
        crd::schema(self)
    }
}
