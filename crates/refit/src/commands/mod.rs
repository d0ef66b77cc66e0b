//! One module for each family of commands.

mod build;
mod entries;
mod history;
mod install;
mod lint;
mod logs;
mod nodes;
mod one_off;
mod package;
mod plan;
mod release;
mod reset;
mod retry;
mod rollback;
mod snapshot;
mod status;
mod steer;
mod version;
mod watch;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use refit_api::OneOff;

use self::steer::Switch;
use crate::cli::{Cli, Command, NodeCommand, PackageCommand, PolicyCommand};
use crate::cluster::Cluster;

/// The command ran, and the rollout cannot go on as it is.
const BLOCKED: u8 = 3;
const TIMED_OUT: u8 = 4;
/// As a shell reports Ctrl-C.
const INTERRUPTED: u8 = 130;
const DEFAULT_NAMESPACE: &str = "skyhook";

pub async fn run(Cli { command, global }: Cli) -> Result<ExitCode> {
    let cluster = async || Cluster::connect(&global).await;
    match command {
        Command::Lint(files) => return lint::run(&files),
        Command::Plan(arguments) => return plan::run(&global, &arguments).await,
        Command::Watch(arguments) => return watch::run(&cluster().await?, &arguments).await,
        Command::Run(run) => return one_off::run(&cluster().await?, OneOff::Run, &run.common, &run.command).await,
        Command::Reboot(arguments) => return one_off::run(&cluster().await?, OneOff::Reboot, &arguments, &[]).await,
        Command::Drain(arguments) => return one_off::run(&cluster().await?, OneOff::Drain, &arguments, &[]).await,
        Command::Release(arguments) => return release::run(&cluster().await?, &arguments).await,
        Command::Package(PackageCommand::Check { dir }) => package::check(&dir).map(drop)?,
        Command::Package(PackageCommand::New { dir }) => package::new(&dir, global.dry_run)?,
        Command::Package(PackageCommand::Build(arguments)) => build::run(&arguments, global.dry_run).await?,
        Command::Package(PackageCommand::Status(target)) => nodes::package_status(&cluster().await?, &target).await?,
        Command::Package(PackageCommand::Rerun { target, stage, confirm }) => {
            entries::rerun(&cluster().await?, &target, stage, confirm).await?
        }
        Command::Package(PackageCommand::Logs(arguments)) => logs::run(&cluster().await?, &arguments).await?,
        Command::Snapshot => snapshot::run(&cluster().await?).await?,
        Command::Status { name } => status::show(&cluster().await?, name.as_deref()).await?,
        Command::Why { node } => why::run(&cluster().await?, &node).await?,
        Command::History(arguments) => history::run(&cluster().await?, &arguments).await?,
        Command::Approve { name } => steer::approve(&cluster().await?, &name).await?,
        Command::Retry { name, nodes, .. } => retry::run(&cluster().await?, &name, &nodes).await?,
        Command::Rollback(target) => rollback::run(&cluster().await?, &target).await?,
        Command::Pause(target) => steer::switch(&cluster().await?, &target, Switch::Pause).await?,
        Command::Resume(target) => steer::switch(&cluster().await?, &target, Switch::Resume).await?,
        Command::Disable(target) => steer::switch(&cluster().await?, &target, Switch::Disable).await?,
        Command::Enable(target) => steer::switch(&cluster().await?, &target, Switch::Enable).await?,
        Command::Reset(arguments) => reset::rollout(&cluster().await?, &arguments).await?,
        Command::UpdateState(arguments) => entries::update_state(&cluster().await?, &arguments).await?,
        Command::DeploymentPolicy(PolicyCommand::Reset(target)) => reset::batches(&cluster().await?, &target).await?,
        Command::Node(NodeCommand::List(of)) => nodes::list(&cluster().await?, &of.rollout).await?,
        Command::Node(NodeCommand::Status { nodes, rollout }) => {
            nodes::status(&cluster().await?, &nodes, rollout.as_deref()).await?
        }
        Command::Node(NodeCommand::Reset { nodes, of, confirm }) => {
            reset::nodes(&cluster().await?, &nodes.nodes, &of.rollout, confirm).await?
        }
        Command::Node(NodeCommand::Ignore(nodes)) => steer::ignore(&cluster().await?, &nodes.nodes, true).await?,
        Command::Node(NodeCommand::Unignore(nodes)) => steer::ignore(&cluster().await?, &nodes.nodes, false).await?,
        Command::Crds => install::print(&refit_api::crds(), global.output)?,
        Command::Install(arguments) => install::run(&global, &arguments).await?,
        Command::Version { client_only, timeout } => version::run(&global, client_only, timeout).await,
        Command::Completion { shell } => {
            let (mut command, mut script) = (global.persona.command(), Vec::new());
            let name = command.get_name().to_owned();
            clap_complete::generate(shell, &mut command, name, &mut script);
            crate::output::say!("{}", String::from_utf8_lossy(&script));
        }
        Command::Operator(mut options) => {
            let namespace = global.namespace.clone().or(std::env::var("NAMESPACE").ok());
            options.namespace = namespace.filter(|namespace| !namespace.is_empty()).unwrap_or(DEFAULT_NAMESPACE.into());
            anyhow::ensure!(!global.dry_run, "the operator has no dry run; use refit plan");
            crate::allocator::save_memory();
            refit_operator::run(*options, global.connection.config()?).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
