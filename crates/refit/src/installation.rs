//! What an installation lacks. What the user may not read is passed over.

use refit_api::{Flavor, Kind};
use refit_engine::{Resource, some_of};
use refit_operator::Api;
use serde_json::{Value, json};

const INSTALL: &str = "refit install --push REGISTRY | kubectl apply --server-side -f -";
const SELECTOR: [(&str, &str); 1] = [("labelSelector", "app.kubernetes.io/name=refit")];

/// Each with what would mend it.
pub async fn faults(api: &Api) -> Vec<String> {
    let mut faults = Vec::new();
    for flavor in Flavor::ALL {
        faults.extend(crd_fault(api, Kind::Rollout(flavor)).await);
    }
    faults.extend(webhook_faults(api).await);
    let Some(deployments) = read(api, &Api::query(&Api::path(Resource::Deployment, ""), &SELECTOR)).await else {
        return faults;
    };
    if items(&deployments["items"]).is_empty() {
        faults.push(format!("the operator has no Deployment; install it with: {INSTALL}"));
    }
    for deployment in items(&deployments["items"]) {
        let namespace = text(&deployment["metadata"]["namespace"]);
        let pods = read(api, &Api::query(&Api::path(Resource::Pod, &format!("{namespace}/")), &SELECTOR)).await;
        faults.extend(deployment_fault(deployment, items(&pods.unwrap_or_default()["items"])));
        faults.extend(rights_fault(api, deployment).await);
        faults.extend(read(api, &Api::path(Resource::Namespace, namespace)).await.as_ref().and_then(security_fault));
    }
    faults
}

async fn read(api: &Api, path: &str) -> Option<Value> {
    api.get(path).await.ok().flatten()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Skyhook's CRD, or an older one of Refit's, has the API server drop the fields that it does not know.
async fn crd_fault(api: &Api, kind: Kind) -> Option<String> {
    let name = format!("{}.{}", kind.plural(), kind.flavor().group());
    let crd = read(api, &format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")).await?;
    let stored = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    let wanted = kind.schema()["properties"]["spec"]["properties"].as_object()?.keys();
    let missing = some_of(wanted.filter(|field| stored[field].is_null()), 3);
    let mend = "refit crds | kubectl apply --server-side --force-conflicts -f -";
    (!missing.is_empty()).then(|| format!("the CRD {name} lacks the fields {missing}; replace it with: {mend}"))
}

/// With Skyhook's operator stopped, its webhooks refuse every write of a rollout.
async fn webhook_faults(api: &Api) -> Vec<String> {
    let mut faults = Vec::new();
    for kind in ["validating", "mutating"] {
        let (resource, name) = (format!("{kind}webhookconfigurations"), format!("skyhook-operator-{kind}-webhook"));
        if read(api, &format!("/apis/admissionregistration.k8s.io/v1/{resource}/{name}")).await.is_some() {
            faults.push(format!(
                "Skyhook's webhook remains; once its operator is stopped: kubectl delete {resource} {name}"
            ));
        }
    }
    faults
}

/// A pod that cannot start matters beside Ready ones too, as it holds up an upgrade.
fn deployment_fault(deployment: &Value, pods: &[Value]) -> Option<String> {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&deployment["metadata"][field]));
    let mut unready = pods.iter().filter(|pod| condition(pod, "Ready", "True").is_none());
    let cause = unready.find_map(pod_fault).or_else(|| condition(deployment, "ReplicaFailure", "True"));
    let is_ready = deployment["status"]["readyReplicas"].as_u64() > Some(0);
    let fault = match cause {
        _ if deployment["spec"]["replicas"] == 0 => "is scaled to 0".into(),
        Some(cause) if is_ready => format!("has a pod that does not start: {cause}"),
        Some(cause) => format!("has no Ready pod: {cause}"),
        None if is_ready => return None,
        None => format!("has no Ready pod yet; see kubectl logs -n {namespace} deployment/{name}"),
    };
    Some(format!("the operator's Deployment {namespace}/{name} {fault}"))
}

fn pod_fault(pod: &Value) -> Option<String> {
    let container = &pod["status"]["containerStatuses"][0];
    // The node controller marks the pod, and only a kubelet would mark its container.
    if container["ready"] == true {
        return Some(format!("its node {} is not Ready", text(&pod["spec"]["nodeName"])));
    }
    if let Some(last_line) = text(&container["lastState"]["terminated"]["message"]).lines().last() {
        return Some(format!("it has exited: {last_line}"));
    }
    let [reason, message] = ["reason", "message"].map(|field| text(&container["state"]["waiting"][field]));
    match reason {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" => Some(format!(
            "its node cannot pull {} ({message}); see --push and --pull-secret of refit install",
            text(&pod["spec"]["containers"][0]["image"])
        )),
        _ if message.is_empty() => condition(pod, "PodScheduled", "False"),
        _ => Some(format!("{reason}: {message}")),
    }
}

/// The condition's message, if it has that status.
fn condition(object: &Value, kind: &str, status: &str) -> Option<String> {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.find(|one| one["type"] == kind && one["status"] == status).map(|one| text(&one["message"]).into())
}

/// Asks for one right of each role that the operator is bound to.
async fn rights_fault(api: &Api, deployment: &Value) -> Option<String> {
    let namespace = text(&deployment["metadata"]["namespace"]);
    let account = text(&deployment["spec"]["template"]["spec"]["serviceAccountName"]);
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    for (verb, resource, scope) in [("patch", "nodes", ""), ("create", "pods", namespace)] {
        let review = json!({"spec": {
            "user": format!("system:serviceaccount:{namespace}:{account}"), "groups": groups,
            "resourceAttributes": {"verb": verb, "resource": resource, "namespace": scope},
        }});
        let answer = api.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review).await.ok()?;
        if answer["status"]["allowed"] != true {
            return Some(format!(
                "ServiceAccount {namespace}/{account} may not {verb} {resource}; install its roles again"
            ));
        }
    }
    None
}

fn security_fault(namespace: &Value) -> Option<String> {
    const LABEL: &str = "pod-security.kubernetes.io/enforce";
    let level = namespace["metadata"]["labels"][LABEL].as_str().filter(|level| *level != "privileged")?;
    let name = text(&namespace["metadata"]["name"]);
    let mend = format!("kubectl label --overwrite namespace {name} {LABEL}=privileged");
    Some(format!("namespace {name} is at the level {level}, which refuses the packages' pods; allow them with: {mend}"))
}
