//! `guard`: what the git hooks call.

use clap::Subcommand;
use harness_config::Land;
use harness_proto::Result;
use harness_proto::board::command::Noted;
use harness_proto::board::guard::GuardPoint;

use crate::cli::{Context, examples};
use crate::git::{self, Side, Update};
use crate::ops::guard::{check_changes, check_receive, guarded_updates};
use crate::ops::input::read_input;
use crate::ops::setup::{guard_new_worktree, make_way_for_lfs};
use crate::output::Report;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Guard {
    /// For pre-commit, pre-merge-commit and pre-applypatch: refuse staged changes to files that another agent holds, and those of a lost lease
    #[command(after_help = examples!("harnessctl guard commit"))]
    Commit,
    /// For prepare-commit-msg: the same for a cherry-pick or a revert, which run no pre-commit
    #[command(after_help = examples!("harnessctl guard pick"))]
    Pick,
    /// For pre-rebase: the same for the commits that are to be made again
    #[command(after_help = examples!(r#"harnessctl guard rebase -- "$@""#))]
    Rebase {
        /// What the commits are counted from, as git gives it
        upstream: String,
        #[arg(default_value = "HEAD")]
        branch: String,
    },
    /// For post-checkout: guard a new worktree that husky has not been installed in
    #[command(after_help = examples!("harnessctl guard worktree"))]
    Worktree,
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
        let input = || read_input("-".as_ref());
        cx.repo.iter().filter(|_| !matches!(self, Self::Receive)).try_for_each(make_way_for_lfs)?;
        let check = async |repo, changed| check_changes(cx, repo, GuardPoint::Commit, changed).await;
        match (self, cx.repo.as_ref().filter(|repo| repo.enrolled || repo.superproject().is_some())) {
            (Self::Receive, _) => check_receive(cx, &guarded_updates(Update::parse_receive(&input()?)?)?).await?,
            (Self::Commit, Some(repo)) => {
                let landed = repo.project.land.as_ref().map_or(Land::DEFAULT_BRANCH, |land| land.branch.as_str());
                check(repo, git::staged(landed)?).await?;
            }
            (Self::Pick, Some(repo)) => {
                if let Some(changed) = git::picked()? {
                    check(repo, changed).await?;
                }
            }
            (Self::Rebase { upstream, branch }, Some(repo)) => check(repo, git::rebased(&upstream, &branch)?).await?,
            (Self::Worktree, Some(repo)) => guard_new_worktree(repo)?,
            (Self::Push { remote }, Some(repo)) => {
                let updates = guarded_updates(Update::parse_push(&input()?)?)?;
                if !updates.is_empty() {
                    check(repo, git::changed_by(&updates, Side::Sender(remote.first().map(String::as_str)))?).await?;
                }
            }
            (_, None) => {}
        }
        cx.output.show(&Noted {}, |_| Report::default())
    }
}
