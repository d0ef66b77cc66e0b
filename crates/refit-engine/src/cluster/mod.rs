//! The cluster as the watches have shown it.

mod check_pod;
mod deployment;
mod job;
mod managers;
mod object;
mod ownership;
mod package_pod;
mod pull_pod;
mod quorum;
mod view;

pub(crate) use check_pod::{CHECK_CONTAINER, CheckPod};
pub(crate) use deployment::{Deployment, TEMPLATE_HASH, deployment_name};
pub(crate) use job::{Job, Losses};
pub(crate) use object::{Body, ConfigMap, Custom, OwnPod};
pub use object::{Object, Resource};
pub(crate) use ownership::rollout_label;
pub(crate) use package_pod::{PackagePod, Trouble, host_container, last_container};
pub(crate) use pull_pod::{PULL_CONTAINER, PullPod, PullState};
pub(crate) use quorum::{Quorum, is_static_control_plane_pod};
pub(crate) use view::{Touched, View};
