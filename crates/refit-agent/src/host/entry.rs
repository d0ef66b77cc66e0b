//! What is at a path of the host, and how it is replaced so that a power cut leaves the old or the new.

use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use refit_api::{HostFile, digest};
use serde::{Deserialize, Serialize};
use xattr::FileExt;

/// These are signatures of the content, which the kernel makes anew.
const NOT_CARRIED_OVER: [&str; 2] = ["security.ima", "security.evm"];
const ACL: &str = "system.posix_acl_access";
const SELINUX_LABEL: &str = "security.selinux";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Absent,
    /// `content` is in base64.
    File {
        content: String,
        mode: u32,
        metadata: Metadata,
    },
    Link {
        target: PathBuf,
        metadata: Metadata,
    },
    /// A file under `/proc/sys`, which can only be written in place.
    Setting(String),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    uid: u32,
    gid: u32,
    /// The extended attributes, which include the SELinux label and ACLs.
    attributes: BTreeMap<String, Vec<u8>>,
}

impl Entry {
    /// A link is not followed.
    pub fn read(path: &Path) -> Result<Self> {
        let stat = match path.symlink_metadata() {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Self::Absent);
            }
            other => other?,
        };
        if path.starts_with("/proc/sys") {
            return Ok(Self::Setting(fs::read_to_string(path)?.trim_end_matches('\n').into()));
        }
        let metadata = Metadata { uid: stat.uid(), gid: stat.gid(), attributes: attributes(path)? };
        if stat.is_symlink() {
            Ok(Self::Link { target: fs::read_link(path)?, metadata })
        } else if stat.is_file() {
            Ok(Self::File { content: STANDARD.encode(fs::read(path)?), mode: stat.mode() & 0o7777, metadata })
        } else {
            bail!("it is a folder or a device, not a file")
        }
    }

    /// The file as it is asked for. What is not asked for stays as it is.
    pub fn with(&self, file: &HostFile) -> Result<Self> {
        let (mode, metadata) = match self {
            Self::File { mode, metadata, .. } => (*mode, metadata.clone()),
            _ => (0o644, Metadata::default()),
        };
        let mode = file.mode.as_deref().map_or(Ok(mode), |text| u32::from_str_radix(text, 8))?;
        Ok(Self::File { content: STANDARD.encode(&file.content), mode, metadata })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        // Programs that read every file of a folder pass over such a name. A later try finds it again.
        let draft = folder.join(format!(".refit-{}~", digest(&path.to_string_lossy())));
        if draft.symlink_metadata().is_ok() {
            fs::remove_file(&draft)?;
        }
        let written = match self {
            Self::Setting(value) => return Ok(fs::write(path, format!("{value}\n"))?),
            Self::Absent if path.symlink_metadata().is_err() => return Ok(()),
            Self::Absent => fs::remove_file(path).map_err(Into::into),
            Self::File { content, mode, metadata } => {
                write_draft(&draft, content, *mode, metadata).and_then(|()| Ok(fs::rename(&draft, path)?))
            }
            Self::Link { target, metadata } => {
                link_draft(&draft, target, metadata).and_then(|()| Ok(fs::rename(&draft, path)?))
            }
        };
        written.inspect_err(|_| _ = fs::remove_file(&draft))?;
        Ok(File::open(folder)?.sync_all()?)
    }
}

fn attributes(path: &Path) -> io::Result<BTreeMap<String, Vec<u8>>> {
    let names = match xattr::list(path) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(BTreeMap::new()),
        other => other?,
    };
    let names = names.filter_map(|name| name.into_string().ok());
    let kept = names.filter(|name| !NOT_CARRIED_OVER.contains(&name.as_str()));
    kept.map(|name| Ok((name.clone(), xattr::get(path, &name)?.unwrap_or_default()))).collect()
}

fn write_draft(draft: &Path, content: &str, mode: u32, metadata: &Metadata) -> Result<()> {
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(draft)?;
    file.write_all(&STANDARD.decode(content)?)?;
    // In this order: a new owner clears the set-ID bits, and an ACL changes the mode.
    fchown(&file, Some(metadata.uid), Some(metadata.gid))?;
    // It may have inherited one from its folder.
    _ = file.remove_xattr(ACL);
    for (name, value) in &metadata.attributes {
        file.set_xattr(name, value).with_context(|| format!("cannot keep its attribute {name}"))?;
    }
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file.sync_all()?)
}

fn link_draft(draft: &Path, target: &Path, metadata: &Metadata) -> Result<()> {
    symlink(target, draft)?;
    lchown(draft, Some(metadata.uid), Some(metadata.gid))?;
    if let Some(label) = metadata.attributes.get(SELINUX_LABEL) {
        xattr::set(draft, SELINUX_LABEL, label)?;
    }
    Ok(())
}
