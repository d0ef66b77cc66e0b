//! The manual's manifests are valid, and its links lead somewhere.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use refit_lab::objects::{package, skyhook, with};
use refit_lab::repository;
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::support::{REFIT, run};

fn pages() -> Result<Vec<PathBuf>> {
    let mut pages = Vec::new();
    for folder in [".", "docs", "docs/guides"] {
        pages.extend(fs::read_dir(repository().join(folder))?.flatten().map(|entry| entry.path()));
    }
    pages.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    Ok(pages)
}

/// A block that shows only some of a rollout's spec becomes a whole one. `None` for the chart's values.
fn manifest_of(block: &str) -> Result<Option<String>> {
    let first = serde_saphyr::from_multiple::<Value>(block)?.remove(0);
    let rollout = skyhook("r", json!({"interruptionBudget": {"count": 1}, "packages": {"any": package(json!({}))}}));
    Ok(match first.as_object().and_then(|fields| fields.keys().next()).map(String::as_str) {
        Some("apiVersion") => Some(block.into()),
        Some("rbac" | "controllerManager") => None,
        Some("spec") => Some(with(rollout, first).to_string()),
        _ => Some(with(rollout, json!({"spec": first})).to_string()),
    })
}

#[test]
fn every_manifest_passes_lint_with_no_warning() -> Result<()> {
    let (blocks, mut linted) = (Regex::new("(?s)```yaml\n(.*?)```")?, 0);
    let parse = |text: &str| serde_saphyr::from_multiple::<Value>(text);
    for page in pages()? {
        for block in blocks.captures_iter(&fs::read_to_string(&page)?) {
            let Some(manifest) = manifest_of(&block[1])? else { continue };
            let (code, text) = run(Command::new(REFIT).args(["lint", "-"]), manifest.as_bytes());
            assert!(code == 0 && !text.contains("warning"), "{}\n{text}", page.display());
            linted += 1;
            if let Some(example) = manifest.lines().next().and_then(|line| line.strip_prefix("# examples/")) {
                let file = fs::read_to_string(repository().join("examples").join(example))?;
                assert_eq!(parse(&manifest)?, parse(&file)?, "{} shows {example}", page.display());
            }
        }
    }
    assert!(linted > 10);
    Ok(())
}

fn anchors(page: &Path) -> Result<Vec<String>> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "")
    };
    Ok(fs::read_to_string(page)?.lines().filter(|line| line.starts_with('#')).map(anchor).collect())
}

#[test]
fn every_link_within_the_repository_leads_somewhere() -> Result<()> {
    let links = Regex::new(r"\]\(([^):#]*)(?:#([^)]*))?\)")?;
    for page in pages()? {
        for link in links.captures_iter(&fs::read_to_string(&page)?) {
            let target = if link[1].is_empty() { page.clone() } else { page.with_file_name(&link[1]) };
            assert!(target.exists(), "{}: {}", page.display(), &link[0]);
            if let Some(anchor) = link.get(2) {
                assert!(anchors(&target)?.iter().any(|one| one == anchor.as_str()), "{}: {}", page.display(), &link[0]);
            }
        }
    }
    Ok(())
}
