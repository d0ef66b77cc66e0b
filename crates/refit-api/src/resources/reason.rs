//! The reasons for which a node waits.

use serde::{Deserialize, Serialize};

/// Why a node is not moving, the most urgent first.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumIter, strum::IntoStaticStr)]
pub enum Reason {
    StageFailed,
    ImagePullFailed,
    RebootTimeout,
    DrainTimeout,
    NodeStateMalformed,
    RequestRefused,
    InvalidSpec,
    DeploymentPolicyNotFound,
    RolloutStopped,
    DisruptionBudget,
    MultipleDisruptionBudgets,
    EvictionRefused,
    NonInterruptPod,
    UnmanagedPod,
    EmptyDirData,
    NoPlacement,
    DependencyUninstalled,
    ApprovalRequired,
    PrometheusGate,
    NodeConditionGate,
    Freeze,
    OutsideWindow,
    TaintNotTolerated,
    NodeIgnored,
    UnsupportedOS,
    NodeNotReady,
    Paused,
    Disabled,
    Soak,
    MaxUnavailable,
    FailureDomain,
    ControlPlane,
    EarlierRollout,
    LoadBalancerWait,
    Surge,
    PodsTerminating,
    VolumeDetach,
    OtherPackages,
    Rebooting,
    Budget,
    #[default]
    #[serde(other)]
    Batch,
}

impl Reason {
    pub fn is_failure(self) -> bool {
        self <= Self::RequestRefused
    }

    /// Whether this wait is news, rather than the ordinary course of a rollout.
    pub fn is_notable(self) -> bool {
        self <= Self::MaxUnavailable
    }
}
