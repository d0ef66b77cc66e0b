//! A cluster, and the operator and command line pointed at it.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use http::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::control_plane::Programs;
use crate::tools::{kubernetes, oldest_kubernetes};
use crate::{AGENT_IMAGE, Client, ControlPlane, Kubelet, Parts, Process, RealNodes, objects};

pub const NAMESPACE: &str = "skyhook";

/// Fields are dropped in order: clients, then servers, then their files.
pub struct Lab {
    client: Client,
    pub control_plane: Option<ControlPlane>,
    pub real_nodes: Option<RealNodes>,
    dir: TempDir,
}

impl std::ops::Deref for Lab {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Lab {
    /// A control plane with no nodes and no CRDs.
    pub fn bare(parts: Parts) -> Result<Self> {
        Self::start(parts, kubernetes)
    }

    /// The same, of the oldest Kubernetes that Refit runs on.
    pub fn oldest(parts: Parts) -> Result<Self> {
        Self::start(parts, oldest_kubernetes)
    }

    fn start(parts: Parts, programs: Programs) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("refit-lab-").tempdir()?;
        let control_plane = Some(ControlPlane::start(dir.path(), parts, programs)?);
        let lab = Self { client: Client::new(&dir.path().join("admin"))?, control_plane, real_nodes: None, dir };
        lab.until("the API server is ready", || lab.send(Method::GET, "/readyz", None).is_ok())?;
        let group = "rbac.authorization.k8s.io";
        lab.create(&json!({
            "apiVersion": format!("{group}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": "operator"},
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"apiGroup": group, "kind": "User", "name": "operator"}],
        }))?;
        lab.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}}))?;
        Ok(lab)
    }

    /// With Refit's CRDs and simulated nodes.
    pub fn simulated(parts: Parts, nodes: usize) -> Result<(Self, Kubelet)> {
        let lab = Self::bare(parts)?;
        lab.install(refit_api::crds())?;
        lab.create_all((0..nodes).map(objects::node))?;
        let kubelet = lab.kubelet();
        Ok((lab, kubelet))
    }

    /// With real nodes named `node1` and up, and no CRDs.
    pub fn real(nodes: usize) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("refit-lab-").tempdir()?;
        let real_nodes = Some(RealNodes::start(dir.path(), nodes)?);
        Ok(Self { client: Client::new(&dir.path().join("admin"))?, control_plane: None, real_nodes, dir })
    }

    pub fn kubelet(&self) -> Kubelet {
        Kubelet::start(&self.client)
    }

    pub fn install(&self, crds: Vec<Value>) -> Result<()> {
        self.create_all(crds.clone())?;
        crds.iter().try_for_each(|crd| {
            let served =
                format!("/apis/{}/v1alpha1/{}", crd["spec"]["group"], crd["spec"]["names"]["plural"]).replace('"', "");
            self.until("the CRD is served", || !self.get(&served).is_null())
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The program, set to talk to this cluster as its administrator.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env("KUBECONFIG", self.dir().join("admin")).env("KUBECACHEDIR", self.dir().join("cache"));
        command
    }

    pub fn kubectl(&self) -> Result<Command> {
        Ok(self.command(kubernetes("kubectl")?))
    }

    /// Starts any operator that takes Skyhook's variables.
    pub fn operator(&self, program: &Path, arguments: &[&str], variables: &[(&str, &str)]) -> Result<Process> {
        let mut command = Command::new(program);
        command.args(arguments).env("KUBECONFIG", self.dir().join("operator")).envs([
            ("NAMESPACE", NAMESPACE),
            ("AGENT_IMAGE", AGENT_IMAGE),
            ("IMAGE_PULL_POLICY", "Never"),
            ("METRICS_PORT", "127.0.0.1:0"),
            ("PROBE_PORT", "127.0.0.1:0"),
            ("ENABLE_WEBHOOKS", "false"),
            ("LOG_LEVEL", "info"),
        ]);
        Process::start(command.envs(variables.iter().copied()), &self.dir().join("operator.log"))
    }

    pub fn until_available(&self, deployment: &Value) -> Result<()> {
        let path = Client::path_of(deployment);
        self.until("the Deployment is available", || {
            self.get(&path)["status"]["readyReplicas"] == deployment["spec"]["replicas"]
        })
    }

    /// Waits for the status of the current spec to pass `holds`, and returns it.
    pub fn until_status(&self, rollout: &Value, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        let mut stored = Value::Null;
        let waited = self.until("the rollout's status is as expected", || {
            stored = self.get(&Client::path_of(rollout));
            stored["status"].is_object()
                && stored["status"]["observedGeneration"] == stored["metadata"]["generation"]
                && holds(&stored["status"])
        });
        waited.with_context(|| {
            let log = std::fs::read_to_string(self.dir().join("operator.log")).unwrap_or_default();
            let last: Vec<_> = log.lines().rev().take(15).collect();
            let status = &stored["status"];
            format!(
                "status {} {} {}\nthe operator's log, newest first:\n{}",
                status["status"],
                status["nodeStatus"],
                status["waits"],
                last.join("\n")
            )
        })?;
        Ok(stored["status"].take())
    }

    pub fn until_complete(&self, rollout: &Value) -> Result<Value> {
        self.until_status(rollout, |status| status["status"] == "complete")
    }
}
