//! The line for the cores. Builds, tests and gradings of all episodes in this process take their
//! turns in the order in which they came, and an episode has one call in the line at most.

use std::sync::LazyLock;

use fixbay_sandboxes::host;
use tokio::sync::{Semaphore, SemaphorePermit};

static CORES: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(host::cores()));

pub type Core = SemaphorePermit<'static>;

pub async fn core() -> Core {
    CORES.acquire().await.expect("the semaphore is never closed")
}
