//! `refit run`, `reboot` and `drain`. Each makes a rollout and follows it; the operator does the work.

mod manifest;
mod results;

use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use refit_api::{Kind, OneOff, Progress, Reason, Status, digest, keys};
use refit_engine::{Resource, some_of};
use refit_operator::Api;
use refit_placement::Node;
use serde_json::Value;

use self::manifest::Order;
use self::results::NodeResult;
use super::{BLOCKED, INTERRUPTED, TIMED_OUT};
use crate::annotations::{is_ignored, releases};
use crate::cli::{Confirm, Global, OneOffArgs};
use crate::cluster::Cluster;
use crate::output::{Format, counted, say};
use crate::prompt::agrees;
use crate::rollout::Rollout;
use crate::user;
use crate::view::status::one_line;
use crate::waiting::{ProgressLine, REFRESH, Waited, wait};

pub async fn run(cluster: &Cluster<'_>, kind: OneOff, arguments: &OneOffArgs, command: &[String]) -> Result<ExitCode> {
    let global = cluster.global;
    ensure!(global.output != Format::Html, "-o html is for plan alone");
    let (nodes, left_out) = choose(kind, cluster.targets(&arguments.targets).await?);
    if nodes.is_empty() {
        return conclude(cluster, kind, left_out);
    }
    let name = &format!("refit-{kind}-{}", &digest(&format!("{} {}", jiff::Timestamp::now(), std::process::id()))[..6]);
    let flavor = cluster.flavor_to_create().await?;
    let order = Order { kind, name, flavor, nodes: &nodes, limit: arguments.max_unavailable, command };
    let manifest = order.manifest(&cluster.all_nodes().await?)?;
    let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
    for result in &left_out {
        result.error.iter().for_each(|why| eprintln!("warning: node {} is {why}", result.node));
    }
    if !is_agreed(global, kind, &names, &manifest, arguments.confirm)? {
        return Ok(ExitCode::SUCCESS);
    }

    let rollout = match wait(arguments.timeout, follow(cluster, &order, manifest)).await {
        Waited::Done(rollout) => rollout?,
        Waited::TimedOut => return Ok(leave(&order, TIMED_OUT)),
        Waited::Interrupted => return Ok(leave(&order, INTERRUPTED)),
    };
    let results = wait(None, async {
        match kind {
            OneOff::Run => results::of_command(cluster, &rollout, &names).await,
            OneOff::Reboot | OneOff::Drain => results::of_nodes(cluster, &rollout, &names).await,
        }
    })
    .await;
    // A command that has not run by now must not run at some later time, with nobody looking. So the rollout goes
    // whether or not its results can be read and printed.
    let is_finished = kind == OneOff::Run || rollout.status.status == Some(Progress::Complete);
    let deleted = if is_finished { cluster.delete(&rollout).await } else { Ok(()) };
    let code = match results {
        Waited::Done(results) => results.and_then(|mut results| {
            results.extend(left_out);
            conclude(cluster, kind, results)
        }),
        Waited::TimedOut | Waited::Interrupted => Ok(INTERRUPTED.into()),
    };
    deleted?;
    let code = code?;
    if is_finished {
        cluster.wait_until_gone(&rollout).await;
    } else if awaiting_release(&rollout.status) + rollout.count(Progress::Complete) < names.len() {
        return Ok(leave(&order, BLOCKED));
    }
    Ok(code)
}

/// The nodes to act on, and the results of those that the rollout would wait for in vain or that need nothing.
fn choose(kind: OneOff, nodes: Vec<Node>) -> (Vec<Node>, Vec<NodeResult>) {
    let (mut chosen, mut left_out) = (Vec::new(), Vec::new());
    for node in nodes {
        let obstacles = [
            (!node.is_linux(), "does not run Linux"),
            (is_ignored(&node), "is ignored"),
            (!node.is_ready(), "is not Ready"),
        ];
        if kind == OneOff::Drain && releases(&node).next().is_some() {
            left_out.push(NodeResult::done(&node.name));
        } else if let Some((_, obstacle)) = obstacles.iter().find(|(holds, _)| *holds) {
            left_out.push(NodeResult::failed(&node.name, format!("left out, as it {obstacle}")));
        } else {
            chosen.push(node);
        }
    }
    (chosen, left_out)
}

/// It asks on standard error, as standard output is for the results.
fn is_agreed(global: &Global, kind: OneOff, nodes: &[String], manifest: &Value, confirm: Confirm) -> Result<bool> {
    let verb = match kind {
        OneOff::Run => "Run the command as root on",
        OneOff::Reboot => "Drain and reboot",
        OneOff::Drain => "Drain",
    };
    let what = format!("{verb} {}: {}", counted(nodes.len(), "node"), some_of(nodes, 20));
    if global.dry_run {
        if !global.output.structured(manifest)? {
            say!("[dry-run] {what}; -o yaml prints the rollout");
        }
        return Ok(false);
    }
    Ok(confirm.confirm || agrees(&format!("{what}\nContinue?"), std::io::stderr())?)
}

/// Creates the rollout, and returns it once there is no more to wait for.
async fn follow(cluster: &Cluster<'_>, order: &Order<'_>, mut manifest: Value) -> Result<Rollout> {
    manifest["metadata"]["annotations"][keys::DELETE_WHEN_COMPLETE] = "true".into();
    let collection = Api::path(Resource::Custom(Kind::Rollout(order.flavor)), "");
    cluster
        .api
        .create(&user::signed(&cluster.api, &collection).await, &manifest)
        .await
        .context("cannot create the rollout")?;
    let mut progress = ProgressLine::default();
    loop {
        match cluster.find(order.name).await {
            Ok(rollout) => {
                let rollout = rollout.filter(|rollout| rollout.meta.deletion_timestamp.is_none());
                let rollout = rollout.with_context(|| format!("{} was deleted", order.name))?;
                progress.show(one_line(&rollout, cluster.operator_trouble(&rollout).await));
                if rollout.is_observed() && is_over(order.kind, &rollout) {
                    return Ok(rollout);
                }
            }
            // The rollout may be rebooting the control plane.
            Err(error) => progress.show(format!("warning: {error}")),
        }
        tokio::time::sleep(REFRESH).await;
    }
}

fn awaiting_release(status: &Status) -> usize {
    status.waits.iter().filter(|wait| wait.reason == Reason::AwaitingRelease).map(|wait| wait.count).sum()
}

/// Each node is where the command wants it, or needs a person.
fn is_over(kind: OneOff, rollout: &Rollout) -> bool {
    let status = &rollout.status;
    let failed = rollout.count(Progress::Erroring);
    let at_work = rollout.count(Progress::InProgress).saturating_sub(awaiting_release(status));
    let to_come = [Progress::Waiting, Progress::Paused, Progress::Disabled, Progress::Unknown];
    let has_more = to_come.into_iter().any(|progress| rollout.count(progress) > 0);
    // Failed nodes keep their places. `run` goes on around them while it can; the others stop at the first.
    let places = status.unavailable.as_ref().filter(|_| kind == OneOff::Run).map_or(1, |unavailable| unavailable.limit);
    let is_invalid = status.condition("Stalled").is_some();
    // The nodes are finished, and the rollout has yet to say that it is.
    let is_settling = status.status != Some(Progress::Complete) && rollout.count(Progress::Complete) == rollout.size();
    is_invalid || at_work == 0 && !is_settling && (!has_more || failed >= places)
}

fn conclude(cluster: &Cluster<'_>, kind: OneOff, mut results: Vec<NodeResult>) -> Result<ExitCode> {
    results.sort_by(|a, b| a.node.cmp(&b.node));
    if !cluster.global.output.structured(&results)? {
        let done = if kind == OneOff::Drain { "drained, until refit release" } else { "rebooted" };
        results::print(&results, done, cluster.global.verbose || cluster.global.output == Format::Wide);
    }
    Ok(if results.iter().all(NodeResult::is_good) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The command ends, and its rollout does not.
fn leave(Order { kind, name, flavor, .. }: &Order, code: u8) -> ExitCode {
    let (effect, more) = match kind {
        OneOff::Run => ("a command that has begun is killed", format!("refit package logs run --rollout {name}")),
        OneOff::Reboot => ("a reboot that was ordered is waited for", format!("refit status {name}")),
        OneOff::Drain => ("its nodes are uncordoned unverified", format!("refit status {name}")),
    };
    eprintln!("\nThe {kind} goes on in the cluster, as rollout {name}, which is removed once it is complete.");
    eprintln!("  To follow it: refit watch {name}");
    eprintln!("  To see more:  {more}");
    eprintln!("  To stop it:   kubectl delete {} {name}; {effect}", flavor.singular());
    code.into()
}
