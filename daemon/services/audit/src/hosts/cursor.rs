//! Cursor's servers, hooks, sandbox and command-line permissions.

use super::claude::{self, BYPASS};
use super::reader::{Loss, Reader};
use super::servers;
use crate::finding::Severity::Medium;
use crate::read::Node;
use crate::setup::Effect::{OpensNetwork, WeakensSandbox};

pub fn settings(reader: &mut Reader, root: &Node) {
    servers::list(reader, root);
    claude::permissions(reader, root);
    reader.hooks(root);
    reader.switch(root, "approvalMode", "unrestricted", BYPASS);
    reader.switch(
        root,
        "type sandbox/mode",
        "insecure_none disabled",
        Loss(WeakensSandbox, Medium, "turns the sandbox off"),
    );
    reader.switch(root, "networkPolicy/default", "allow", Loss(OpensNetwork, Medium, "lets commands reach any host"));
    reader.wide_folders(root, "additionalReadwritePaths");
}
