//! The ways in which back ends differ.

/// What a back end can do. Code outside this crate asks these, and never which back end it has.
/// `tests/e2e/conformance/capabilities.rs` checks each of them on a real sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The sandbox's programs, including the agent, come from an image. Otherwise the sandbox shows
    /// the host's `/usr` and a copy of its `/etc`, and FTL mounts the host's agent.
    pub uses_image: bool,
    /// The workspace can be an overlay. Otherwise each task gets a full copy.
    pub has_overlay: bool,
    /// It can show the host folders of the `mounts` setting. Otherwise it refuses such a task.
    pub has_host_mounts: bool,
    /// It enforces `limits.cpus`. Every back end enforces the other limits.
    pub has_cpu_limit: bool,
    /// It runs the sandbox under the container runtime that `docker_runtime` names.
    pub has_runtime_choice: bool,
    /// What a task writes is in the task's folder in `$FTL_HOME`, as plain files. Otherwise the back
    /// end works on copies of the layers somewhere else.
    pub stores_on_host: bool,
    /// It can run a service that is given as an `image`.
    pub runs_service_images: bool,
    /// A sandbox runs on a machine that may go at any time. So the task's folder holds checkpoints of
    /// its work, and each sandbox is made anew from those and the layers.
    pub keeps_checkpoints: bool,
    /// A sandbox has a kernel and a fixed amount of memory of its own, and can be copied while it runs.
    pub is_virtual_machine: bool,
}

impl Capabilities {
    /// Those of Kubernetes, which a build without that back end must know too.
    pub(crate) const OF_A_POD: Self = Self {
        uses_image: true,
        has_overlay: false,
        has_host_mounts: false,
        has_cpu_limit: true,
        has_runtime_choice: false,
        stores_on_host: false,
        runs_service_images: false,
        keeps_checkpoints: true,
        is_virtual_machine: false,
    };
}
