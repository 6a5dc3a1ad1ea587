//! Waiting for scoped threads.

/// The result of a scoped thread; its panic becomes this thread's.
pub fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
