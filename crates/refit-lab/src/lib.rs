//! A local Kubernetes for Refit's tests, demo and benchmarks. It is not shipped.
//!
//! A [`Lab`] is a real control plane on loopback. Its nodes are either simulated by a [`Kubelet`]
//! or real, with systemd, a kubelet and containerd in namespaces of their own.

mod client;
mod control_plane;
pub mod fixture;
mod kubelet;
mod lab;
pub mod objects;
mod process;
mod real_nodes;
mod tools;
mod webhook;

pub use client::Client;
pub use control_plane::{ControlPlane, Parts};
pub use kubelet::{Fate, Journal, Kubelet, Work};
pub use lab::{Lab, NAMESPACE};
pub use process::{Process, free_port, output};
pub use real_nodes::{AGENT_IMAGE, RealNodes};
pub use tools::{conda_tool, kubernetes, on_path, repository};
pub use webhook::move_pods_on_eviction;
