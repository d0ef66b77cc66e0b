//! The revision of a set of packages: a digest of their canonical form.
//!
//! Clusters store revisions in approvals and rollbacks, so the form of an existing spec must never change.
//! `tests/revisions.rs` pins it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Duration, EnvVar, Package, PackageResources, Uninstall};
use crate::{Host, Interrupt, digest};

/// The fields here are written in this order, as `null` when they are unset. A field that is added
/// goes last, and is left out when it is unset.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Canonical<'a> {
    name: &'a Option<String>,
    version: &'a str,
    image: &'a str,
    #[serde(rename = "containerSHA")]
    container_sha: &'a Option<String>,
    agent_image_override: &'a Option<String>,
    interrupt: &'a Option<Interrupt>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    config_interrupts: &'a BTreeMap<String, Interrupt>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    config_map: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    depends_on: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    env: &'a [EnvVar],
    resources: &'a Option<PackageResources>,
    graceful_shutdown: &'a Option<Duration>,
    stage_timeout: &'a Option<Duration>,
    uninstall: &'a Option<Uninstall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    host: &'a Option<Host>,
    #[serde(skip_serializing_if = "Option::is_none")]
    skip_if_checks_pass: &'a Option<bool>,
}

fn canonical(package: &Package) -> Canonical<'_> {
    // Every field is named, so that a new one does not compile until it has its place here.
    let Package {
        name,
        version,
        image,
        container_sha,
        agent_image_override,
        interrupt,
        config_interrupts,
        config_map,
        depends_on,
        env,
        resources,
        graceful_shutdown,
        stage_timeout,
        uninstall,
        host,
        skip_if_checks_pass,
    } = package;
    Canonical {
        name,
        version,
        image,
        container_sha,
        agent_image_override,
        interrupt,
        config_interrupts,
        config_map,
        depends_on,
        env,
        resources,
        graceful_shutdown,
        stage_timeout,
        uninstall,
        host,
        skip_if_checks_pass,
    }
}

pub(super) fn of(packages: &BTreeMap<String, Package>) -> String {
    let form: BTreeMap<_, _> = packages.iter().map(|(name, package)| (name, canonical(package))).collect();
    digest(&serde_json::to_string(&form).expect("packages are plain data"))
}
