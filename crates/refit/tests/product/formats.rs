//! The resets keep what a newer Refit has stored, or refuse.

use anyhow::Result;
use refit_lab::Lab;
use refit_lab::objects::{self, package, skyhook, with};
use serde_json::{Value, json};

use crate::support::*;

/// A JSON text that Refit keeps in an object.
struct Stored {
    path: &'static str,
    pointer: &'static str,
}

const LEDGER: Stored =
    Stored { path: "/api/v1/namespaces/skyhook/configmaps/refit-ledger", pointer: "/data/ledger.json" };
const RECORD: Stored = Stored { path: "/api/v1/nodes/node-01", pointer: "/metadata/annotations/refit.dev~1record_r" };

const RESET: &str = "reset r -y";
const NODE_RESET: &str = "node reset node-0. --rollout r -y";
const POLICY_RESET: &str = "deployment-policy reset r -y";

impl Stored {
    /// Null if it is absent.
    fn read(&self, lab: &Lab) -> Result<Value> {
        let object = lab.get(self.path);
        Ok(serde_json::from_str(object.pointer(self.pointer).and_then(Value::as_str).unwrap_or("null"))?)
    }

    fn add(&self, lab: &Lab, fields: Value) -> Result<()> {
        let text = with(self.read(lab)?, fields).to_string();
        let patch = json!([{"op": "replace", "path": self.pointer, "value": text}]);
        lab.send(http::Method::PATCH, self.path, Some(("json-patch+json", &patch))).map(drop)
    }
}

/// Two finished nodes. The operator is stopped, so that only the command writes.
fn finished() -> Result<Lab> {
    let (lab, _kubelet) = cluster_of((0..2).map(objects::node))?;
    let _operator = operator(&lab, &[])?;
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": {"tuning": package(json!({}))}}));
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    Ok(lab)
}

fn keeps_unknown_fields(command: &str) -> Result<()> {
    let lab = finished()?;
    for stored in [LEDGER, RECORD] {
        stored.add(&lab, json!({"fromTheFuture": {"kept": true}}))?;
    }
    expect(&lab, command, &[]);
    for stored in [LEDGER, RECORD] {
        assert_eq!(stored.read(&lab)?["fromTheFuture"], json!({"kept": true}), "{}", stored.path);
    }
    Ok(())
}

fn refuses_a_later_format(command: &str, stored: Stored) -> Result<()> {
    let lab = finished()?;
    stored.add(&lab, json!({"format": 99}))?;
    let lists =
        ["/api/v1/nodes", "/api/v1/namespaces/skyhook/configmaps", "/apis/skyhook.nvidia.com/v1alpha1/skyhooks"];
    let before = lists.map(|path| lab.list(path));
    let (code, text) = refit(&lab, command);
    assert_eq!(code, 1, "{text}");
    assert_eq!(lists.map(|path| lab.list(path)), before);
    Ok(())
}

#[test]
fn reset_keeps_unknown_fields() -> Result<()> {
    keeps_unknown_fields(RESET)
}

#[test]
fn node_reset_keeps_unknown_fields() -> Result<()> {
    keeps_unknown_fields(NODE_RESET)
}

#[test]
fn deployment_policy_reset_keeps_unknown_fields() -> Result<()> {
    keeps_unknown_fields(POLICY_RESET)
}

#[test]
fn reset_refuses_a_ledger_of_a_later_format() -> Result<()> {
    refuses_a_later_format(RESET, LEDGER)
}

#[test]
fn reset_refuses_a_record_of_a_later_format() -> Result<()> {
    refuses_a_later_format(RESET, RECORD)
}

#[test]
fn node_reset_refuses_a_record_of_a_later_format() -> Result<()> {
    refuses_a_later_format(NODE_RESET, RECORD)
}

#[test]
fn deployment_policy_reset_refuses_a_ledger_of_a_later_format() -> Result<()> {
    refuses_a_later_format(POLICY_RESET, LEDGER)
}
