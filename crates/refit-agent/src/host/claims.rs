//! What packages have replaced on this host, so that it can be put back.
//!
//! A path has one claim, whichever rollout made it. A package that takes a path over from another keeps the first
//! original, so a file can move between packages in any order. A claim is on the disk before its path is changed, and
//! goes only once the original is back.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use refit_api::sha256;
use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::files;
use crate::settings::Settings;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    path: PathBuf,
    owner: String,
    original: Entry,
    /// The folders that were missing, the deepest first.
    made_folders: Vec<PathBuf>,
}

pub struct Claims {
    dir: PathBuf,
    owner: String,
    _lock: File,
}

/// `<rollout>_<package>`.
pub fn owner(settings: &Settings) -> String {
    rollout_prefix(settings) + &settings.id.package
}

fn rollout_prefix(settings: &Settings) -> String {
    format!("{}_", settings.root_dir.file_name().unwrap_or_default().to_string_lossy())
}

/// It lies beside the rollouts' folders, under a name that no rollout can have.
fn dir(settings: &Settings) -> PathBuf {
    settings.root_dir.with_file_name("_claims")
}

/// The same for each way to spell a path, as `/lib` may be a link to `/usr/lib`. Its last part is not followed.
pub fn real_path(path: &Path) -> PathBuf {
    let through = |folder: &Path| Some(folder.canonicalize().ok()?.join(path.strip_prefix(folder).ok()?));
    path.ancestors().skip(1).find_map(through).unwrap_or_else(|| path.into())
}

/// The paths that the rollout's packages have replaced and have yet to give back, each with its package.
pub fn of_rollout(settings: &Settings) -> Result<Vec<(PathBuf, String)>> {
    let prefix = rollout_prefix(settings);
    let with_package = |claim: Claim| Some((claim.path, claim.owner.strip_prefix(&prefix)?.into()));
    Ok(read_all(&dir(settings))?.into_iter().filter_map(with_package).collect())
}

fn read(file: &Path) -> Result<Claim> {
    let read = || anyhow::Ok(serde_json::from_slice(&fs::read(file)?)?);
    read().with_context(|| format!("cannot read the claim {}", file.display()))
}

/// Deeper paths come first, so that their folders can go with the others.
fn read_all(dir: &Path) -> Result<Vec<Claim>> {
    let files = files::list(dir, |name| name.ends_with(".json"));
    let mut claims = files.iter().map(|file| read(file)).collect::<Result<Vec<_>>>()?;

    claims.sort_by(|a, b| b.path.cmp(&a.path));
    Ok(claims)
}

impl Claims {
    /// Waits until no other package is changing any.
    pub fn lock(settings: &Settings) -> Result<Self> {
        let dir = dir(settings);
        let lock = || {
            files::make_parent(&dir)?;
            // The originals may be secret.
            DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
            dir.ancestors().try_for_each(|folder| File::open(folder)?.sync_all())?;
            let lock = File::open(&dir)?;
            lock.lock().map(|()| lock)
        };
        let _lock = lock().with_context(|| format!("cannot use {}", dir.display()))?;
        Ok(Self { dir, owner: owner(settings), _lock })
    }

    fn file_of(&self, path: &Path) -> PathBuf {
        self.dir.join(sha256(path.as_os_str().as_encoded_bytes()) + ".json")
    }

    pub fn replace(&self, path: &Path, new: &Entry) -> Result<()> {
        let path = &real_path(path);
        let (file, present) = (self.file_of(path), Entry::read(path)?);
        anyhow::ensure!(
            present != Entry::Absent || !matches!(new, Entry::Setting(_)),
            "the kernel has no such setting"
        );
        let missing = path.ancestors().skip(1).take_while(|folder| !folder.exists());
        let claim = match file.exists() {
            true => read(&file)?,
            false => Claim {
                path: path.into(),
                owner: String::new(),
                original: present.clone(),
                made_folders: missing.map(PathBuf::from).collect(),
            },
        };
        if claim.owner != self.owner {
            files::write(&file, &serde_json::to_string(&Claim { owner: self.owner.clone(), ..claim })?)?;
        }
        if present != *new {
            files::make_parent(path)?;
            new.write(path)?;
            println!("Changed {}", path.display());
        }
        Ok(())
    }

    pub fn give_back_all_but(&self, kept: &BTreeSet<PathBuf>) -> Result<()> {
        let mut claims = read_all(&self.dir)?;
        claims.retain(|claim| claim.owner == self.owner && !kept.contains(&claim.path));
        for Claim { path, original, .. } in &claims {
            match restore(path, original) {
                Ok(()) => println!("Restored {}", path.display()),
                // Some settings go only one way, and some start with a value that cannot be written.
                Err(error) if matches!(original, Entry::Setting(_)) => {
                    eprintln!("warning: {} keeps its value until the next boot: {error:#}", path.display());
                }
                Err(error) => return Err(error.context(format!("cannot restore {}", path.display()))),
            }
        }
        for claim in &claims {
            // One that has got other content since stays.
            claim.made_folders.iter().for_each(|folder| _ = fs::remove_dir(folder));
            fs::remove_file(self.file_of(&claim.path))?;
        }
        Ok(File::open(&self.dir)?.sync_all()?)
    }
}

fn restore(path: &Path, original: &Entry) -> Result<()> {
    match original {
        // It has gone with its module or its network interface.
        Entry::Setting(_) if !path.exists() => return Ok(()),
        Entry::File { .. } | Entry::Link { .. } => _ = files::make_parent(path)?,
        Entry::Setting(_) | Entry::Absent => {}
    }
    original.write(path)
}
