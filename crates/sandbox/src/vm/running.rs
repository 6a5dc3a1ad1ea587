//! One running machine of a task.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use futures_util::future::LocalBoxFuture;
use tokio::sync::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use ftl_core::domain::choice::Limits;
use ftl_core::runtime;
use ftl_guest::protocol::Limit;
use ftl_guest::vm::Order;

use super::control::Control;
use super::disks::Disks;
use super::qemu::Machine;
use super::room::{self, Watcher};
use super::{ProbedVm, Result, start};
use crate::backend::Instance;
use crate::store::mark_behind;
use crate::{SandboxError, Spec, Usage, folder, limits};

/// A machine with its task's disks.
pub struct RunningMachine {
    machine: Arc<Mutex<Machine>>,
    control: Arc<Mutex<Control>>,
    disks: Disks,
    task_folder: PathBuf,
    key_for_copies: String,
    limits: Limits,
    /// Whether the task's next sandbox needs what this one writes.
    keeps_work: bool,
    was_behind: bool,
    limit_reached: Arc<OnceLock<Limit>>,
    /// Why the disks lack some of what the machine has written.
    save_failure: OnceLock<SandboxError>,
    _stop_watching: DropGuard,
}

impl RunningMachine {
    pub fn new(
        vm: &ProbedVm,
        spec: &Spec,
        machine: Machine,
        control: Control,
        disks: Disks,
    ) -> Self {
        let has_ended = CancellationToken::new();
        let running = Self {
            machine: Arc::new(machine.into()),
            control: Arc::new(control.into()),
            disks,
            task_folder: spec.store.path(""),
            key_for_copies: vm.key_for_copies(),
            limits: vm.limits.clone(),
            keeps_work: matches!(spec.usage, Usage::Work | Usage::LiveCopy),
            was_behind: spec.store.is_behind(),
            limit_reached: Arc::default(),
            save_failure: OnceLock::new(),
            _stop_watching: has_ended.clone().drop_guard(),
        };
        if spec.usage != Usage::Reading {
            let watcher = Watcher {
                disks: running.disks.clone(),
                disk_limit: vm.limits.disk.bytes().unsigned_abs(),
                control: running.control.clone(),
                machine: running.machine.clone(),
                reached: running.limit_reached.clone(),
            };
            runtime::spawn(has_ended.run_until_cancelled_owned(watcher.watch()));
        }
        running
    }

    /// Gives an order that writes the files to the disks, and notes in the task's folder if it fails.
    async fn write_out(&self, order: Order) {
        if self.keeps_work
            && let Err(error) = self.control.lock().await.give(order).await
        {
            self.save_failure.get_or_init(|| error);
            mark_behind(&self.task_folder, true);
        }
    }

    /// Saves the memory and the disks as they are at one moment. The programs of a copy stay frozen
    /// until it has its own random numbers.
    async fn save_to(&self, copy: &Disks) -> Result<()> {
        let mut control = self.control.lock().await;
        let save = async {
            control.give(Order::Freeze).await?;
            let mut machine = self.machine.lock().await;
            let write = async {
                machine.pause().await?;
                let saved = machine.save().await?;
                let write_files = || {
                    self.disks.copy_to(copy)?;
                    saved.write(&File::create_new(copy.saved_machine(&self.key_for_copies))?)
                };
                write_files().map_err(SandboxError::storage(copy.folder()))
            };
            let written = write.await;
            machine.carry_on().await.and(written)
        };
        let saved = save.await;
        // Its clock has stood still meanwhile.
        let clock_set = control.set_clock().await;
        saved.and(clock_set).and(control.give(Order::Thaw).await)
    }
}

impl Instance for RunningMachine {
    fn boot_failure(&mut self) -> LocalBoxFuture<'_, SandboxError> {
        Box::pin(async {
            let last_words = self.machine.lock().await.last_words().await;
            start::no_start(&format!("its guest{last_words}"))
        })
    }

    fn intervention(&self) -> LocalBoxFuture<'_, Option<String>> {
        Box::pin(async {
            let describe = |limit| Some(limits::describe(limit, &self.limits));
            if let Some(&limit) = self.limit_reached.get() {
                return describe(limit);
            }
            let mut machine = self.machine.lock().await;
            if let Some(SandboxError::Guest(_)) = self.save_failure.get() {
                return describe(Limit::FreeSpace);
            }
            let has_ended = machine.has_ended().await;
            if machine.has_run_out_of_memory() {
                return describe(Limit::Memory);
            }
            if !has_ended {
                return None;
            }
            Some(format!(
                "the virtual machine ended unexpectedly{}; if this computer ran out of memory, \
                 lower `limits.memory`; `--continue` goes on in a new one",
                machine.last_words().await
            ))
        })
    }

    fn save_work(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.write_out(Order::Flush))
    }

    fn is_being_removed(&self) -> LocalBoxFuture<'_, bool> {
        Box::pin(async { self.limit_reached.get().is_some() })
    }

    fn missing_work(&self) -> Option<String> {
        let text = "what it wrote in its last two seconds may be missing";
        self.was_behind.then(|| text.into())
    }

    fn save_copies<'a>(&'a self, task_folders: &'a [PathBuf]) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut copies = task_folders.iter().map(|task| Disks::in_task_folder(task));
            let Some(first) = copies.next() else {
                return Ok(());
            };
            let memory = self.machine.lock().await.bytes_to_save();
            room::require_for_copies(&self.disks, memory, task_folders.len() as u64)?;
            self.save_to(&first).await?;
            copies.try_for_each(|copy| {
                let [saved, link] =
                    [&first, &copy].map(|one| one.saved_machine(&self.key_for_copies));
                let copied = first
                    .copy_to(&copy)
                    .and_then(|()| folder::link_or_copy(&saved, &link));
                copied.map_err(SandboxError::storage(copy.folder()))
            })
        })
    }

    fn end(self: Box<Self>, _: bool) -> LocalBoxFuture<'static, ()> {
        Box::pin(async move {
            self.write_out(Order::End).await;
            self.machine.lock().await.end().await;
            let _ = folder::remove(&self.disks.layers());
        })
    }
}
