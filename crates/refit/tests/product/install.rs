//! What `refit install` prints, on the oldest Kubernetes and with parts of it missing.

use anyhow::Result;
use refit_lab::objects::{self, deployment, disruption_budget, nodewright, rebooting};
use refit_lab::{Lab, NAMESPACE, Parts};
use serde_json::json;

use crate::support::*;

fn install(lab: &Lab) -> Result<()> {
    let manifest = expect(lab, "install", &[]);
    let (code, text) = run(lab.kubectl()?.args(["apply", "--server-side", "-f", "-"]), manifest.as_bytes());
    assert_eq!(code, 0, "{text}");
    refit_lab::output(lab.kubectl()?.args(["wait", "--for=condition=Established", "crd", "--all"])).map(drop)
}

/// The operator has the installed roles and no more. This Kubernetes has no `resource.k8s.io/v1`.
#[test]
fn a_rollout_runs_on_the_oldest_kubernetes() -> Result<()> {
    let lab = Lab::oldest(Parts::Controllers)?;
    assert_eq!(lab.get("/version")["minor"], "30");
    install(&lab)?;
    // No simulated node could run its pods.
    lab.delete("/apis/apps/v1/namespaces/skyhook/deployments/refit")?;
    lab.create_all((0..3).map(objects::node))?;
    let (kubelet, web) = (lab.kubelet(), deployment("web", 3, json!({})));
    lab.create_all([web.clone(), disruption_budget("web", 2)])?;
    lab.until_available(&web)?;
    let _operator = lab.operator(REFIT.as_ref(), &["operator", "--as=system:serviceaccount:skyhook:refit"], &[])?;

    let rollout = nodewright("r", json!({"updateConfig": {"maxUnavailable": 1}, "packages": rebooting()}));
    let (code, plan) = run(lab.command(REFIT).args(["plan", "-f", "-"]), rollout.to_string().as_bytes());
    assert!(code == 0 && plan.contains("3 batches"), "{plan}");
    lab.create(&rollout)?;
    lab.until_complete(&rollout)?;
    assert_clean_reboots(&kubelet, 3, 1);
    let unset = lab.create(&nodewright("unset", json!({"nodeSelectors": {"matchLabels": {"pool": null}}})));
    assert!(unset.is_err_and(|refusal| refusal.to_string().contains("a label has no value")));
    Ok(())
}

#[test]
fn status_says_what_an_installation_lacks() -> Result<()> {
    let lab = Lab::bare(Parts::Controllers)?;
    let until_said = |words: &str| lab.until(words, || refit(&lab, "status").1.contains(words));
    let kubectl = |words: &str| refit_lab::output(lab.kubectl()?.args(words.split(' ')));
    expect(&lab, "status", &["the CRDs are not installed", "the operator has no Deployment"]);
    install(&lab)?;
    until_said("skyhook/refit has no Ready pod: no nodes available")?;
    lab.create(&objects::node(0))?;
    let _kubelet = lab.kubelet();
    lab.until("nothing is amiss", || refit(&lab, "status").1 == "No rollouts\n")?;

    kubectl("delete clusterrolebinding refit")?;
    until_said("ServiceAccount skyhook/refit may not patch nodes")?;
    kubectl("scale --namespace=skyhook deployment refit --replicas=0")?;
    until_said("refit is scaled to 0")?;
    kubectl(&format!("label --overwrite namespace {NAMESPACE} pod-security.kubernetes.io/enforce=baseline"))?;
    until_said("namespace skyhook is at the level baseline")?;
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/prePull";
    kubectl(&format!(r#"patch crd skyhooks.skyhook.nvidia.com --type=json -p [{{"op":"remove","path":"{field}"}}]"#))?;
    until_said("skyhooks.skyhook.nvidia.com lacks the fields prePull")?;
    lab.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "skyhook-operator-validating-webhook"},
    }))?;
    until_said("Skyhook's webhook remains")
}
