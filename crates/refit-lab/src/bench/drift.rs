//! One period of drift checks that find nothing.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use refit_lab::objects;
use serde_json::json;

use super::fleet::{Fleet, print_writes};
use super::workload::{NAMES, Packages};

/// The period is cut into this many parts, to tell a burst.
const PARTS: usize = 60;

pub fn run(refit: &Path, nodes: usize, period: refit_api::Duration) -> Result<()> {
    println!("{}, {nodes} simulated nodes, each checked every {period}", refit.display());
    let fleet = Fleet::start(refit, &["operator"], refit_api::crds(), nodes)?;
    // The nodes match from the start, which is the quickest way to a complete rollout.
    let mut rollout = Packages::Host.rollout();
    rollout["spec"]["drift"] = json!({"checkEvery": period.to_string()});
    for package in NAMES {
        rollout["spec"]["packages"][package]["skipIfChecksPass"] = true.into();
        (0..nodes).for_each(|node| fleet.kubelet.set_matching(&objects::node_name(node), package, true));
    }
    fleet.roll_out(&rollout, 60)?;
    let period = Duration::from(period);
    let part = period / PARTS as u32;
    println!("  catching up      {:?} after the rollout", catch_up(&fleet, part));

    let earlier_writes = fleet.writes().len();
    let (began, earlier_cpu) = (Instant::now(), fleet.operator.cpu_seconds());
    std::thread::sleep(period);
    let (writes, cpu) = (fleet.writes().split_off(earlier_writes), fleet.operator.cpu_seconds() - earlier_cpu);
    let mut by_part = [0; PARTS];
    for time in fleet.kubelet.journal().checks.iter().filter(|time| (began..began + period).contains(*time)) {
        by_part[(*time - began).div_duration_f64(part) as usize] += 1;
    }
    let checks: usize = by_part.iter().sum();
    ensure!(checks > 0, "no node was checked");

    let most = by_part.iter().max().unwrap_or(&0);
    println!("  checks           {checks} in one period");
    println!("  checks in {part:?}     {:.1} on average, {most} at most", checks as f64 / PARTS as f64);
    print_writes(&writes, checks, "check");
    println!("  operator         {cpu:.1} s of CPU in that period, {:.0} MiB at the peak", fleet.peak_mib());
    Ok(())
}

/// Checks that fell due during the rollout have queued behind its own. Returns how long they took.
fn catch_up(fleet: &Fleet, part: Duration) -> Duration {
    let count = || fleet.kubelet.journal().checks.len();
    let is_behind = |_: &usize| {
        let earlier = count();
        std::thread::sleep(part);
        count() - earlier > 2 * fleet.nodes.div_ceil(PARTS)
    };
    part * (0..PARTS).take_while(is_behind).count() as u32
}
