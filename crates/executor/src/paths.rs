//! The layout of one run's directory. A new server adopts it, so the names must not change.
//!
//! ```text
//! workspace/      where steps work, unless they work in the user's own directory
//! copies/NAME/    a review workspace, for a verifier, a reproduction or a linter
//! homes/ID/       a conversation's state
//! jobs/NAME/      a process's input and raw output
//! sockets/NAME/   the socket that is a container's only way out
//! attachments/    $ZEROSHOT_ATTACHMENTS
//! tools/          $ZEROSHOT_TOOLS
//! sealed-tools/   $ZEROSHOT_TOOLS for verifiers
//! private/        Zeroshot's Git indexes, markers and call logs, and an SSH key while Git needs it
//! ```

use std::path::PathBuf;

pub struct RunPaths {
    pub root: PathBuf,
}

impl RunPaths {
    pub fn own_workspace(&self) -> PathBuf {
        self.root.join("workspace")
    }

    pub fn review_workspaces(&self) -> PathBuf {
        self.root.join("copies")
    }

    pub fn homes(&self) -> PathBuf {
        self.root.join("homes")
    }

    pub fn home(&self, name: &str) -> PathBuf {
        self.homes().join(name)
    }

    pub fn jobs(&self) -> PathBuf {
        self.root.join("jobs")
    }

    pub fn proxy_directory(&self, job: &str) -> PathBuf {
        self.root.join("sockets").join(job)
    }

    /// The record of the model calls that an agent's job has made.
    pub fn call_log(&self, job: &str) -> PathBuf {
        self.private().join(format!("calls-{job}"))
    }

    pub fn tools(&self) -> PathBuf {
        self.root.join("tools")
    }

    pub fn verifier_tools(&self) -> PathBuf {
        self.root.join("sealed-tools")
    }

    pub fn private(&self) -> PathBuf {
        self.root.join("private")
    }

    /// The engine's Git index of the workspace.
    pub fn index(&self) -> PathBuf {
        self.private().join("workspace")
    }

    pub fn resolved_environment(&self) -> PathBuf {
        self.private().join("environment.json")
    }

    pub fn attachments(&self) -> PathBuf {
        self.root.join("attachments")
    }

    /// Holds the id of the preparation that made this directory.
    pub fn preparation_marker(&self) -> PathBuf {
        self.private().join("site")
    }
}
