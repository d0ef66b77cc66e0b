//! Real nodes from `node-lab.sh`, with their API server brought to a loopback port.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::control_plane::kubeconfig;
use crate::process::output;
use crate::tools::{PROGRAMS, cache, kubernetes, on_path, platform, repository};

pub const AGENT_IMAGE: &str = "localhost/refit-agent:lab";
const NEEDED: [&str; 6] = ["mmdebstrap", "unshare", "nsenter", "ip", "openssl", "jq"];

pub struct RealNodes {
    dir: PathBuf,
    /// Takes the nodes down when its input closes, which happens even if this process is killed.
    keeper: Child,
    _forwarding: Option<oneshot::Sender<()>>,
}

fn script(dir: &Path, wrapper: &[&str]) -> Result<Command> {
    let mut command = Command::new("bash");
    command.args(wrapper).arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("node-lab.sh"));
    command
        .env("LAB_DIR", dir.join("nodes"))
        .env("LAB_BIN", dir.join("bin"))
        .env("LAB_BASE", cache()?.join("node-root.tar"));
    Ok(command)
}

impl RealNodes {
    /// Why this machine cannot run them, if it cannot.
    pub fn obstacle() -> Option<String> {
        if !rustix::process::geteuid().is_root() {
            Some("real nodes need root".into())
        } else if !["unified", "memory"].iter().all(|name| Path::new("/sys/fs/cgroup").join(name).is_dir()) {
            Some("real nodes need cgroup v1 in hybrid layout".into())
        } else {
            NEEDED.iter().find(|name| on_path(name).is_none()).map(|name| format!("real nodes need {name}"))
        }
    }

    pub(crate) fn start(dir: &Path, count: usize) -> Result<Self> {
        Self::obstacle().map_or(Ok(()), |obstacle| Err(anyhow::anyhow!(obstacle)))?;
        // The nodes' root user is nobody here, and must get through to its files.
        fs::set_permissions(dir, std::os::unix::fs::PermissionsExt::from_mode(0o711))?;
        fs::create_dir(dir.join("bin"))?;
        for name in PROGRAMS {
            std::os::unix::fs::symlink(kubernetes(name)?, dir.join("bin").join(name))?;
        }
        let keeper =
            script(dir, &["-c", r#"read -r _; bash "$0" down"#])?.stdin(Stdio::piped()).process_group(0).spawn()?;
        let mut nodes = Self { dir: dir.into(), keeper, _forwarding: None };
        ensure!(script(dir, &[])?.args(["up", &count.to_string()]).status()?.success(), "the real nodes did not start");
        let port = nodes.forward()?;
        let pki = dir.join("nodes/pki");
        let cluster =
            json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority": pki.join("ca.crt")});
        let user = json!({"client-certificate": pki.join("admin.crt"), "client-key": pki.join("admin.key")});
        ["admin", "operator"].iter().try_for_each(|name| fs::write(dir.join(name), kubeconfig(&cluster, &user)))?;
        nodes.load_program(AGENT_IMAGE, &Self::static_agent()?)?;
        Ok(nodes)
    }

    /// A socket stays in the network that it was made in. So the listener is made here, and the
    /// thread that serves it moves to the lab's network to connect.
    fn forward(&mut self) -> Result<u16> {
        let network = File::open(output(script(&self.dir, &[])?.arg("netns"))?.trim())?;
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        let (port, (sender, stopped)) = (listener.local_addr()?.port(), oneshot::channel());
        listener.set_nonblocking(true)?;
        self._forwarding = Some(sender);
        std::thread::spawn(move || {
            move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let listener = TcpListener::from_std(listener)?;
                tokio::spawn(async move {
                    while let Ok((mut outside, _)) = listener.accept().await {
                        tokio::spawn(async move {
                            tokio::io::copy_bidirectional(&mut outside, &mut TcpStream::connect("127.0.0.1:443").await?)
                                .await
                        });
                    }
                });
                _ = stopped.await;
                anyhow::Ok(())
            })
        });
        Ok(port)
    }

    /// Builds the agent as it is shipped.
    pub fn static_agent() -> Result<PathBuf> {
        output(Command::new(env!("CARGO")).arg("build-agent").current_dir(repository()))?;
        let target = std::env::var_os("CARGO_TARGET_DIR").map_or("target".into(), PathBuf::from);
        Ok(repository().join(target).join("agent/refit-agent"))
    }

    /// Loads an image of one program, with the libraries that it links.
    pub fn load_program(&self, image: &str, program: &Path) -> Result<()> {
        let root = tempfile::tempdir_in(&self.dir)?;
        let entrypoint = Path::new("/").join(program.file_name().context("no program")?);
        let linked = output(Command::new("ldd").arg(program)).unwrap_or_default();
        let libraries = linked
            .split_whitespace()
            .filter(|word| word.starts_with('/'))
            .map(|path| (Path::new(path), Path::new(path)));
        for (from, to) in libraries.chain([(program, &*entrypoint)]) {
            let to = root.path().join(to.strip_prefix("/")?);
            fs::create_dir_all(to.parent().context("no folder")?)?;
            fs::copy(from, to)?;
        }
        fs::set_permissions(&root, std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        let tarball = self.dir.join("image.tar");
        output(
            script(&self.dir, &[])?
                .args(["image", image])
                .arg(root.path())
                .arg(entrypoint)
                .stdout(File::create(&tarball)?),
        )?;
        self.load(&tarball)
    }

    /// Builds the package in `folder` with `refit package build`, and loads it as `image`.
    pub fn load_package(&self, refit: &Path, folder: &Path, image: &str) -> Result<()> {
        let (tarball, busybox) = (self.dir.join("image.tar"), self.dir.join("nodes/busybox/bin/busybox"));
        let (_, arch) = platform();
        let mut build = Command::new(refit);
        build.args(["package", "build", "--arch", arch, "--tag", image]).arg(folder);
        output(build.arg("--busybox").arg(busybox).arg("--tarball").arg(&tarball))?;
        self.load(&tarball)
    }

    fn load(&self, tarball: &Path) -> Result<()> {
        output(script(&self.dir, &[])?.arg("load").arg(tarball)).map(drop)
    }

    /// Starts a registry that the nodes pull from, and returns its name on their network.
    pub fn start_registry(&self) -> Result<&'static str> {
        output(script(&self.dir, &[])?.arg("registry")).map(|_| "localhost:5000")
    }

    /// The program on the nodes' network, with kubectl at hand and the administrator's kubeconfig.
    pub fn on_network(&self, program: impl AsRef<Path>) -> Result<Command> {
        let mut command = script(&self.dir, &[])?;
        command.arg("run").arg(program.as_ref());
        Ok(command)
    }

    /// Runs a shell script as root on a node.
    pub fn shell(&self, node: &str, text: &str) -> Result<String> {
        output(script(&self.dir, &[])?.args(["exec", node, "sh", "-ec", text]))
    }
}

impl Drop for RealNodes {
    fn drop(&mut self) {
        _ = self.keeper.wait();
    }
}
