//! The right to act: one operator has it in a cluster, and none while the upstream operator runs.
//!
//! An operator may write only to its own namespace, so there is no one lease to compete for. Each writes its own and
//! reads all. It becomes a candidate, lists again, and leads only if no other is a leader or a candidate: of two that
//! write and then list, at least one sees the other. Of two candidates, the one whose namespace sorts later stands by.

mod lease;
mod rivals;
mod upstream;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use refit_engine::Settings;
use tokio::time::{sleep, timeout};

use self::lease::{Replica, Role};
pub use self::lease::{is_leaderless, max_unavailable};
use self::rivals::Rivals;
use self::upstream::Upstream;
use crate::api::Api;
use crate::fence::{Fence, GOOD_FOR, Moment};

const RETRY: Duration = Duration::from_secs(2);

/// Why this replica may not act, in words for the log.
type Obstacle = String;

pub(crate) struct Leadership {
    api: Api,
    replica: Replica,
    fence: Fence,
    rivals: Rivals,
    upstream: Upstream,
    /// The last renewal of this namespace's lease, and when it was first seen.
    own_renewal: Option<(String, Instant)>,
    /// Set before a write is sent, as one that gets no answer may still be stored.
    may_hold_lease: bool,
}

impl Leadership {
    pub fn new(api: Api, settings: &Settings, elects: bool) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_default();
        let process = refit_api::digest(&format!("{} {}", std::process::id(), Timestamp::now()));
        Self {
            api: api.with_own_queue(),
            replica: Replica {
                namespace: settings.namespace.clone(),
                identity: format!("{host}_{process}"),
                elects,
                max_unavailable: settings.max_unavailable,
            },
            fence: Fence::default(),
            rivals: Rivals::default(),
            upstream: Upstream::default(),
            own_renewal: None,
            may_hold_lease: false,
        }
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Returns once this replica is the leader.
    pub async fn acquire(&mut self) {
        let mut told = String::new();
        loop {
            let round = timeout(GOOD_FOR, self.try_to_lead()).await.context("the leases were not read in time");
            let obstacle = match round.flatten() {
                Ok(None) => return tracing::info!("acting"),
                Ok(Some(obstacle)) => obstacle,
                Err(error) => {
                    self.rivals.restart_clocks();
                    error.to_string()
                }
            };
            if obstacle != told {
                tracing::warn!(obstacle, "not acting");
                told = obstacle;
            }
            sleep(RETRY).await;
        }
    }

    /// Returns why the right to act has ended.
    pub async fn keep(&mut self) -> anyhow::Error {
        loop {
            sleep(RETRY).await;
            match timeout(GOOD_FOR / 2, self.go_on_leading()).await {
                Ok(Ok(Some(obstacle))) => {
                    self.fence.close();
                    return anyhow!(obstacle);
                }
                Ok(Ok(None)) => {}
                // The fence holds requests back meanwhile, and nobody else can take a lease on a server that is down.
                Ok(Err(error)) => tracing::warn!(%error, "the lease was not renewed"),
                Err(_) => tracing::warn!("the lease was not renewed in time"),
            }
        }
    }

    /// Stops acting, and lets the next operator start without waiting for the lease to expire.
    pub async fn release(&self) {
        self.fence.close();
        if self.may_hold_lease {
            _ = self.replica.release(&self.api).await;
        }
    }

    /// One round of a replica that does not act yet. With no obstacle, it is the leader and the fence is open.
    async fn try_to_lead(&mut self) -> Result<Option<Obstacle>> {
        let began = Moment::now();
        if let Some(obstacle) = self.upstream.obstacle(&self.api).await? {
            return Ok(Some(obstacle));
        }
        let own = self.read_leases().await?;
        if let Some(obstacle) = self.peer_obstacle(own.as_ref()) {
            return Ok(Some(self.rival_leader().unwrap_or(obstacle)));
        }
        if let Some(obstacle) = self.rival_leader().or_else(|| self.earlier_candidate()) {
            self.write(own, Role::Standby).await?;
            return Ok(Some(obstacle));
        }

        self.write(own, Role::Candidate).await?;
        let own = self.read_leases().await?;
        if let Some(obstacle) = self.rival_leader().or_else(|| self.earlier_candidate()) {
            self.write(own, Role::Standby).await?;
            return Ok(Some(obstacle));
        }
        // It may have listed before our write, so we stay a candidate until it either leads or stands by.
        if let Some(namespace) = self.rivals.first(Role::Candidate) {
            return Ok(Some(is_starting(namespace)));
        }
        if let Some(obstacle) = self.peer_obstacle(own.as_ref()) {
            return Ok(Some(obstacle));
        }
        self.write(own, Role::Leader).await?;
        self.fence.open_from(began);
        Ok(None)
    }

    /// One round of the leader. An obstacle is final.
    async fn go_on_leading(&mut self) -> Result<Option<Obstacle>> {
        let began = Moment::now();
        if let Some(obstacle) = self.upstream.obstacle(&self.api).await? {
            return Ok(Some(obstacle));
        }
        let own = self.read_leases().await?;
        if let Some(obstacle) = self.rival_leader().or_else(|| self.peer_obstacle(own.as_ref())) {
            return Ok(Some(obstacle));
        }
        let shows_a_leader = own.as_ref().and_then(lease::role) == Some(Role::Leader);
        if self.replica.elects || !shows_a_leader || self.rivals.are_owed_an_answer() {
            self.write(own, Role::Leader).await?;
            // A rival may have found the lease expired just before that write.
            self.read_leases().await?;
        }
        if let Some(obstacle) = self.rival_leader() {
            return Ok(Some(obstacle));
        }
        // A candidate stands by if it has seen our write, and leads if it has not. The next round shows which.
        if self.rivals.first(Role::Candidate).is_none() {
            self.fence.open_from(began);
        }
        Ok(None)
    }

    /// Takes in the other namespaces' leases, and returns this one's.
    async fn read_leases(&mut self) -> Result<Option<Lease>> {
        let asked = Instant::now();
        let mut leases = lease::list_named(&self.api, lease::NAME).await?;
        let is_own = |lease: &Lease| lease.metadata.namespace.as_ref() == Some(&self.replica.namespace);
        let own = leases.iter().position(is_own).map(|index| leases.remove(index));
        self.rivals.observe(&leases, &own.as_ref().map(lease::expired).unwrap_or_default(), asked);

        let renewal = own.as_ref().map(lease::renewal).unwrap_or_default();
        if self.own_renewal.as_ref().is_none_or(|(seen, _)| *seen != renewal) {
            self.own_renewal = Some((renewal, Instant::now()));
        }
        Ok(own)
    }

    async fn write(&mut self, stored: Option<Lease>, role: Role) -> Result<()> {
        self.may_hold_lease = true;
        self.replica.write(&self.api, stored, role, &self.rivals.expired()).await?;
        self.rivals.mark_answered(Instant::now());
        Ok(())
    }

    /// With an election, says so if another replica holds this namespace's lease, as it was last read.
    fn peer_obstacle(&self, own: Option<&Lease>) -> Option<Obstacle> {
        let holder = lease::holder(own?)?;
        if !self.replica.elects || holder == self.replica.identity {
            return None;
        }
        let has_expired = self.own_renewal.as_ref().is_some_and(|(_, since)| since.elapsed() >= lease::DURATION);
        (!has_expired).then(|| format!("{holder} holds the lease {}", lease::NAME))
    }

    fn rival_leader(&self) -> Option<Obstacle> {
        let namespace = self.rivals.first(Role::Leader)?;
        Some(format!("the operator in namespace {namespace} holds its lease {}; one acts in a cluster", lease::NAME))
    }

    fn earlier_candidate(&self) -> Option<Obstacle> {
        let namespace = self.rivals.first(Role::Candidate)?;
        (namespace < self.replica.namespace.as_str()).then(|| is_starting(namespace))
    }
}

fn is_starting(namespace: &str) -> Obstacle {
    format!("the operator in namespace {namespace} is starting too")
}
