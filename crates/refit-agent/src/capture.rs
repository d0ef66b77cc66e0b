//! Runs a command, and keeps a bounded part of what it prints.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, mpsc};

use crate::process::OUTPUT_GRACE;

/// This much is kept of the beginning, and as much of the end.
const KEPT: usize = 32 << 10;

pub struct Captured {
    pub status: ExitStatus,
    /// Standard output and standard error, as they came.
    pub output: String,
}

impl Captured {
    /// How it ended, with its last words.
    pub fn summary(&self) -> String {
        let ending = self.status.code().map_or(self.status.to_string(), |code| format!("exit code {code}"));
        match self.output.lines().rfind(|line| !line.trim().is_empty()) {
            Some(line) => format!("{ending} ({})", line.trim()),
            None => ending,
        }
    }
}

pub fn capture(mut command: Command) -> io::Result<Captured> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer).spawn()?;
    // It holds the pipe's other end.
    drop(command);
    let (ends, (open, closed)) = (Shared::default(), mpsc::channel());
    let mut sink = ends.clone();
    std::thread::spawn(move || open.send(io::copy(&mut reader, &mut sink)));
    let status = child.wait()?;
    _ = closed.recv_timeout(OUTPUT_GRACE);
    let output = ends.0.lock().expect("no holder panics").text();
    Ok(Captured { status, output })
}

#[derive(Default)]
struct Ends {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    left_out: usize,
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.left_out += self.tail.drain(..self.tail.len().saturating_sub(KEPT)).count();
    }

    fn text(&mut self) -> String {
        let gap = if self.left_out > 0 { format!("\n[{} bytes left out]\n", self.left_out) } else { String::new() };
        String::from_utf8_lossy(&[&self.head, gap.as_bytes(), self.tail.make_contiguous()].concat()).into()
    }
}

#[derive(Default, Clone)]
struct Shared(Arc<Mutex<Ends>>);

impl Write for Shared {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().expect("no holder panics").push(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
