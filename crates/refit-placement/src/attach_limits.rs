//! How many volumes each CSI driver can attach to a node.

use foldhash::HashSet;

use crate::cluster::Slot;
use crate::storage::Attachable;
use crate::{Cluster, Node, Pod, Refusal, wire};

/// A CSINode, cut down to the drivers that have a limit.
#[derive(Debug, Clone, PartialEq)]
pub struct AttachLimits(Vec<(String, usize)>);

impl From<wire::CsiNode> for AttachLimits {
    fn from(node: wire::CsiNode) -> Self {
        let drivers = node.spec.drivers.into_iter().flatten();
        Self(drivers.filter_map(|driver| Some((driver.name, driver.allocatable.count?))).collect())
    }
}

/// An ephemeral volume stands in for the one that the pod's replacement will get.
pub(crate) fn volumes_of<'a>(cluster: &'a Cluster, pod: &'a Pod) -> impl Iterator<Item = &'a Attachable> {
    let claims = pod.claims.iter().chain(&pod.ephemeral_claims);
    claims.filter_map(|claim| cluster.volume_of(claim).ok()?.attachable.as_ref())
}

/// A volume that another pod uses there needs no place. One that is only attached counts twice, as in the scheduler.
pub(crate) fn refusal(cluster: &Cluster, wanted: &HashSet<&Attachable>, slot: &Slot, node: &Node) -> Option<Refusal> {
    if wanted.is_empty() {
        return None;
    }
    let limits = cluster.attach_limits.get(&node.name)?;
    let attached = cluster.attachments.get(&node.name).into_iter().flatten();
    let attached = attached.filter_map(|volume| cluster.volumes.get(volume)?.attachable.as_ref());
    let in_use: HashSet<_> = slot.pods.iter().flat_map(|pod| volumes_of(cluster, pod)).collect();
    let present: HashSet<_> = in_use.iter().copied().chain(attached).collect();
    limits.0.iter().find_map(|(driver, limit)| {
        let new = wanted.difference(&in_use).filter(|volume| volume.driver == *driver).count();
        let old = present.iter().filter(|volume| volume.driver == *driver).count();
        (new > 0 && old + new > *limit).then(|| Refusal::AttachLimit(driver.clone()))
    })
}
