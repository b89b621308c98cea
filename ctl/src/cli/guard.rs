//! `guard`: what the git hooks call.

use clap::Subcommand;
use harness_proto::Result;
use harness_proto::board::command::Noted;
use harness_proto::board::guard::GuardPoint;

use crate::cli::{Context, examples};
use crate::git::{self, Update};
use crate::ops::guard::{check_changes, check_receive, guarded_updates};
use crate::ops::input::read_input;
use crate::ops::setup::make_way_for_lfs;
use crate::output::Report;

#[derive(Subcommand)]
pub enum Guard {
    /// For pre-commit: refuse staged changes to files that another agent holds, and those of a lost lease
    #[command(after_help = examples!("harnessctl guard commit"))]
    Commit,
    /// For pre-push: the same for the commits that are being pushed
    #[command(after_help = examples!(r#"harnessctl guard push "$@""#))]
    Push {
        /// The remote's name and address, as git gives them
        #[arg(num_args = 0..=2)]
        remote: Vec<String>,
    },
    /// For a server's pre-receive: refuse a push whose fence is stale, or whose files another agent holds
    #[command(after_help = examples!("git push -o harness-fence=7      tells it whose work this is"))]
    Receive,
}

impl Guard {
    pub async fn execute(self, cx: &Context) -> Result<()> {
        let updates = |old, new| guarded_updates(Update::parse(&read_input("-".as_ref())?, old, new)?);
        cx.repo.iter().filter(|_| !matches!(self, Self::Receive)).try_for_each(make_way_for_lfs)?;
        match (self, cx.repo.as_ref().filter(|repo| repo.enrolled || repo.superproject().is_some())) {
            (Self::Receive, _) => check_receive(cx, &updates(0, 1)?).await?,
            (Self::Commit, Some(repo)) => check_changes(cx, repo, GuardPoint::Commit, git::staged()?).await?,
            (Self::Push { .. }, Some(repo)) => {
                let updates = updates(3, 1)?;
                if !updates.is_empty() {
                    let changed = git::changed_by(&updates, "--remotes", "refs/remotes/origin/HEAD")?;
                    check_changes(cx, repo, GuardPoint::Commit, changed).await?;
                }
            }
            (_, None) => {}
        }
        cx.output.show(&Noted {}, |_| Report::default())
    }
}
