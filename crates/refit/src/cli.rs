//! Commands and flags.

use std::convert::Infallible;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use refit_api::{Duration, Flavor, Limit, Stage, State};

use crate::connection::Connection;
use crate::output::Format;

/// The name that the program was started under.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Persona(pub Option<Flavor>);

impl Persona {
    pub fn is_upstreams(self) -> bool {
        self.0.is_some()
    }

    pub fn of_program(name: &str) -> Self {
        Self(Flavor::ALL.into_iter().find(|flavor| name.ends_with(flavor.singular())))
    }

    pub fn title(self) -> &'static str {
        self.0.map_or("Refit", Flavor::kind)
    }

    pub fn command(self) -> clap::Command {
        let name = self.0.map_or("refit".into(), |flavor| format!("kubectl-{}", flavor.singular()));
        Cli::command().name(name).display_name(format!("{} plugin:", self.title()))
    }
}

/// Rolls host changes over a Kubernetes cluster in safe batches
#[derive(Parser)]
#[command(version = concat!("v", env!("CARGO_PKG_VERSION")))]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

impl Cli {
    pub fn read(persona: Persona) -> Result<Self> {
        let mut cli = Self::from_arg_matches(&persona.command().try_get_matches()?)?;
        cli.global.persona = persona;
        Ok(cli)
    }
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The operator's namespace [default: where the rollout says, else skyhook; for a NodeWright, nodewright]
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The output format; html is for plan alone
    #[arg(short, long, global = true, ignore_case = true, default_value = "table")]
    pub output: Format,
    /// Say more
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Show what would change, and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    #[command(flatten)]
    pub connection: Connection,
    #[arg(skip)]
    pub persona: Persona,
}

#[derive(Subcommand)]
pub enum Command {
    /// Check manifests, with no cluster
    Lint(Files),
    /// Show the batches, each pod's move and the blockers. Exits with 3 if there are blockers
    Plan(PlanArgs),
    /// Print what a plan needs, without secrets
    Snapshot,
    /// Show progress, what holds it, and the time left
    Status {
        /// [default: all rollouts]
        name: Option<String>,
    },
    /// Follow a rollout. Exits with 0 when it is complete, 3 when it fails or is rolled back, 4 on --timeout
    Watch(WatchArgs),
    /// Say why a node is not moving, and what would clear it
    Why { node: String },
    /// Show what has changed on a node, or happened to a rollout, and who did it
    History(HistoryArgs),
    /// Let a rollout past the batch that waits for approval
    Approve { name: String },
    /// Clear failures, timeouts, lost nodes and a stop, and go on; with none of those, lift a finished rollback
    Retry {
        /// The Skyhook or NodeWright
        name: String,
        /// Only these nodes: names or regular expressions. A rollback then stays
        nodes: Vec<String>,
        /// It never asks, so this changes nothing
        #[arg(short = 'y', long, hide = true)]
        confirm: bool,
    },
    /// Take the nodes that the packages have touched back to what they had
    Rollback(Named),
    /// Run a command once on each of some hosts, and print what it says. Exits with 1 if it fails on any
    Run(RunArgs),
    /// Drain and reboot nodes, and return when they are back
    Reboot(OneOffArgs),
    /// Take nodes out of service until refit release, and return when they are empty
    Drain(OneOffArgs),
    /// Verify drained nodes, and give them back
    Release(ReleaseArgs),
    /// Start no more stages
    Pause(Named),
    /// Undo pause
    Resume(Named),
    /// Start no more stages, and let later rollouts pass
    Disable(Named),
    /// Undo disable
    Enable(Named),
    /// Forget a rollout's state on all nodes, so that it runs again
    Reset(ResetArgs),
    /// Overwrite a package's stage and state on nodes
    UpdateState(UpdateStateArgs),
    /// List, reset or ignore nodes
    #[command(subcommand)]
    Node(NodeCommand),
    /// Write, check and build packages; see and rerun them on nodes
    #[command(subcommand)]
    Package(PackageCommand),
    /// Reset a rollout's batch state
    #[command(subcommand, visible_alias = "dp")]
    DeploymentPolicy(PolicyCommand),
    /// Print the CRDs
    Crds,
    /// Print the CRDs and the operator's manifests, for kubectl apply --server-side -f -
    Install(InstallArgs),
    /// Run the operator
    Operator(Box<refit_operator::Options>),
    /// Print the versions of this program and of the operator
    Version {
        /// Do not ask the cluster
        #[arg(long)]
        client_only: bool,
        /// How long to wait for it
        #[arg(long, default_value = "10s")]
        timeout: Duration,
    },
    /// Print a script that completes commands in a shell
    #[command(alias = "completions")]
    Completion { shell: clap_complete::Shell },
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Files {
    /// YAML or JSON manifests, or folders of them; - is standard input
    files: Vec<PathBuf>,
    /// The same, as kubectl takes them
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
}

impl Files {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.filename.iter().chain(&self.files).map(PathBuf::as_path)
    }
}

#[derive(Args)]
pub struct InstallArgs {
    /// Build both images and push them here, with your Docker credentials, such as registry.example.com/ops
    #[arg(long, value_name = "REGISTRY", conflicts_with_all = ["image", "agent_image"])]
    pub push: Option<String>,
    /// The operator's image
    #[arg(long, default_value = concat!("refit:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// The agent's image
    #[arg(long, default_value = concat!("refit-agent:", env!("CARGO_PKG_VERSION")))]
    pub agent_image: String,
    /// A Secret in the operator's namespace, with which nodes pull these images and the packages'
    #[arg(long, value_name = "NAME")]
    pub pull_secret: Option<String>,
}

#[derive(Args)]
pub struct PlanArgs {
    #[command(flatten)]
    pub files: Files,
    /// Read the cluster from this file: refit snapshot, or kubectl get nodes,pods,pdb,pv,pvc,ns,deploy,jobs -A
    #[arg(long)]
    pub snapshot: Option<PathBuf>,
    /// The operator's cap on the whole cluster [default: the running operator's, without --snapshot]
    #[arg(long, env = "MAX_UNAVAILABLE")]
    pub max_unavailable: Option<Limit>,
    /// How long one node takes, such as 10m [default: what the cluster has measured]
    #[arg(long, value_name = "DURATION")]
    pub node_time: Option<Duration>,
    /// When the rollout is applied, such as 2027-01-08T21:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub start: Option<jiff::Timestamp>,
    /// Look for the largest limit with no blocker, even in a large cluster whose plan is clear
    #[arg(long)]
    pub find_limit: bool,
}

#[derive(Args)]
pub struct WatchArgs {
    /// [default: the only rollout]
    pub name: Option<String>,
    /// The node label that groups the map [default: the policy's compartments, else the zone]
    #[arg(long, value_name = "LABEL")]
    pub by: Option<String>,
    /// Give up after this long
    #[arg(long)]
    pub timeout: Option<Duration>,
    /// Go on watching after a failure
    #[arg(long)]
    pub keep_going: bool,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct HistoryArgs {
    pub node: Option<String>,
    /// The Skyhook or NodeWright: its own history, or with a node, its part of the node's
    #[arg(long, aliases = ["skyhook", "nodewright"])]
    pub rollout: Option<String>,
}

#[derive(Args)]
#[group(required = true, multiple = true)]
pub struct Targets {
    /// Names or regular expressions
    pub nodes: Vec<String>,
    /// A label selector
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
}

#[derive(Args)]
pub struct OneOffArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// A count or a percentage of these nodes [default: 50 for run, 1 for reboot, all for drain]
    #[arg(long, value_name = "LIMIT")]
    pub max_unavailable: Option<Limit>,
    /// Stop waiting after this long, with exit code 4. The work goes on
    #[arg(long)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub confirm: Confirm,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub common: OneOffArgs,
    /// The program and its arguments. For pipes and the like: sh -c '...'
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    pub targets: Targets,
    /// Stop waiting after this long, with exit code 4. The nodes stay released
    #[arg(long)]
    pub timeout: Option<Duration>,
    /// It never asks, so this changes nothing
    #[arg(short = 'y', long, hide = true)]
    confirm: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Confirm {
    /// Do not ask
    #[arg(short = 'y', long)]
    pub confirm: bool,
}

#[derive(Args)]
pub struct Named {
    /// The Skyhook or NodeWright
    pub name: String,
    #[command(flatten)]
    pub confirm: Confirm,
}

#[derive(Args)]
pub struct OfRollout {
    /// The Skyhook or NodeWright
    #[arg(long = "skyhook", visible_aliases = ["nodewright", "rollout"])]
    pub rollout: String,
}

#[derive(Args)]
pub struct ResetArgs {
    #[command(flatten)]
    pub target: Named,
    /// Keep the batch state and the numbering
    #[arg(long)]
    pub skip_batch_reset: bool,
    /// Forget only this package, as NAME or NAME:VERSION; batches are kept
    #[arg(long)]
    pub package: Option<String>,
}

#[derive(Args)]
pub struct UpdateStateArgs {
    #[command(flatten)]
    pub target: Named,
    pub package: String,
    pub version: String,
    pub stage: Stage,
    pub state: State,
    /// Names or regular expressions
    #[arg(long = "node")]
    pub nodes: Vec<String>,
    /// A label selector
    #[arg(short = 'l', long, conflicts_with = "nodes")]
    pub selector: Option<String>,
    /// Create missing entries and leave the others; needs --node or --selector
    #[arg(long)]
    pub add: bool,
}

#[derive(Args)]
pub struct Nodes {
    /// Names or regular expressions
    #[arg(required = true)]
    pub nodes: Vec<String>,
}

#[derive(Subcommand)]
pub enum NodeCommand {
    /// List a rollout's nodes
    List(OfRollout),
    /// Show the packages on nodes
    Status {
        /// Names or regular expressions [default: all]
        nodes: Vec<String>,
        /// Only this Skyhook or NodeWright
        #[arg(long = "skyhook", visible_aliases = ["nodewright", "rollout"])]
        rollout: Option<String>,
    },
    /// Forget a rollout's state on some nodes
    Reset {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        of: OfRollout,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Keep all rollouts off nodes
    Ignore(Nodes),
    /// Undo ignore
    Unignore(Nodes),
}

#[derive(Args)]
pub struct OnNodes {
    pub package: String,
    #[command(flatten)]
    pub of: OfRollout,
    /// Names or regular expressions
    #[arg(long = "node")]
    pub nodes: Vec<String>,
}

fn time(text: &str) -> Result<jiff::Timestamp, &'static str> {
    text.parse().or(Err("write a time with its offset, such as 2027-01-08T21:00:00Z"))
}

fn install_stage(text: &str) -> Result<Stage, String> {
    let stage = text.parse().ok().filter(|stage: &Stage| *stage != Stage::Upgrade && !stage.is_uninstall());
    stage.ok_or_else(|| "write apply, config, interrupt or post-interrupt".into())
}

#[derive(Args)]
pub struct LogsArgs {
    #[command(flatten)]
    pub target: OnNodes,
    /// Only this stage
    #[arg(long)]
    pub stage: Option<Stage>,
    /// Keep printing as lines arrive
    #[arg(short, long)]
    pub follow: bool,
    /// The last lines of each log; -1 is all
    #[arg(long, default_value = "-1", allow_negative_numbers = true)]
    pub tail: i64,
}

/// Images use Go's names, and `uname -m` prints others.
fn architecture(text: &str) -> Result<String, Infallible> {
    let aliases = [("x86_64", "amd64"), ("aarch64", "arm64")];
    Ok(aliases.into_iter().find(|(alias, _)| *alias == text).map_or(text, |(_, name)| name).into())
}

#[derive(Args)]
pub struct BuildArgs {
    /// The package's folder
    #[arg(default_value = ".")]
    pub dir: PathBuf,
    /// The image's name; its tag defaults to the package's version [default: localhost/<package>]
    #[arg(short, long)]
    pub tag: Option<String>,
    /// Write an OCI archive here [default: <package>-<version>.tar, unless --push is given]
    #[arg(long)]
    pub tarball: Option<PathBuf>,
    /// Push it, with your Docker credentials
    #[arg(long, requires = "tag")]
    pub push: bool,
    /// An image with /bin/sh, mkdir and cp
    #[arg(long, default_value = "busybox:1.37.0")]
    pub base: String,
    /// Use this static busybox binary instead of a base image
    #[arg(long, conflicts_with = "base")]
    pub busybox: Option<PathBuf>,
    /// The nodes' architecture
    #[arg(long, default_value = "amd64", value_parser = architecture)]
    pub arch: String,
}

#[derive(Subcommand)]
pub enum PackageCommand {
    /// Start a package in a new folder
    New { dir: PathBuf },
    /// Make the agent's checks on a package's folder
    Check {
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Turn a package's folder into an image, with no Docker
    Build(BuildArgs),
    /// Show a package on each node
    Status(OnNodes),
    /// Run a package again on some nodes
    Rerun {
        #[command(flatten)]
        target: OnNodes,
        /// From this stage on
        #[arg(long, value_parser = install_stage)]
        stage: Option<Stage>,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Print a package's logs
    Logs(LogsArgs),
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Start again from the first batch size, and lift a stop
    Reset(Named),
}
