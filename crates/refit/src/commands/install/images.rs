//! The operator's and the agent's images, made of the programs that came with this one.
//!
//! A release archive has static builds of both beside `refit`, in `linux-amd64` and `linux-arm64`. An install from source
//! has only `refit`, which is then both.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::image::program::{self, ARCHITECTURES};
use crate::image::{Archive, Image, Index, Layer};

pub(super) struct Images {
    pub operator: Index,
    pub agent: Index,
    pub architectures: Vec<&'static str>,
}

struct Programs {
    arch: &'static str,
    operator: Layer,
    agent: Layer,
}

pub(super) fn build() -> Result<Images> {
    let own = std::env::current_exe()?.canonicalize()?;
    let mut builds = shipped(own.parent().unwrap_or(&own))?;
    if builds.is_empty() {
        builds.push(itself(&own)?);
    }
    let roots = root_certificates()?;
    let (mut operator, mut agent, mut architectures) = (Vec::new(), Vec::new(), Vec::new());
    for build in builds {
        let settings = json!({"Entrypoint": ["/refit"], "User": "65532:65532"});
        operator.push(Image::new(build.arch, vec![roots.clone(), build.operator], settings));
        agent.push(Image::new(build.arch, vec![build.agent], json!({"Entrypoint": ["/refit-agent"]})));
        architectures.push(build.arch);
    }
    Ok(Images { operator: Index::new(operator), agent: Index::new(agent), architectures })
}

fn shipped(dir: &Path) -> Result<Vec<Programs>> {
    let mut builds = Vec::new();
    for (arch, _) in ARCHITECTURES {
        let folder = dir.join(format!("linux-{arch}"));
        if folder.is_dir() {
            let [operator, agent] = ["refit", "refit-agent"].map(|name| shipped_layer(&folder.join(name), arch));
            builds.push(Programs { arch, operator: operator?, agent: agent? });
        }
    }
    Ok(builds)
}

fn shipped_layer(path: &Path, arch: &str) -> Result<Layer> {
    let (found, archive) = program::pack(path, path.file_name().unwrap_or_default())?;
    ensure!(found == arch, "{} is built for {found}", path.display());
    Layer::compressed(archive)
}

fn itself(own: &Path) -> Result<Programs> {
    let (arch, mut archive) =
        program::pack(own, "refit").context("use the refit of a release archive, in its folder")?;
    archive.link("refit-agent", "refit")?;
    let layer = Layer::compressed(archive)?;
    Ok(Programs { arch, operator: layer.clone(), agent: layer })
}

/// Mozilla's, for gates and notifications over HTTPS.
fn root_certificates() -> Result<Layer> {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let blocks: Vec<_> = roots.map(|root| pem::Pem::new("CERTIFICATE", root.to_vec())).collect();
    let mut archive = Archive::new();
    archive.file_in_folders(
        "etc/ssl/certs/ca-certificates.crt".as_ref(),
        0o644,
        pem::encode_many(&blocks).as_bytes(),
    )?;
    Layer::compressed(archive)
}
