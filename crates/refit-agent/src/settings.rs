//! What the agent reads from its environment.

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use refit_api::agent::{self, ResourceId};

pub struct Settings {
    pub id: ResourceId,
    pub copy_dir: PathBuf,
    pub root_dir: PathBuf,
    pub log_dir: PathBuf,
    pub data_dir: PathBuf,
    pub copy_resolv: bool,
    pub always_run: bool,
    pub write_logs: bool,
    pub buffer_limit: usize,
    pub ordered_in_boot: Option<String>,
    terminated: Arc<AtomicBool>,
}

impl Settings {
    pub fn from_environment(copy_dir: &str) -> Result<Self> {
        let path = |name, default: &str| env::var_os(name).map_or(default.into(), PathBuf::from);
        let switch = |name, default| env::var(name).map_or(default, |value| value.eq_ignore_ascii_case("true"));
        let id = env::var(agent::RESOURCE_ID).unwrap_or_default();
        ensure!(copy_dir.starts_with('/'), "the copy dir {copy_dir:?} is not an absolute path");
        let terminated = Arc::new(AtomicBool::new(false));
        signal_hook::flag::register(signal_hook::consts::SIGTERM, terminated.clone())?;
        Ok(Self {
            id: ResourceId::parse(&id)
                .with_context(|| format!("{} is {id:?}, not <request>_<package>_<version>", agent::RESOURCE_ID))?,
            copy_dir: copy_dir.into(),
            root_dir: path(agent::ROOT_DIR, "/etc/skyhook"),
            log_dir: path(agent::LOG_DIR, "/var/log/skyhook"),
            data_dir: path("SKYHOOK_DATA_DIR", "/skyhook-package"),
            copy_resolv: switch(agent::COPY_RESOLV, true),
            always_run: switch("OVERLAY_ALWAYS_RUN_STEP", false),
            write_logs: switch("SKYHOOK_AGENT_WRITE_LOGS", true),
            buffer_limit: env::var("SKYHOOK_AGENT_BUFFER_LIMIT")
                .ok()
                .and_then(|n| n.parse().ok())
                .unwrap_or(8192)
                .clamp(1, 1 << 24),
            ordered_in_boot: env::var(agent::BOOT_ID).ok().filter(|id| !id.is_empty()),
            terminated,
        })
    }

    /// A step that has begun may finish, but after SIGTERM no other begins.
    pub fn ensure_not_terminated(&self) -> Result<()> {
        ensure!(!self.terminated.load(Ordering::Relaxed), "stopped by SIGTERM before the next step");
        Ok(())
    }
}
