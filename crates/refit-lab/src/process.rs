//! Child processes that end with the lab, however the lab ends.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

/// The shell waits for its input to close, which happens even if this process is killed.
const KEEPER: &str = r#""$@" </dev/null >&2 & echo $!; read -r _; kill -KILL $! 2>/dev/null; wait 2>/dev/null"#;

pub struct Process {
    keeper: Child,
    pid: Pid,
    log: PathBuf,
}

impl Process {
    pub fn start(command: &Command, log: &Path) -> Result<Self> {
        let mut keeper = Command::new("sh");
        keeper.args(["-c", KEEPER, "sh"]).arg(command.get_program()).args(command.get_args());
        keeper.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        keeper
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::options().create(true).append(true).open(log)?);
        let mut keeper = keeper.process_group(0).spawn()?;
        let mut pid = String::new();
        BufReader::new(keeper.stdout.take().context("no pipe")?).read_line(&mut pid)?;
        Ok(Self { keeper, pid: Pid::from_raw(pid.trim().parse()?).context("no process ID")?, log: log.into() })
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid, signal)?)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    /// The fields of `/proc/PID/stat` from the state on.
    fn stat(&self) -> Vec<String> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid.as_raw_nonzero())).unwrap_or_default();
        stat.rsplit(')').next().unwrap_or_default().split_whitespace().map(String::from).collect()
    }

    pub fn has_exited(&self) -> bool {
        self.stat().first().map_or(rustix::process::test_kill_process(self.pid).is_err(), |state| state == "Z")
    }

    pub fn cpu_seconds(&self) -> f64 {
        self.stat().iter().skip(11).take(2).flat_map(|ticks| ticks.parse::<f64>()).sum::<f64>() / 100.0
    }

    pub fn peak_mib(&self) -> Option<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid.as_raw_nonzero())).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim().trim_end_matches(" kB").parse::<f64>().ok()? / 1024.0)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.keeper.wait();
    }
}

/// A loopback port below the range that the kernel hands to outgoing connections.
pub fn free_port() -> u16 {
    static GIVEN: std::sync::Mutex<Vec<u16>> = std::sync::Mutex::new(Vec::new());
    let mut given = GIVEN.lock().expect("no holder panics");
    let mut ports = std::iter::repeat_with(|| fastrand::u16(12_000..32_000));
    let port = ports
        .find(|port| !given.contains(port) && TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("the search has no end");
    given.push(port);
    port
}

/// The command's standard output, or an error with all that it printed.
pub fn output(command: &mut Command) -> Result<String> {
    let result = command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let [out, err] = [result.stdout, result.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(result.status.success(), "{command:?} failed:\n{out}{err}");
    Ok(out)
}
