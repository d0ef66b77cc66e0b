//! Metadata keys of Refit's own.

/// Node annotation, followed by a rollout's name: Refit's record of that rollout on the node.
pub const RECORD: &str = "refit.dev/record_";
/// Node annotation: the labels and annotations that Refit has set for a drain, with what they replaced.
pub const MARKS: &str = "refit.dev/marks";
/// Node annotation: the last few changes to the node, and how each ended.
pub const HISTORY: &str = "refit.dev/history";
/// Node taint that steers pods away from nodes still to do.
pub const STEER_TAINT: &str = "refit.dev/pending";
/// Pod label: the ID of the attempt that the pod carries out.
pub const RUN: &str = "refit.dev/run";
/// Pod annotation: the stages that it runs, separated by commas.
pub const STAGES: &str = "refit.dev/stages";
/// Label on the ConfigMaps that the operator keeps, with what each is for.
pub const ROLE: &str = "refit.dev/role";
/// Pod annotation: what Refit had stored on the node when it ordered the pod, in case the Node is deleted.
pub const CHECKPOINT: &str = "refit.dev/checkpoint";
/// Node annotation: written to see it come back through the watch, and removed with the node's next change.
pub const WATCH_CHECK: &str = "refit.dev/watch-check";
/// Rollout annotation: `<run ID>:<batch>`, the last approval given.
pub const APPROVED: &str = "refit.dev/approved";
/// Rollout annotation: the revision that a rollback restored.
pub const ROLLBACK: &str = "refit.dev/rollback";
/// Label on a pod that a surge has detached from its ReplicaSet: the UID of its Deployment.
pub const DETACHED_FROM: &str = "refit.dev/detached-from";
/// Label on such a pod: the `pod-template-hash` that it had.
pub const TEMPLATE_HASH: &str = "refit.dev/pod-template-hash";
/// Label on a pod that only pulls images: the name of its rollout.
pub const PULLS_FOR: &str = "refit.dev/pulls-for";
/// Deployment annotation: the pod for which an earlier release has raised the replicas. It is only removed.
pub const SURGE: &str = "refit.dev/surge";
/// Annotation on a package's ConfigMap: the keys of its latest change, separated by commas.
pub const CHANGED: &str = "refit.dev/changed";
/// Annotation on a package's ConfigMap, which differs after each change of its files. A pod has the one that it was made for.
pub const EDITION: &str = "refit.dev/edition";
/// Annotation on a rollout's history of format 1: the revision that completed last.
pub const REVISION: &str = "refit.dev/revision";
/// Finalizer on a policy that a rollout names.
pub const POLICY_IN_USE: &str = "refit.dev/in-use";
/// Label on a rollout that `refit run`, `reboot` or `drain` has made: that command.
pub const ONE_OFF: &str = "refit.dev/one-off";
/// Annotation on such a rollout: the operator deletes it once it is complete. A printed manifest lacks it, since a
/// GitOps tool would make the rollout again each time, and so repeat the command.
pub const DELETE_WHEN_COMPLETE: &str = "refit.dev/delete-when-complete";
/// Label on a pod that only runs checks: the name of its rollout.
pub const CHECKS_FOR: &str = "refit.dev/checks-for";
/// Pod annotation: all the `host` packages that share the pod, separated by commas.
pub const PACKAGES: &str = "refit.dev/packages";

/// The node annotation that holds this rollout's record.
pub fn record(rollout: &str) -> String {
    format!("{RECORD}{rollout}")
}
