//! Copying, durable writing and pruning.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};

/// Lays `from` over `to`. Folders that exist keep their mode.
pub fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    let failed = || format!("cannot copy {} to {}", from.display(), to.display());
    if from.is_file() {
        return copy_file(from, to).with_context(failed);
    }
    if from.is_symlink() {
        let target = fs::read_link(from)?;
        _ = fs::remove_file(to);
        return std::os::unix::fs::symlink(target, to).with_context(failed);
    }
    let children = fs::read_dir(from).with_context(failed)?;
    if !to.is_dir() {
        fs::create_dir_all(to)
            .and_then(|()| fs::set_permissions(to, from.metadata()?.permissions()))
            .with_context(failed)?;
    }
    for child in children {
        let child = child?;
        copy_tree(&child.path(), &to.join(child.file_name()))?;
    }
    Ok(())
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    let contents = fs::read(from)?;
    // An earlier mode has usually put the same file there, and it may be a program that now runs.
    if fs::read(to).ok().as_ref() != Some(&contents) {
        match fs::write(to, &contents) {
            Err(error) if error.kind() == io::ErrorKind::ExecutableFileBusy => {
                fs::remove_file(to)?;
                fs::write(to, &contents)?;
            }
            other => other?,
        }
    }
    fs::set_permissions(to, from.metadata()?.permissions())
}

pub fn make_parent(path: &Path) -> io::Result<&Path> {
    let parent = path.parent().unwrap_or(Path::new("/"));
    fs::create_dir_all(parent).map(|()| parent)
}

/// The file is whole or absent after a crash, and on the disk before a reboot.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let attempt = || {
        let parent = make_parent(path)?;
        let draft = parent.join(format!(".draft-{}", std::process::id()));
        let mut file = File::create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        File::open(parent)?.sync_all()
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

/// The entries of `dir` whose names pass `wanted`, newest first.
pub fn list(dir: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.filter(|e| e.file_name().to_str().is_some_and(&wanted)).map(|e| e.path()).collect();
    paths.sort_by_cached_key(|path| std::cmp::Reverse((modified(path), path.clone())));
    paths
}

/// Keeps the newest entries. A failure to tidy up is no reason to fail a step.
pub fn prune(dir: &Path, keep: usize, wanted: impl Fn(&str) -> bool) {
    for path in list(dir, wanted).into_iter().skip(keep) {
        if let Err(error) = if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) } {
            eprintln!("warning: cannot remove {}: {error}", path.display());
        }
    }
}
