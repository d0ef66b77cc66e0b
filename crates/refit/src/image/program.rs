//! Linux programs, in images that hold nothing else.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use elf::ElfBytes;
use elf::abi::{EM_AARCH64, EM_X86_64, PT_INTERP};
use elf::endian::AnyEndian;

use super::Archive;

/// By their names in Kubernetes, with their numbers in ELF.
pub const ARCHITECTURES: [(&str, u16); 2] = [("amd64", EM_X86_64), ("arm64", EM_AARCH64)];

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// `None` for what is not a Linux program of one of [`ARCHITECTURES`].
fn architecture(program: &[u8]) -> Option<&'static str> {
    let machine = ElfBytes::<AnyEndian>::minimal_parse(program).ok()?.ehdr.e_machine;
    ARCHITECTURES.into_iter().find(|(_, number)| *number == machine).map(|(name, _)| name)
}

fn is_static(program: &[u8]) -> bool {
    let segments = ElfBytes::<AnyEndian>::minimal_parse(program).ok().and_then(|file| file.segments());
    segments.is_none_or(|segments| segments.iter().all(|segment| segment.p_type != PT_INTERP))
}

/// Why the program would not run by itself.
pub fn fault(program: &[u8], arch: &str) -> Option<String> {
    let is_known = ARCHITECTURES.iter().any(|(name, _)| *name == arch);
    if is_known && architecture(program) != Some(arch) {
        return Some(format!("is not a Linux program for {arch}"));
    }
    (!is_static(program)).then(|| "is not statically linked".into())
}

/// The program under `name`, with all that it needs to run; and its architecture.
pub fn pack(path: &Path, name: impl AsRef<Path>) -> Result<(&'static str, Archive)> {
    let program = read(path)?;
    let arch = architecture(&program);
    let arch = arch.with_context(|| format!("{} is not a Linux program for amd64 or arm64", path.display()))?;
    let mut archive = Archive::new();
    archive.file(name, 0o755, &program)?;
    if !is_static(&program) {
        add_libraries(&mut archive, path)?;
    }
    Ok((arch, archive))
}

/// Adds the loader and the libraries that a program of this machine links, each where the program looks for it.
fn add_libraries(archive: &mut Archive, program: &Path) -> Result<()> {
    // A library that only the environment brings would not be found in the image.
    let ldd = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").env_remove("LD_PRELOAD").output();
    let ldd = ldd.context("cannot run ldd, which lists a program's libraries")?;
    ensure!(ldd.status.success(), "ldd {} failed: {}", program.display(), String::from_utf8_lossy(&ldd.stderr));
    for path in String::from_utf8(ldd.stdout)?.split_whitespace().filter(|word| word.starts_with('/')) {
        archive.file_in_folders(Path::new(&path[1..]), 0o755, &read(Path::new(path))?)?;
    }
    Ok(())
}
