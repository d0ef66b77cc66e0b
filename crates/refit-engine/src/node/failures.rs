//! A failing pod: what it says, how often it is tried, and when its node has failed.

use jiff::SignedDuration;
use refit_api::{Duration, Reason, State, digest};
use refit_placement::Phase;

use super::timing;
use super::work::Work;
use crate::manifest::agent_image;
use crate::package_pod::{PackagePod, Trouble};
use crate::record::Run;
use crate::rollout::Package;
use crate::wait::Wait;

impl Work<'_, '_> {
    pub fn stage_timeout(&self, package: Option<&Package>) -> Option<Duration> {
        let default = self.rollout.flavor.supervises_stages().then_some(self.cx.settings.stage_timeout);
        package.and_then(|package| package.spec.stage_timeout).or(default).filter(|timeout| !timeout.is_zero())
    }

    /// Notes a pod's failure in its run, and sets up the next attempt where the kubelet makes none.
    pub fn supervise(
        &mut self,
        run: &mut Run,
        pod: Option<&PackagePod>,
        package: Option<&Package>,
        timeout: Option<Duration>,
    ) {
        let now = self.cx.now;
        if self.is_exhausted(run) && self.shared.alarm.has_passed(self.cx.settings.keep_failed.after(run.since), now) {
            (run.failed_attempts, run.since) = (0, now);
        }
        let Some((pod, stage)) = pod.filter(|pod| !pod.terminating).zip(run.stages.first()) else { return };
        let failed =
            |cause: String| Wait::new(Reason::StageFailed, format!("{stage} of {} failed: {cause}", pod.package));
        let overdue = timeout.filter(|timeout| {
            pod.is_live() && self.shared.alarm.has_passed(timeout.after(run.since.max(pod.created)), now)
        });
        let failure = match &pod.trouble {
            _ if overdue.is_some() => overdue.map(|timeout| failed(format!("it took longer than {timeout}"))),
            Some(Trouble::Exited { container, code }) => {
                Some(failed(format!("container {container} exited with {code}")))
            }
            Some(Trouble::Rejected { reason, message }) => {
                Some(failed(format!("the kubelet ended its pod: {reason} {message}")))
            }
            Some(Trouble::Stuck { container, reason, message })
                if self.shared.alarm.has_passed(pod.stuck_since.unwrap_or(now) + timing::STUCK, now) =>
            {
                let copies = package.filter(|package| *container == format!("{}-init", package.name));
                let image = copies.map_or_else(|| agent_image(package, self.cx.settings).into(), Package::image);
                // A failing pull alternates between two reasons; the first one stays, to save writes.
                let known = run.failure.clone().filter(|failure| failure.reason == Reason::ImagePullFailed);
                match reason.contains("Image") {
                    true => known.or(Some(Wait::new(
                        Reason::ImagePullFailed,
                        format!("cannot pull image {image}: {reason} {message}"),
                    ))),
                    false => Some(failed(format!("container {container} cannot start: {reason} {message}"))),
                }
            }
            _ => None,
        };
        run.failure = failure.or(run.failure.take());
        let out_of_restarts = self.rollout.flavor.supervises_stages() && pod.restarts > self.cx.settings.backoff_limit;
        if pod.phase == Phase::Failed || overdue.is_some() || out_of_restarts && timeout.is_some() {
            let displaced = |reason: &str| ["Evicted", "Preempting"].contains(&reason);
            let blameless = matches!(&pod.trouble, Some(Trouble::Rejected { reason, .. }) if displaced(reason));
            run.failed_attempts += if blameless { 0 } else { pod.restarts.max(1) };
            run.since = now + SignedDuration::from_secs((5 << run.failed_attempts.saturating_sub(1).min(6)).min(300));
            run.id = digest(&run.id);
        }
    }

    pub fn is_exhausted(&self, run: &Run) -> bool {
        self.rollout.flavor.supervises_stages() && run.failed_attempts > self.cx.settings.backoff_limit
    }

    /// Where attempts are limited, the node has failed only once they are used up.
    pub fn final_failure<'r>(&self, run: &'r Run) -> Option<&'r Wait> {
        let retried = self.rollout.flavor.supervises_stages() && !self.is_exhausted(run);
        run.failure.as_ref().filter(|failure| !retried || failure.reason != Reason::StageFailed)
    }

    pub fn show_failure(&mut self, key: &str, run: &Run, pod: Option<&PackagePod>) {
        if let Some((entry, failure)) = self.state.0.get_mut(key).zip(run.failure.clone()) {
            entry.state = State::Erroring;
            entry.restarts = pod.map_or(0, |pod| pod.restarts).max(run.failed_attempts);
            self.wait(failure);
        }
    }
}
