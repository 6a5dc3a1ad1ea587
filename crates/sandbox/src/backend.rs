//! The traits that a back end implements, and the list of all back ends.
//!
//! A back end has three stages. [`SandboxBackend`] describes it before it is tried,
//! [`ProbedBackend`] has shown that it works on this machine, and [`Instance`] is one running
//! sandbox. To add a back end, implement these and [`Storage`], give it a name in [`Backend`], and
//! list it in [`named`].

use std::future::ready;
use std::path::{Path, PathBuf};

use futures_util::future::LocalBoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc;

use ftl_core::domain::choice::{Backend, SandboxOptions};

use crate::bubblewrap::Bubblewrap;
use crate::docker::Docker;
use crate::kubernetes::Kubernetes;
use crate::proxy_socket::ProxySocketHandoff;
use crate::session::Output;
use crate::storage::Storage;
use crate::vm::Vm;
use crate::{BuildOptions, BuildProgress, Capabilities, ImageService, SandboxError, Spec};

/// A stream of bytes in both directions.
pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// The guest's stdout and stdin.
pub type Channel = Box<dyn Duplex>;

/// A sandbox that has just started, and the channel to its guest.
pub type Started = (Channel, Box<dyn Instance>);

/// Passes on a service's output, and resolves to its exit code. Dropping it leaves the service
/// running.
pub type ServiceEnding = LocalBoxFuture<'static, Result<i32, SandboxError>>;

/// One way to make sandboxes, which may or may not work on this machine.
pub trait SandboxBackend: Sync {
    /// Its name in settings, flags and records.
    fn name(&self) -> Backend;

    /// Its name as written in a message, such as "Docker".
    fn title(&self) -> &'static str;

    /// What it can do on a machine that supports all of its features.
    fn capabilities(&self) -> Capabilities;

    /// Where it keeps what tasks write.
    fn storage(&self) -> &'static dyn Storage;

    /// Whether it can ever work on this operating system.
    fn suits_this_system(&self) -> bool {
        true
    }

    /// Checks that it can start a sandbox now. It may keep the answer in the file `probe_cache`.
    fn probe(
        &self,
        options: &SandboxOptions,
        probe_cache: Option<&Path>,
    ) -> Result<Box<dyn ProbedBackend>, SandboxError>;

    /// For `ftl setup`: checks that it lacks nothing but its images, and says what was found.
    fn check_installed(&self, options: &SandboxOptions) -> Result<String, SandboxError>;

    /// For `ftl setup`: builds each of its images that is missing or out of date.
    fn build_images(
        &self,
        _options: &SandboxOptions,
        _build: &BuildOptions,
        _report: &mut dyn FnMut(BuildProgress),
    ) -> Result<(), SandboxError> {
        Ok(())
    }
}

/// A back end that has shown that it works here, with the options that it was probed with.
pub trait ProbedBackend: Send + Sync {
    /// What it can do on this machine, which may be less than [`SandboxBackend::capabilities`].
    fn capabilities(&self) -> Capabilities;

    /// Why it has no overlays. This starts the notice that the workspace is a full copy.
    fn why_no_overlay(&self) -> &str {
        "this sandbox has no overlays"
    }

    /// What the user must know about each task that runs on it.
    fn warning(&self) -> Option<&str> {
        None
    }

    /// For `ftl doctor`: what was found, such as a version, an address and an image.
    fn diagnose(&self) -> Result<String, SandboxError>;

    /// Identifies the sandbox's system programs, for cache keys. Packages that were built on one
    /// system may not run on another.
    fn system_id(&self) -> String;

    /// The `PATH` that the programs inside expect.
    fn system_path(&self) -> &str;

    /// The variables that the programs inside expect, such as an image's `JAVA_HOME`.
    fn system_environment(&self) -> &[(String, String)] {
        &[]
    }

    /// Whether the programs inside come from the image that `ftl setup` builds.
    fn uses_ftls_image(&self) -> bool {
        false
    }

    /// Starts the guest as process 1 of a new sandbox, with no way out but its channel.
    fn start<'a>(&'a self, spec: &'a Spec<'a>)
    -> LocalBoxFuture<'a, Result<Started, SandboxError>>;

    /// Drops any cached result of the probe, because a sandbox did not start.
    fn forget_probe(&self) {}
}

/// One running sandbox.
pub trait Instance: Send + Sync {
    /// Returns the reason why the guest never answered.
    fn boot_failure(&mut self) -> LocalBoxFuture<'_, SandboxError>;

    /// Returns a faster route to the proxy than the channel. Only a sandbox that shares the host's
    /// kernel can have one.
    fn take_handoff(&mut self) -> Option<ProxySocketHandoff> {
        None
    }

    /// Describes what the back end itself did to the agent, such as killing it at a memory limit.
    fn intervention(&self) -> LocalBoxFuture<'_, Option<String>> {
        Box::pin(ready(None))
    }

    /// Called after each main command. A sandbox that can vanish fetches what the command wrote.
    fn save_work(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Whether the back end is about to end the sandbox, as when a cluster evicts a pod.
    fn is_being_removed(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(ready(false))
    }

    /// Says how old the task's files are, if they may lack the last of its work.
    fn missing_work(&self) -> Option<String> {
        None
    }

    /// Saves a copy of the sandbox, with its running programs, in the folder of each of these tasks.
    fn save_copies<'a>(
        &'a self,
        _task_folders: &'a [PathBuf],
    ) -> LocalBoxFuture<'a, Result<(), SandboxError>> {
        Box::pin(ready(Err(crate::unavailable(
            "this sandbox cannot be copied while it runs",
            "start the task with `--sandbox vm`",
        ))))
    }

    /// Starts `service` on the sandbox's loopback, in place of an earlier one with the same port.
    /// It runs until `end_services` or `end`.
    fn start_service<'a>(
        &'a self,
        _service: &'a ImageService,
        _outputs: mpsc::Sender<Output>,
    ) -> LocalBoxFuture<'a, Result<ServiceEnding, SandboxError>> {
        Box::pin(ready(Err(SandboxError::Unavailable {
            problem: "it is an `image`, and this sandbox's back end runs no containers beside it"
                .into(),
            fix: "start the task with `--sandbox docker`, \
                  or give the service a `command` instead (see docs/services.md)"
                .into(),
        })))
    }

    /// Ends everything that `start_service` has started.
    fn end_services(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    /// Ends the sandbox, whose channel is already closed, and returns once nothing in it runs.
    /// `is_guest_alone` is true if the guest has confirmed that it ended every other process.
    fn end(self: Box<Self>, is_guest_alone: bool) -> LocalBoxFuture<'static, ()>;
}

/// Returns the back end that has this name, or None for `auto`.
pub fn named(name: Backend) -> Option<&'static dyn SandboxBackend> {
    match name {
        Backend::Auto => None,
        Backend::Bubblewrap => Some(&Bubblewrap),
        Backend::Docker => Some(&Docker),
        Backend::Kubernetes => Some(&Kubernetes),
        Backend::Vm => Some(&Vm),
    }
}

pub fn all() -> impl Iterator<Item = &'static dyn SandboxBackend> {
    Backend::all().filter_map(named)
}

/// Returns the back end for a user who asks for an image: `wanted` if it uses images, and otherwise
/// Docker.
pub fn for_image(wanted: Backend) -> &'static dyn SandboxBackend {
    named(wanted)
        .filter(|backend| backend.capabilities().uses_image)
        .unwrap_or(&Docker)
}

/// The back ends that `options` allow, in the order in which they are tried.
pub fn candidates(options: &SandboxOptions) -> Vec<&'static dyn SandboxBackend> {
    if let Some(backend) = named(options.backend) {
        return vec![backend];
    }
    if options.image.is_some() {
        return vec![for_image(options.backend)];
    }
    automatic()
}

/// The back ends that `auto` tries on this system. Any other is used only when it is named.
pub fn automatic() -> Vec<&'static dyn SandboxBackend> {
    let mut automatic: Vec<&'static dyn SandboxBackend> = vec![&Bubblewrap, &Docker];
    automatic.retain(|backend| backend.suits_this_system());
    automatic
}

/// Tries each of the [`candidates`] until `attempt` succeeds. If it never does, the error gives
/// each back end's problem and fix.
pub fn first_that_works<T>(
    options: &SandboxOptions,
    attempt: impl Fn(&'static dyn SandboxBackend) -> Result<T, SandboxError>,
) -> Result<T, SandboxError> {
    let mut failures = Vec::new();
    for backend in candidates(options) {
        match attempt(backend) {
            Ok(found) => return Ok(found),
            Err(error) => failures.push((backend.title(), error)),
        }
    }
    let is_only_one = failures.len() == 1;
    let mut problems = Vec::new();
    let mut fixes = Vec::new();
    for (title, error) in failures {
        match error {
            SandboxError::Unavailable { problem, fix } if !is_only_one => {
                problems.push(problem);
                fixes.push(format!("for {title}, {fix}"));
            }
            other => return Err(other),
        }
    }
    Err(SandboxError::Unavailable {
        problem: problems.join(",\nand "),
        fix: fixes.join("\n"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(backend: Backend, image: Option<&str>) -> SandboxOptions {
        SandboxOptions {
            backend,
            image: image.map(String::from),
            ..SandboxOptions::default()
        }
    }

    fn tried(backend: Backend, image: Option<&str>) -> Vec<Backend> {
        let found = candidates(&options(backend, image));
        found.iter().map(|backend| backend.name()).collect()
    }

    #[test]
    fn a_named_back_end_is_the_only_one_tried_even_with_an_image() {
        for name in Backend::all().filter(|&name| name != Backend::Auto) {
            assert_eq!(tried(name, None), [name]);
            assert_eq!(tried(name, Some("mine")), [name]);
        }
    }

    #[test]
    fn an_image_means_docker() {
        assert_eq!(tried(Backend::Auto, Some("mine")), [Backend::Docker]);
        assert_eq!(for_image(Backend::Bubblewrap).name(), Backend::Docker);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_refusal_gives_the_problem_and_fix_of_each_back_end_that_was_tried() {
        let refusal = |backend| {
            let found = first_that_works::<()>(&options(backend, None), |tried| {
                Err(SandboxError::Unavailable {
                    problem: format!("no {}", tried.name()),
                    fix: "install it".into(),
                })
            });
            match found {
                Err(SandboxError::Unavailable { problem, fix }) => [problem, fix],
                other => panic!("{other:?}"),
            }
        };
        assert_eq!(refusal(Backend::Docker), ["no docker", "install it"]);
        assert_eq!(
            refusal(Backend::Auto),
            [
                "no bubblewrap,\nand no docker",
                "for bubblewrap, install it\nfor Docker, install it"
            ]
        );
    }
}
