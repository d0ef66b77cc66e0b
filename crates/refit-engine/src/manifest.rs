//! The pods that run packages.

use std::collections::BTreeMap;
use std::sync::Arc;

use refit_api::agent::{self, Payload, ResourceId};
use refit_api::{Entry, Flavor, ImageRef, Interrupt, Stage, digest, keys, safe_name};
use refit_placement::{Node, Toleration, UNSCHEDULABLE_TAINT};
use serde_json::{Value, json};

use crate::package_pod::last_container;
use crate::rollout::Package;
use crate::{Rollout, Settings};

pub(crate) const NOT_READY_TAINT: &str = "node.kubernetes.io/not-ready";
/// What a cordon and a reboot bring, and so what every package pod must outlast.
pub(crate) const OWN_TAINTS: [&str; 3] = [UNSCHEDULABLE_TAINT, NOT_READY_TAINT, "node.kubernetes.io/unreachable"];
const ROOT_MOUNT: &str = "/root";
/// Needs only `sh`, `mkdir` and `cp`. The mounted folders are made of links, which cannot be copied twice.
const COPY: &str = r#"set -e; to="/root$SKYHOOK_DIR"; mkdir -p "$to"; cd /skyhook-package
for entry in *; do
  case $entry in
    configmaps|node-metadata)
      mkdir -p "$to/$entry"
      for file in "$entry"/* "$entry"/.[!.]*; do [ ! -e "$file" ] || cp -RLf "$file" "$to/$entry/"; done ;;
    *) cp -Rf "./$entry" "$to/" ;;
  esac
done"#;
/// A pod's annotations hold 256 KiB in all.
const LARGEST_ANNOTATED_METADATA: usize = 200 << 10;

/// All that is needed to write a pod, which is done only when it is sent.
#[derive(Debug, Clone)]
pub struct PodOrder {
    pub rollout: Arc<Rollout>,
    pub node: Arc<Node>,
    pub stages: Vec<Stage>,
    pub order: u32,
    /// With the first part of its resource ID.
    pub interrupt: Option<(Interrupt, String)>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) entry: Entry,
    pub(crate) run: String,
    pub(crate) config_map: Option<String>,
}

/// Changes when a live pod no longer matches its package or the operator's settings.
pub(crate) fn fingerprint(package: &Package, settings: &Settings) -> String {
    let spec = &package.spec;
    let agent = agent_image(Some(package), settings);
    let Settings { copy_dir_root, agent_log_root, image_pull_secret, .. } = settings;
    digest(
        &json!([package.image(), agent, spec.env, spec.resources, copy_dir_root, agent_log_root, image_pull_secret])
            .to_string(),
    )
}

pub(crate) fn agent_image<'a>(package: Option<&'a Package>, settings: &'a Settings) -> &'a str {
    let own = package.and_then(|package| package.spec.agent_image_override.as_deref());
    own.filter(|image| !image.is_empty()).unwrap_or(&settings.agent_image)
}

impl PodOrder {
    pub fn name(&self) -> String {
        let Entry { name, version, .. } = &self.entry;
        safe_name(63, &[&self.rollout.name, name, version, &self.stages[0].to_string(), &self.node.name, &self.run])
    }

    pub fn namespace(&self) -> &str {
        &self.settings.namespace
    }

    /// The pod, after the ConfigMap that it needs if the node's metadata is too large for annotations.
    pub fn manifests(&self) -> (Option<Value>, Value) {
        let Self { rollout, entry, node, settings, .. } = self;
        let package = rollout.package(&entry.name);
        let mut containers = self.containers(package);
        let mut metadata = self.metadata();
        let mut volumes = vec![json!({"name": "root-mount", "hostPath": {"path": "/"}})];
        let mut overflow = None;
        if self.interrupt.is_none() {
            let files = self.node_metadata();
            if files.values().map(String::len).sum::<usize>() > LARGEST_ANNOTATED_METADATA {
                let name = safe_name(253, &[&rollout.name, &node.name, "metadata"]);
                volumes.push(json!({"name": "node-metadata", "configMap": {"name": name}}));
                overflow = Some(json!({"apiVersion": "v1", "kind": "ConfigMap", "data": files, "metadata": {
                    "name": name, "namespace": settings.namespace, "ownerReferences": rollout.owner_reference(),
                    "labels": {rollout.flavor.key("skyhook-node-meta"): rollout.name},
                    "annotations": {
                        rollout.flavor.key("name"): rollout.name, rollout.flavor.key("Node.name"): node.name,
                    },
                }}));
            } else {
                let items = files.into_iter().map(|(file, text)| {
                    let key = format!("refit.dev/{file}");
                    metadata["annotations"][&key] = text.into();
                    json!({"path": file, "fieldRef": {"fieldPath": format!("metadata.annotations['{key}']")}})
                });
                volumes.push(json!({"name": "node-metadata", "downwardAPI": {"items": items.collect::<Vec<_>>()}}));
            }
            volumes.extend(
                self.config_map.iter().map(|name| json!({"name": "package-config", "configMap": {"name": name}})),
            );
        }
        let reboots = self.interrupt.as_ref().is_some_and(|(interrupt, _)| interrupt.is_reboot());
        let grace = package.and_then(|package| package.spec.graceful_shutdown).filter(|_| self.interrupt.is_none());
        let last = containers.pop();
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {
            "nodeName": node.name,
            "restartPolicy": if rollout.flavor.supervises_stages() && !reboots { "Never" } else { "OnFailure" },
            "hostPID": true,
            "hostNetwork": true,
            "automountServiceAccountToken": false,
            "terminationGracePeriodSeconds": grace.map(|grace| grace.secs()),
            "imagePullSecrets": settings.image_pull_secret.iter().map(|name| json!({"name": name})).collect::<Vec<_>>(),
            "tolerations": self.tolerations(),
            "volumes": volumes,
            "initContainers": containers,
            "containers": [last],
        }});
        (overflow, pod)
    }

    fn metadata(&self) -> Value {
        let Self { rollout, entry, .. } = self;
        let key = |suffix| rollout.flavor.key(suffix);
        let mut purpose = json!({
            "name": entry.name, "version": entry.version, "skyhook": rollout.name, "stage": self.stages[0],
            "image": entry.image,
        });
        if !entry.container_sha.is_empty() {
            purpose["containerSHA"] = entry.container_sha.as_str().into();
        }
        let stages: Vec<_> = self.stages.iter().map(Stage::to_string).collect();
        let mut labels = json!({
            key("name"): rollout.name, key("package"): format!("{}-{}", entry.name, entry.version), keys::RUN: self.run,
        });
        if self.interrupt.is_some() {
            labels[key("interrupt")] = "True".into();
        }
        if rollout.flavor == Flavor::NodeWright {
            let node = &self.node.name;
            labels[key("stage")] = stages[0].as_str().into();
            labels[key("node")] = if node.len() <= 63 { node.clone() } else { safe_name(63, &[node]) }.into();
            labels[key("generation")] = rollout.generation.to_string().into();
        }
        json!({
            "name": self.name(), "namespace": self.settings.namespace, "labels": labels,
            "annotations": {key("package"): purpose.to_string(), keys::STAGES: stages.join(",")},
            "ownerReferences": rollout.owner_reference(),
        })
    }

    fn containers(&self, package: Option<&Package>) -> Vec<Value> {
        let Self { rollout, settings, entry: Entry { name, version, .. }, .. } = self;
        let root = format!("{}/{}", settings.copy_dir_root.trim_end_matches('/'), rollout.name);
        let copy_dir = format!("{root}/{name}-{version}-{}-{}", rollout.uid, rollout.generation);
        let request = match &self.interrupt {
            Some((_, serial)) => serial.clone(),
            None => format!("{}-{}-{}", rollout.name, rollout.uid, rollout.generation),
        };
        let fixed = [
            (agent::LOG_DIR, format!("{}/{}", settings.agent_log_root.trim_end_matches('/'), rollout.name)),
            (agent::ROOT_DIR, root),
            (agent::COPY_RESOLV, "false".into()),
            (agent::RESOURCE_ID, ResourceId { request, package: name.clone(), version: version.clone() }.to_string()),
            (agent::NODE_ORDER, self.order.to_string()),
        ];
        let steps = package.filter(|_| self.interrupt.is_none());
        let own = steps
            .iter()
            .flat_map(|p| &p.spec.env)
            .filter(|variable| fixed.iter().all(|(name, _)| *name != variable.name));
        let boot = self
            .interrupt
            .iter()
            .filter(|(interrupt, _)| interrupt.is_reboot())
            .map(|_| (agent::BOOT_ID, self.node.boot_id.clone()));
        let fixed_env = fixed.iter().cloned().chain(boot).map(|(name, value)| json!({"name": name, "value": value}));
        let env: Vec<_> = own.map(|variable| json!(variable)).chain(fixed_env).collect();
        let amounts = match steps {
            Some(package) => package.spec.resources.as_ref().and_then(|resources| resources.amounts().ok()?),
            None => Some(["500m", "500m", "256Mi", "256Mi"].map(String::from)),
        };
        let resources = amounts.map(|[cpu, cpu_limit, memory, memory_limit]| {
            json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": cpu_limit, "memory": memory_limit}})
        });
        let container = |name: String, image: &str, default_policy: &str| {
            json!({
                "name": name, "image": image, "resources": resources, "volumeMounts": self.mounts(steps),
                "imagePullPolicy": settings.image_pull_policy.as_deref().unwrap_or(default_policy),
                "securityContext": {"privileged": true},
            })
        };
        let agent = |name: String, args: Value| {
            let mut agent = container(name, agent_image(package, settings), "IfNotPresent");
            (agent["args"], agent["env"]) = (args, json!(env));
            agent
        };
        if let Some((interrupt, _)) = &self.interrupt {
            return vec![agent(
                "interrupt".into(),
                json!(["interrupt", ROOT_MOUNT, copy_dir, Payload::new(interrupt).encode()]),
            )];
        }
        let copy = steps.map(|package| {
            let policy = if package.sha.is_empty() { "Always" } else { "IfNotPresent" };
            let mut copy = container(format!("{name}-init"), &package.image(), policy);
            (copy["command"], copy["args"]) = (json!(["/bin/sh"]), json!(["-c", COPY]));
            copy["env"] = json!([{"name": "SKYHOOK_DIR", "value": copy_dir}]);
            copy
        });
        let modes = self.stages.iter().flat_map(|stage| {
            [
                agent(format!("{name}-{stage}"), json!([stage, ROOT_MOUNT, copy_dir])),
                agent(last_container(name, *stage), json!([format!("{stage}-check"), ROOT_MOUNT, copy_dir])),
            ]
        });
        copy.into_iter().chain(modes).collect()
    }

    fn mounts(&self, steps: Option<&Package>) -> Vec<Value> {
        let mut mounts =
            vec![json!({"name": "root-mount", "mountPath": ROOT_MOUNT, "mountPropagation": "HostToContainer"})];
        let Some(package) = steps else { return mounts };
        mounts.push(json!({"name": "node-metadata", "mountPath": "/skyhook-package/node-metadata"}));
        let dir = "/skyhook-package/configmaps";
        if self.rollout.flavor.mounts_config_by_key() {
            let keys = package.config.keys();
            mounts.extend(
                keys.map(|key| json!({"name": "package-config", "mountPath": format!("{dir}/{key}"), "subPath": key})),
            );
        } else if self.config_map.is_some() {
            mounts.push(json!({"name": "package-config", "mountPath": dir}));
        }
        mounts
    }

    fn node_metadata(&self) -> BTreeMap<&'static str, String> {
        let packages = self.rollout.packages.iter().map(|Package { name, spec, repository, .. }| {
            let mut item = json!({
                "name": name, "version": spec.version, "image": repository,
                "agentImageOverride": spec.agent_image_override,
                "interrupt": spec.interrupt,
                "configInterrupts": Some(&spec.config_interrupts).filter(|all| !all.is_empty()),
            });
            item.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            (name.clone(), item)
        });
        let agent_version = ImageRef::parse(&self.settings.agent_image).tag.unwrap_or_default();
        let annotations = self.node.annotations.iter().filter(|(key, _)| !key.starts_with(keys::RECORD));
        BTreeMap::from([
            ("labels.json", json!(self.node.labels).to_string()),
            ("annotations.json", json!(annotations.collect::<BTreeMap<_, _>>()).to_string()),
            (
                "packages.json",
                json!({"agentVersion": agent_version, "packages": packages.collect::<Value>()}).to_string(),
            ),
        ])
    }

    fn tolerations(&self) -> Vec<Toleration> {
        let Self { rollout, settings, node, .. } = self;
        let present = node.taints.iter().filter(|taint| settings.is_runtime_taint(taint)).cloned();
        let runtime =
            settings.runtime_taints(rollout.flavor).into_iter().chain(present).map(|t| Toleration::of_taint(&t));
        let own = rollout.spec.additional_tolerations.iter().flat_map(|toleration| toleration.portable(&node.taints));
        OWN_TAINTS.map(Toleration::of_key).into_iter().chain(runtime).chain(own).fold(
            Vec::new(),
            |mut unique, toleration| {
                if !unique.contains(&toleration) {
                    unique.push(toleration);
                }
                unique
            },
        )
    }
}
