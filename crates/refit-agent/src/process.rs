//! Runs a command, and copies its output to the container's log and to files on the host.

use std::ffi::OsString;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::files;

const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const KEPT_LOGS: usize = 5;
/// A daemon that a step leaves behind may hold its pipes open for ever.
pub const OUTPUT_GRACE: Duration = Duration::from_secs(2);
const LONGEST_LINE: u64 = 1 << 20;

pub fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string()
}

/// `<stem>-<time>.log` and its `.err` twin; or no files at all.
#[derive(Default)]
pub struct Log {
    out: Option<File>,
    err: Option<File>,
}

impl Log {
    pub fn create(stem: &Path) -> Result<Self> {
        let stamp = Timestamp::now().strftime("-%Y-%m-%d-%H%M%S").to_string();
        let dir = files::make_parent(stem).with_context(|| format!("cannot make the folder of {}", stem.display()))?;
        let name = stem.file_name().unwrap_or_default().to_string_lossy();
        let open = |extension: &str| {
            let path: PathBuf = dir.join(format!("{name}{stamp}{extension}"));
            let file = OpenOptions::new().create(true).append(true).open(&path);
            files::prune(dir, KEPT_LOGS, |other| {
                let middle = other.strip_prefix(&*name).and_then(|rest| rest.strip_suffix(extension));
                middle.is_some_and(|m| m.len() == stamp.len() && m.chars().all(|c| c == '-' || c.is_ascii_digit()))
            });
            file.with_context(|| format!("cannot write {}", path.display()))
        };
        Ok(Self { out: Some(open(".log")?), err: Some(open(".log.err")?) })
    }

    pub fn say(&self, line: &str) {
        copy(format!("{line}\n").as_bytes(), &mut io::stdout(), self.out.as_ref());
    }

    pub fn run(&self, command: &mut Command, buffer: usize) -> io::Result<ExitStatus> {
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (open, closed) = mpsc::channel();
        let file = |file: &Option<File>| file.as_ref().and_then(|file| file.try_clone().ok());
        if let (Some(out), Some(err)) = (child.stdout.take(), child.stderr.take()) {
            relay(BufReader::with_capacity(buffer, out), "[out]", io::stdout(), file(&self.out), open.clone());
            relay(BufReader::with_capacity(buffer, err), "[err]", io::stderr(), file(&self.err), open);
        }
        let status = child.wait()?;
        _ = closed.recv_timeout(OUTPUT_GRACE);
        Ok(status)
    }
}

/// A full disk or a closed log must not stop a step halfway.
fn copy(bytes: &[u8], console: &mut impl Write, file: Option<&File>) {
    _ = console.write_all(bytes);
    _ = file.map(|mut file| file.write_all(bytes));
}

fn relay(
    mut from: impl BufRead + Send + 'static,
    tag: &'static str,
    mut console: impl Write + Send + 'static,
    file: Option<File>,
    open: Sender<()>,
) {
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while from.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|read| read > 0) {
            let text = line.strip_suffix(b"\n").unwrap_or(&line);
            copy(&[format!("{tag}{} ", now()).as_bytes(), text, b"\n"].concat(), &mut console, file.as_ref());
            line.clear();
        }
        drop(open);
    });
}

/// The `PATH` of a package's steps and scripts.
pub fn search_path() -> OsString {
    std::env::var_os("PATH").unwrap_or(SYSTEM_PATH.into())
}

/// A program of the host.
pub fn find(program: &str) -> Result<PathBuf> {
    let path = format!("{}:{SYSTEM_PATH}", std::env::var("PATH").unwrap_or_default());
    let mut places = path.split(':').filter(|dir| !dir.is_empty()).map(|dir| Path::new(dir).join(program));
    places.find(|place| place.is_file()).with_context(|| format!("the host has no {program}"))
}
