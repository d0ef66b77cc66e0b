//! The reasons for which a node waits.

use serde::{Deserialize, Serialize};

/// Why a node is not moving. Where several hold, the earliest here is the one that is shown.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[derive(strum::Display, strum::EnumIter, strum::IntoStaticStr)]
pub enum Reason {
    NodeLost,
    StageFailed,
    ImagePullFailed,
    RebootTimeout,
    DrainTimeout,
    VerificationFailed,
    CheckFailed,
    NodeStateMalformed,
    RequestRefused,
    InvalidSpec,
    DeploymentPolicyNotFound,
    RolloutStopped,
    RollbackFailed,
    NodeDeleted,
    DisruptionBudget,
    MultipleDisruptionBudgets,
    EvictionRefused,
    PodStuck,
    NonInterruptPod,
    UnmanagedPod,
    EmptyDirData,
    DrainReleased,
    NoPlacement,
    LocalVolume,
    PackageDoesNotFit,
    DependencyUninstalled,
    AwaitingRelease,
    ApprovalRequired,
    PrometheusGate,
    ObjectGate,
    NodeConditionGate,
    Freeze,
    OutsideWindow,
    TaintNotTolerated,
    NodeIgnored,
    UnsupportedOS,
    NodeNotReady,
    NodeCordoned,
    RolledBack,
    Paused,
    Disabled,
    Soak,
    MaxUnavailable,
    FailureDomain,
    ControlPlane,
    EarlierRollout,
    PullingImages,
    LoadBalancerWait,
    DrainRule,
    Surge,
    PodsTerminating,
    VolumeDetach,
    OtherPackages,
    Rebooting,
    PodPending,
    StageRunning,
    Verifying,
    DriftPersists,
    Drifted,
    Checking,
    StaleView,
    Budget,
    #[default]
    #[serde(other)]
    Batch,
}

impl Reason {
    pub fn is_failure(self) -> bool {
        use Reason::*;
        matches!(
            self,
            NodeLost
                | StageFailed
                | ImagePullFailed
                | RebootTimeout
                | DrainTimeout
                | VerificationFailed
                | CheckFailed
                | NodeStateMalformed
                | RequestRefused
        )
    }

    /// Whether this wait is news, rather than the ordinary course of a rollout.
    pub fn is_notable(self) -> bool {
        use Reason::*;
        let waits_for_others = matches!(self, FailureDomain | ControlPlane | EarlierRollout | Budget | Batch);
        let passes_by_itself = matches!(
            self,
            PullingImages
                | LoadBalancerWait
                | DrainRule
                | Surge
                | Verifying
                | PodsTerminating
                | VolumeDetach
                | OtherPackages
                | Rebooting
                | PodPending
                | StageRunning
                | Checking
                | StaleView
        );
        !waits_for_others && !passes_by_itself
    }
}
