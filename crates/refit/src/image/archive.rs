//! A tar file with no times and no owners.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tar::{Builder, EntryType, Header};

pub struct Archive {
    tar: Builder<Vec<u8>>,
    /// Those that [`Self::file_in_folders`] has added.
    folders: BTreeSet<PathBuf>,
}

impl Archive {
    pub fn new() -> Self {
        Self { tar: Builder::new(Vec::new()), folders: BTreeSet::new() }
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.tar.into_inner()?)
    }

    fn header(kind: EntryType, mode: u32, size: usize) -> Header {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(size as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header
    }

    pub fn file(&mut self, path: impl AsRef<Path>, mode: u32, bytes: &[u8]) -> Result<()> {
        Ok(self.tar.append_data(&mut Self::header(EntryType::Regular, mode, bytes.len()), path, bytes)?)
    }

    /// With the folders above it, as a runtime may otherwise make them private.
    pub fn file_in_folders(&mut self, path: &Path, mode: u32, bytes: &[u8]) -> Result<()> {
        let folders: Vec<_> = path.ancestors().skip(1).filter(|folder| *folder != "").collect();
        for folder in folders.into_iter().rev() {
            if self.folders.insert(folder.into()) {
                self.folder(folder)?;
            }
        }
        self.file(path, mode, bytes)
    }

    pub fn folder(&mut self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.tar.append_data(&mut Self::header(EntryType::Directory, 0o755, 0), path, &[][..])?)
    }

    pub fn link(&mut self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        Ok(self.tar.append_link(&mut Self::header(EntryType::Symlink, 0o777, 0), path, target)?)
    }

    pub fn tree(&mut self, from: &Path, to: &Path, is_wanted: &dyn Fn(&Path) -> bool) -> Result<()> {
        let metadata = from.symlink_metadata().with_context(|| format!("cannot read {}", from.display()))?;
        if metadata.is_symlink() {
            return self.link(to, fs::read_link(from)?);
        }
        if !metadata.is_dir() {
            ensure!(metadata.is_file(), "{} is not a file, a folder or a link", from.display());
            return self.file(to, mode(&metadata), &fs::read(from)?);
        }
        self.folder(to)?;
        let mut names = fs::read_dir(from)?.map(|entry| Ok(entry?.file_name())).collect::<Result<Vec<_>>>()?;
        names.sort();
        let mut wanted = names.iter().filter(|name| is_wanted(&from.join(name)));
        wanted.try_for_each(|name| self.tree(&from.join(name), &to.join(name), &|_| true))
    }
}

/// Only what does not depend on a umask: whether it runs, and whether it is private.
fn mode(metadata: &fs::Metadata) -> u32 {
    let bits = std::os::unix::fs::PermissionsExt::mode(&metadata.permissions());
    let (is_executable, is_private) = (bits & 0o100 != 0, bits & 0o077 == 0);
    let mode = if is_executable { 0o755 } else { 0o644 };
    if is_private { mode & 0o700 } else { mode }
}
