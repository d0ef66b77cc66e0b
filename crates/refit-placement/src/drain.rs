//! Which pods a drain evicts.

use crate::Pod;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DrainRules {
    pub spare_kube_system: bool,
    pub spare_daemon_sets: bool,
    pub evict_unmanaged: bool,
    pub evict_empty_dir: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    Leave,
    Evict,
    /// Left alone, and in the drain's way: the pod has no controller.
    BlockUnmanaged,
    /// Left alone, and in the drain's way: the pod has an `emptyDir`.
    BlockEmptyDir,
}

impl DrainRules {
    pub fn treatment(&self, pod: &Pod) -> Treatment {
        // A pod that tolerates the cordon could come straight back.
        if pod.tolerates_cordon() || pod.names_cordon() {
            Treatment::Leave
        } else {
            self.treatment_despite_tolerations(pod)
        }
    }

    pub fn treatment_despite_tolerations(&self, pod: &Pod) -> Treatment {
        if pod.phase.is_finished()
            || pod.mirror
            || pod.daemon && self.spare_daemon_sets
            || self.spare_kube_system && pod.identity.namespace == "kube-system"
        {
            Treatment::Leave
        } else if pod.terminating {
            Treatment::Evict
        } else if !self.evict_unmanaged && pod.identity.controller.is_none() {
            Treatment::BlockUnmanaged
        } else if !self.evict_empty_dir && pod.has_empty_dir {
            Treatment::BlockEmptyDir
        } else {
            Treatment::Evict
        }
    }
}
