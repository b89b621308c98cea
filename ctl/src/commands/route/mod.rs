//! The router's commands.

use clap::Subcommand;
use harness_proto::Result;

use crate::session::Session;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Commands {}

impl Commands {
    /// Returns the exit status.
    pub async fn execute(self, _: &Session) -> Result<u8> {
        match self {}
    }
}
