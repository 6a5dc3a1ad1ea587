//! Waiting for scoped threads.

/// Waits for a scoped thread, and returns its result. If it panicked, this thread panics too.
pub fn join_scoped<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
