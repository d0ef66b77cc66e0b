//! A throwaway root, with its own namespaces and stand-ins for `reboot`, `systemctl` and `modprobe`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const NAMESPACES: [&str; 8] = ["--user", "--map-root-user", "--mount", "--pid", "--fork", "--uts", "--ipc", "--net"];

pub struct Host {
    pub root: tempfile::TempDir,
    pub id: String,
}

/// Skips the test where the kernel gives this user no namespaces.
macro_rules! host {
    () => {
        match $crate::root::Host::new() {
            Some(host) => host,
            None => {
                assert!(std::env::var_os("REFIT_NO_SKIPS").is_none(), "needs user namespaces");
                // Unlike `eprintln!`, this is shown for a test that passes.
                return std::io::Write::write_all(&mut std::io::stderr(), b"skipped: needs user namespaces\n").unwrap();
            }
        }
    };
}

pub(crate) use host;

impl Host {
    pub fn new() -> Option<Self> {
        Command::new("unshare").args(NAMESPACES).arg("true").output().ok().filter(|output| output.status.success())?;
        let host = Self { root: tempfile::tempdir().unwrap(), id: "sh-uid-1_tune_1.0.0".into() };
        let linked = String::from_utf8(Command::new("ldd").arg("/bin/sh").output().unwrap().stdout).unwrap();
        for file in linked.split_whitespace().filter(|word| word.starts_with('/')).chain(["/bin/sh"]) {
            fs::create_dir_all(host.path(file).parent().unwrap()).unwrap();
            fs::copy(file, host.path(file)).unwrap();
        }
        for name in ["reboot", "systemctl", "service", "sysctl", "modprobe"] {
            let path = format!("/sbin/{name}");
            host.write(&path, &format!("#!/bin/sh\necho {name} \"$@\" >>/calls\n[ ! -e \"/broken-$2\" ]"));
            fs::set_permissions(host.path(&path), fs::Permissions::from_mode(0o755)).unwrap();
        }
        host.write("/dev/null", "");
        host.write("/proc/sys/kernel/random/boot_id", "first\n");
        Some(host)
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(&path[1..])
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub fn count(&self, dir: &str) -> usize {
        fs::read_dir(self.path(dir)).unwrap().count()
    }

    /// The agent, which writes its report to `/report`. Killing the command ends all that it has started.
    pub fn command(&self, mode: &str, copy_dir: &Path) -> Command {
        self.command_under(&[], mode, copy_dir)
    }

    /// `wrapper` runs in the agent's namespaces, and starts it.
    pub fn command_under(&self, wrapper: &[&str], mode: &str, copy_dir: &Path) -> Command {
        let mut command = Command::new("unshare");
        command.args(NAMESPACES).arg("--kill-child").args(wrapper).arg(env!("CARGO_BIN_EXE_refit-agent"));
        command.arg(mode).arg(self.root.path()).arg(copy_dir);
        command.env("SKYHOOK_RESOURCE_ID", &self.id).env("SKYHOOK_ROOT_DIR", "/state").env("SKYHOOK_LOG_DIR", "/logs");
        command.env("COPY_RESOLV", "false").env("REFIT_REPORT", self.path("/report"));
        command
    }
}
