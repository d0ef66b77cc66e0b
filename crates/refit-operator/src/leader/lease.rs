//! The lease `refit-leader`, of which each namespace with an operator has one: what it says, and how it is written.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use http::Method;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use refit_api::Limit;
use serde_json::json;

use crate::api::Api;

pub(super) const NAME: &str = "refit-leader";
/// A holder that leaves its lease unchanged for this long, when it should renew it, has stopped acting.
pub(super) const DURATION: Duration = Duration::from_secs(15);

const LEASES: [&str; 3] = ["coordination.k8s.io", "v1", "leases"];
/// These two annotations name the holder that they are true of. An earlier release keeps them when it takes a lease.
const STANDBY: &str = "refit.dev/standby";
const CANDIDATE: &str = "refit.dev/candidate";
/// Annotation: [`Expired`], as JSON.
const EXPIRED: &str = "refit.dev/expired";
/// Annotation: the holder's `MAX_UNAVAILABLE`, for plans.
const MAX_UNAVAILABLE: &str = "refit.dev/max-unavailable";

/// By namespace, the [`renewal`] at which its lease was found to have expired.
pub(super) type Expired = BTreeMap<String, String>;

/// What a lease says of its holder.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// It waits for an operator in another namespace.
    Standby,
    /// It will act unless it finds that another does, or is about to.
    Candidate,
    Leader,
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// `None` if nobody holds the lease.
pub(super) fn role(lease: &Lease) -> Option<Role> {
    let holder = holder(lease)?;
    let is_marked = |key| lease.annotations().get(key).is_some_and(|marked| marked == holder);
    if is_marked(STANDBY) {
        Some(Role::Standby)
    } else if is_marked(CANDIDATE) {
        Some(Role::Candidate)
    } else {
        Some(Role::Leader)
    }
}

/// Differs after each write by an operator. It is only compared for equality, as the time is by another's clock.
pub(super) fn renewal(lease: &Lease) -> String {
    format!("{} {}", holder(lease).unwrap_or_default(), renew_time(lease))
}

fn renew_time(lease: &Lease) -> Timestamp {
    lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()).map(|time| time.0).unwrap_or_default()
}

pub(super) fn expired(lease: &Lease) -> Expired {
    lease.annotations().get(EXPIRED).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn path(namespace: &str) -> String {
    Api::path_of(LEASES, &format!("{namespace}/{NAME}"))
}

/// The leases of that name in all namespaces. RBAC allows the list by its field selector.
pub(super) async fn list_named(api: &Api, name: &str) -> Result<Vec<Lease>> {
    let (all, named) = (Api::path_of(LEASES, ""), format!("metadata.name={name}"));
    let mut leases = Vec::new();
    let keep = |json: &str| serde_json::from_str(json).map(|lease| leases.push(lease));
    api.list(&all, &[("fieldSelector", &named)], keep).await?;
    Ok(leases)
}

/// Whether the operator of this namespace has given up its lease, or has long stopped renewing it.
/// One that runs without an election promises no renewals, so this is false for it.
pub async fn is_leaderless(api: &Api, namespace: &str) -> bool {
    /// Far above the lease's own length, as the caller's clock is not the operator's.
    const SILENCE: SignedDuration = SignedDuration::from_mins(1);
    let Ok(Some(stored)) = api.get(&path(namespace)).await else { return false };
    let Ok(lease) = serde_json::from_value::<Lease>(stored) else { return false };
    if lease.spec.as_ref().is_none_or(|spec| spec.lease_duration_seconds.is_none()) {
        return false;
    }
    holder(&lease).is_none() || Timestamp::now().duration_since(renew_time(&lease)) > SILENCE
}

/// The `MAX_UNAVAILABLE` of the operator that acts, if it has one and the caller may list leases.
pub async fn max_unavailable(api: &Api) -> Option<Limit> {
    let leases = list_named(api, NAME).await.ok()?;
    let leaders = leases.iter().filter(|lease| role(lease) == Some(Role::Leader));
    leaders.max_by_key(|lease| renew_time(lease))?.annotations().get(MAX_UNAVAILABLE)?.parse().ok()
}

/// This process, as the writer of its namespace's lease.
pub(super) struct Replica {
    pub namespace: String,
    pub identity: String,
    /// `LEADER_ELECTION`: it shares the lease with no other replica, and renews it in every round.
    pub elects: bool,
    pub max_unavailable: Option<Limit>,
}

impl Replica {
    pub fn holds(&self, lease: &Lease) -> bool {
        holder(lease) == Some(&self.identity)
    }

    /// Takes or renews the lease. It fails with a conflict if the lease is no longer as `stored`.
    pub async fn write(&self, api: &Api, stored: Option<Lease>, role: Role, expired: &Expired) -> Result<()> {
        let exists = stored.is_some();
        let lease = serde_json::to_value(self.renewed(stored.unwrap_or_default(), role, expired))?;
        if exists {
            api.call(Method::PUT, &path(&self.namespace), Some(("json", &lease))).await?;
        } else {
            api.create(&Api::path_of(LEASES, &format!("{}/", self.namespace)), &lease).await?;
        }
        Ok(())
    }

    pub fn renewed(&self, mut lease: Lease, role: Role, expired: &Expired) -> Lease {
        let now = MicroTime(Timestamp::now());
        lease.metadata.name = Some(NAME.into());
        if !self.holds(&lease) {
            let transitions = lease.spec.and_then(|spec| spec.lease_transitions);
            lease.spec = Some(LeaseSpec {
                holder_identity: Some(self.identity.clone()),
                lease_duration_seconds: self.elects.then_some(DURATION.as_secs() as i32),
                acquire_time: Some(now.clone()),
                lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
                ..LeaseSpec::default()
            });
        }
        lease.spec.get_or_insert_default().renew_time = Some(now);

        let annotations = lease.annotations_mut();
        annotations.retain(|key, _| ![STANDBY, CANDIDATE, EXPIRED, MAX_UNAVAILABLE].contains(&key.as_str()));
        annotations.extend(self.max_unavailable.map(|limit| (MAX_UNAVAILABLE.into(), limit.to_string())));
        match role {
            Role::Standby => _ = annotations.insert(STANDBY.into(), self.identity.clone()),
            Role::Candidate => _ = annotations.insert(CANDIDATE.into(), self.identity.clone()),
            Role::Leader => {}
        }
        if !expired.is_empty() {
            annotations.insert(EXPIRED.into(), json!(expired).to_string());
        }
        lease
    }

    /// Clears the holder, if that is still this replica.
    pub async fn release(&self, api: &Api) -> Result<()> {
        let patch = json!([
            {"op": "test", "path": "/spec/holderIdentity", "value": self.identity},
            {"op": "remove", "path": "/spec/holderIdentity"},
        ]);
        api.send(Method::PATCH, &path(&self.namespace), Some(("json-patch+json", &patch))).await?;
        Ok(())
    }
}
