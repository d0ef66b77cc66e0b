//! etcd, the API server and, where wanted, the scheduler and the controllers, on loopback.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::process::{Process, free_port};

/// The node lifecycle controller is left out: simulated nodes send no heartbeats.
const CONTROLLERS: &str = "deployment,replicaset,statefulset,job,resource-claim-controller,disruption,garbagecollector";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Parts {
    ApiServer,
    Scheduler,
    /// The scheduler too.
    Controllers,
}

/// Gives the path of each program by its name.
pub(crate) type Programs = fn(&str) -> Result<PathBuf>;

pub struct ControlPlane {
    programs: Programs,
    clients: Vec<Process>,
    servers: Vec<Process>,
    dir: PathBuf,
    ports: [u16; 3],
}

impl ControlPlane {
    /// Writes a kubeconfig for each of the users `admin` and `operator`, under that name.
    pub(crate) fn start(dir: &Path, parts: Parts, programs: Programs) -> Result<Self> {
        let mut plane = Self {
            programs,
            clients: Vec::new(),
            servers: Vec::new(),
            dir: dir.into(),
            ports: [(); 3].map(|()| free_port()),
        };
        let key = rcgen::KeyPair::generate()?;
        fs::write(dir.join("accounts.key"), key.serialize_pem())?;
        fs::write(dir.join("accounts.pub"), key.public_key_pem())?;
        let mut tokens = String::new();
        // Only `system:masters` is exempt from the server's flow control, so the operator is not in it.
        for (user, group) in [("admin", "system:masters"), ("operator", "operators")] {
            let token = refit_api::sha256(format!("{user}{}", key.serialize_pem()).as_bytes());
            tokens += &format!("{token},{user},{user},{group}\n");
            let cluster = json!({
                "server": format!("https://127.0.0.1:{}", plane.ports[2]),
                "certificate-authority": dir.join("apiserver.crt"),
            });
            fs::write(dir.join(user), kubeconfig(&cluster, &json!({"token": token})))?;
        }
        fs::write(dir.join("tokens.csv"), tokens)?;
        let writes = json!({
            "level": "Metadata", "users": ["operator"],
            "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        });
        let audit = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [writes],
        });
        fs::write(dir.join("audit.json"), audit.to_string())?;
        plane.start_servers()?;

        let common = format!(
            "--kubeconfig={} --leader-elect=false --secure-port=0 --kube-api-qps=500 --kube-api-burst=500",
            dir.join("admin").display()
        );
        if parts >= Parts::Scheduler {
            plane.clients.push(plane.spawn("kube-scheduler", &common)?);
        }
        if parts >= Parts::Controllers {
            let flags =
                format!("{common} --controllers={CONTROLLERS} --flex-volume-plugin-dir={}", dir.join("flex").display());
            plane.clients.push(plane.spawn("kube-controller-manager", &flags)?);
        }
        Ok(plane)
    }

    fn spawn(&self, name: &str, flags: &str) -> Result<Process> {
        let flags = flags.split(" --").map(|flag| format!("--{}", flag.trim().trim_start_matches("--")));
        Process::start(Command::new((self.programs)(name)?).args(flags), &self.dir.join(format!("{name}.log")))
    }

    fn start_servers(&mut self) -> Result<()> {
        let ([etcd, peer, api], dir) = (self.ports, self.dir.display());
        let (etcd_url, peer_url) = (format!("http://127.0.0.1:{etcd}"), format!("http://127.0.0.1:{peer}"));
        let etcd_flags = format!(
            "--data-dir={dir}/etcd --unsafe-no-fsync --quota-backend-bytes=8000000000 --log-level=warn \
             --listen-client-urls={etcd_url} \
             --advertise-client-urls={etcd_url} --listen-peer-urls={peer_url} --initial-advertise-peer-urls={peer_url} \
             --initial-cluster=default={peer_url}"
        );
        let api_flags = format!(
            "--etcd-servers={etcd_url} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={api} \
             --cert-dir={dir} \
             --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --allow-privileged \
             --authorization-mode=RBAC \
             --token-auth-file={dir}/tokens.csv --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file={dir}/accounts.pub --service-account-signing-key-file={dir}/accounts.key \
             --disable-admission-plugins=ServiceAccount,TaintNodesByCondition --audit-policy-file={dir}/audit.json \
             --audit-log-path={dir}/audit.log --audit-log-maxsize=4000"
        );
        for (name, flags, port) in [("etcd", etcd_flags, etcd), ("kube-apiserver", api_flags, api)] {
            let (process, began) = (self.spawn(name, &flags)?, Instant::now());
            while TcpStream::connect(("127.0.0.1", port)).is_err()
                || port == api && !self.dir.join("apiserver.key").exists()
            {
                ensure!(
                    !process.has_exited() && began.elapsed().as_secs() < 120,
                    "{name} did not start:\n{}",
                    process.log()
                );
                std::thread::sleep(Duration::from_millis(50));
            }
            self.servers.insert(0, process);
        }
        Ok(())
    }

    /// Kills etcd and the API server, and starts them on the same data. Every watch expires.
    pub fn restart(&mut self) -> Result<()> {
        self.servers.clear();
        self.start_servers()
    }

    /// `<verb> <resource>` and the response code of each write by the user `operator`.
    pub fn operator_writes(&self) -> Vec<(String, u64)> {
        let log = fs::read_to_string(self.dir.join("audit.log")).unwrap_or_default();
        let write = |event: serde_json::Value| {
            let [verb, resource, part] =
                [&event["verb"], &event["objectRef"]["resource"], &event["objectRef"]["subresource"]]
                    .map(|v| v.as_str().unwrap_or_default());
            (
                format!("{verb} {resource}/{part}").trim_end_matches('/').to_owned(),
                event["responseStatus"]["code"].as_u64().unwrap_or(0),
            )
        };
        log.lines().flat_map(serde_json::from_str).map(write).collect()
    }
}

pub(crate) fn kubeconfig(cluster: &serde_json::Value, user: &serde_json::Value) -> String {
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
        "clusters": [{"name": "lab", "cluster": cluster}], "users": [{"name": "lab", "user": user}],
    });
    config.to_string()
}
