//! Fixed waits, which the manual states.

use jiff::SignedDuration;
use refit_api::Duration;

/// How long a container may fail to start, as in a failing image pull, before that is a failure.
pub(super) const STUCK: SignedDuration = SignedDuration::from_secs(30);
/// How long `prePull` may take.
pub(super) const PULL: SignedDuration = SignedDuration::from_hours(1);
/// How long a node must pass `verify` without a break. A kubelet reports this often, so an older status may be stale.
pub(super) const STEADY: SignedDuration = SignedDuration::from_secs(10);
/// A pod that passes a stage sooner than this saves a write: the next result records both.
pub(super) const QUIET: SignedDuration = SignedDuration::from_secs(2);
/// How long a reboot waits for the volumes of evicted pods to detach.
pub(super) const DETACH: SignedDuration = SignedDuration::from_secs(120);
/// How long a reboot whose pod was failing is waited for once it is called off, in case its last try worked.
pub(super) const FAILING_REBOOT: SignedDuration = SignedDuration::from_secs(20);
/// A slot that is not taken up in this time is given back: the limits and gates may no longer allow it.
pub(super) const SLOT: SignedDuration = SignedDuration::from_secs(60);
/// How long an inherited reboot, which leaves no boot ID to compare, gets to take the node down.
pub(super) const INHERITED_REBOOT: SignedDuration = SignedDuration::from_secs(90);
/// How long a pod may stay Pending if no `stageTimeout` applies. Its images may be large.
pub(super) const PENDING: Duration = Duration::from_secs(3600);
/// A pod that has taken this long is given as the reason why its node waits.
pub(super) const SLOW: SignedDuration = SignedDuration::from_secs(10);
/// How long checks outside a turn may take if no `stageTimeout` applies.
pub(super) const CHECK: Duration = Duration::from_secs(600);
/// How often a first check that could not run is tried again.
pub(super) const CHECK_AGAIN: SignedDuration = SignedDuration::from_secs(60);
