//! Background tasks.

/// For `Drop`, which may run after the runtime has shut down.
pub(crate) fn spawn_if_running(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(task);
    }
}
