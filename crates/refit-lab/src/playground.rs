//! A cluster to try things in by hand.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use refit_lab::{Fate, Lab, Parts};

pub fn run(refit: &Path, nodes: usize, pace: Duration) -> Result<()> {
    let (lab, kubelet) = Lab::simulated(Parts::Controllers, nodes)?;
    kubelet.set_pace(pace);
    kubelet.set_fate(|work| match work.package.as_str() {
        "failing" => Fate::Fail,
        "hanging" => Fate::Hang,
        "missing" => Fate::PullError,
        "fatal" => Fate::NeverReturn,
        _ => Fate::Succeed,
    });
    let _operator = lab.operator(refit, &["operator"], &[])?;
    println!("export KUBECONFIG={}", lab.dir().join("admin").display());
    println!("# kubectl is {}", Path::new(lab.kubectl()?.get_program()).display());
    println!("# The operator logs to {}", lab.dir().join("operator.log").display());
    println!(
        "# Every package succeeds, unless it is named failing, hanging, missing (its image) or fatal (its reboot)."
    );
    println!("# Ctrl-D stops the cluster.");
    std::io::copy(&mut std::io::stdin(), &mut std::io::sink())?;
    Ok(())
}
