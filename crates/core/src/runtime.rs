//! The host's one Tokio runtime, and scopes that end groups of its tasks.
//!
//! Commands are blocking code that waits on this runtime where it must. The runtime starts when it
//! is first needed and is never dropped, so no leftover task or name lookup can hold up the exit.

use std::io;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

const FEWEST_WORKERS: usize = 2;
const MOST_WORKERS: usize = 8;
/// These start only on demand. Each sandbox's proxy may use a few dozen, for name lookups and
/// signing, so there are enough for many sandboxes side by side.
const MOST_BLOCKING_THREADS: usize = 2048;
/// How long the end of a scope waits for a task that is stuck in a blocking call.
const SCOPE_PATIENCE: Duration = Duration::from_secs(2);
const EXIT_PATIENCE: Duration = Duration::from_millis(50);

static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();

tokio::task_local! {
    /// The tasks of the scope that the running code belongs to.
    static CURRENT: Tasks;
}

/// The runtime. The first call starts it.
pub fn shared() -> io::Result<&'static Runtime> {
    let built = RUNTIME.get_or_init(|| {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Builder::new_multi_thread()
            .worker_threads(cores.clamp(FEWEST_WORKERS, MOST_WORKERS))
            .max_blocking_threads(MOST_BLOCKING_THREADS)
            .enable_all()
            .build()
    });
    built
        .as_ref()
        .map_err(|error| io::Error::new(error.kind(), error))
}

/// Runs `work` on this thread, to its end. It panics if called from async code.
pub fn block_on<T>(work: impl Future<Output = T>) -> io::Result<T> {
    Ok(shared()?.block_on(work))
}

/// Gives the tasks of dropped clients a moment to close their connections, before the process
/// exits. A connection to Docker over SSH would otherwise leave its `ssh` process behind.
pub fn let_tasks_finish() {
    let Some(Ok(runtime)) = RUNTIME.get() else {
        return;
    };
    let started = Instant::now();
    while runtime.metrics().num_alive_tasks() > 0 && started.elapsed() < EXIT_PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Starts a task from async code. It joins the caller's [`Scope`], if the caller has one.
pub fn spawn(work: impl Future + Send + 'static) {
    let work = work.map(drop);
    match CURRENT.try_with(Tasks::clone) {
        Ok(tasks) => tasks.spawn(work),
        Err(_) => drop(tokio::spawn(work)),
    }
}

/// Makes hyper start its tasks with [`spawn`].
#[derive(Clone, Copy)]
pub struct Executor;

impl<F: Future + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, work: F) {
        spawn(work);
    }
}

/// A group of tasks, with all the tasks that they [`spawn`] in turn.
///
/// Dropping it ends them, and waits until their sockets are closed. So it must not be dropped in
/// async code.
pub struct Scope(Tasks);

impl Scope {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Tasks {
            runtime: shared()?,
            running: Arc::new(Mutex::new(Some(JoinSet::new()))),
        }))
    }

    pub fn spawn(&self, work: impl Future + Send + 'static) {
        self.0.spawn(work.map(drop));
    }

    /// Like [`block_on`], but what `work` [`spawn`]s joins this scope.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.runtime.block_on(CURRENT.scope(self.0.clone(), work))
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        let Some(mut running) = self.0.lock().take() else {
            return;
        };
        self.0.runtime.block_on(async {
            let _ = tokio::time::timeout(SCOPE_PATIENCE, running.shutdown()).await;
        });
    }
}

#[derive(Clone)]
struct Tasks {
    runtime: &'static Runtime,
    /// `None` once the scope has ended.
    running: Arc<Mutex<Option<JoinSet<()>>>>,
}

impl Tasks {
    /// Drops `work` if the scope has ended.
    fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        let mut running = self.lock();
        if let Some(running) = running.as_mut() {
            // The set would otherwise grow with every connection.
            while running.try_join_next().is_some() {}
            running.spawn_on(CURRENT.scope(self.clone(), work), self.runtime.handle());
        }
    }

    fn lock(&self) -> MutexGuard<'_, Option<JoinSet<()>>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::sync::mpsc::{self, TryRecvError};

    use super::*;

    /// Starts a task whose own child runs for ever. The receiver is cut off when the child ends.
    fn start_grandchild(scope: &Scope) -> mpsc::Receiver<()> {
        let (sender, receiver) = mpsc::channel();
        scope.spawn(async move {
            spawn(async move {
                sender.send(()).unwrap();
                pending::<()>().await;
            });
        });
        receiver.recv().unwrap();
        receiver
    }

    #[test]
    fn dropping_a_scope_ends_the_tasks_of_its_tasks_and_no_others() {
        let [first, second] = [(); 2].map(|()| Scope::new().unwrap());
        let [ended, other] = [&first, &second].map(start_grandchild);
        drop(first);
        assert_eq!(ended.try_recv(), Err(TryRecvError::Disconnected));
        assert_eq!(other.try_recv(), Err(TryRecvError::Empty));
    }

    #[test]
    fn a_port_is_free_as_soon_as_its_scope_has_ended() {
        let scope = Scope::new().unwrap();
        let address = scope.block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            spawn(async move { listener.accept().await });
            address
        });
        assert!(std::net::TcpListener::bind(address).is_err());
        drop(scope);
        std::net::TcpListener::bind(address).unwrap();
    }
}
