//! Wakes a job's follower when one of its files grows. One kernel watcher serves all jobs.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher as _};
use parking_lot::Mutex;
use tokio::sync::Notify;

type Followers = Arc<Mutex<HashMap<PathBuf, Arc<Notify>>>>;

pub struct Watcher {
    kernel: Mutex<RecommendedWatcher>,
    followers: Followers,
}

/// Watches a job's directory until it is dropped.
pub struct Watch {
    watcher: Arc<Watcher>,
    directory: PathBuf,
    changed: Arc<Notify>,
}

impl Watcher {
    pub fn new() -> notify::Result<Arc<Self>> {
        let followers = Followers::default();
        let known = followers.clone();
        let kernel = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let known = known.lock();
            match event {
                Ok(event) if event.kind.is_modify() => {
                    let directories = event.paths.iter().filter_map(|file| file.parent());
                    directories
                        .filter_map(|directory| known.get(directory))
                        .for_each(|one| one.notify_one());
                }
                Ok(event) if !event.need_rescan() => {}
                // Events were lost, and any job's may be among them.
                _ => known.values().for_each(|follower| follower.notify_one()),
            }
        })?;
        Ok(Arc::new(Self {
            kernel: Mutex::new(kernel),
            followers,
        }))
    }

    pub fn watch(self: &Arc<Self>, directory: &Path) -> notify::Result<Watch> {
        let watch = Watch {
            watcher: self.clone(),
            directory: directory.into(),
            changed: Arc::default(),
        };
        self.followers
            .lock()
            .insert(directory.into(), watch.changed.clone());
        self.kernel
            .lock()
            .watch(directory, RecursiveMode::NonRecursive)?;
        Ok(watch)
    }
}

impl Watch {
    /// Returns at once if there was a change since the last call.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.watcher.followers.lock().remove(&self.directory);
        // It fails only if the directory is gone, which has ended the watch already.
        let _ = self.watcher.kernel.lock().unwatch(&self.directory);
    }
}
