use std::process::Command;

use clap::Subcommand;
use harness_proto::board::command::Noted;
use harness_proto::board::guard::{GuardPoint, Inspect};
use harness_proto::{Error, Result};

use super::read_input;
use crate::cli::examples;
use crate::client::Client;
use crate::git::{self, Identity, Update};
use crate::ops::guard::{admit, inherited_fence, inspect};
use crate::ops::session::Session;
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
    pub async fn execute(self, session: &Session) -> Result<()> {
        let updates = |old, new| Update::parse(&read_input("-".as_ref())?, old, new);
        match (self, session.repo.as_ref().filter(|repo| repo.enrolled)) {
            (Self::Receive, _) => receive(session, &updates(0, 1)?).await?,
            (Self::Commit, Some(repo)) => admit(session, repo, GuardPoint::Commit, git::staged()?).await?,
            (Self::Push { .. }, Some(repo)) => {
                admit(
                    session,
                    repo,
                    GuardPoint::Commit,
                    git::changed_by(&updates(3, 1)?, "--remotes", "refs/remotes/origin/HEAD")?,
                )
                .await?;
            }
            (_, None) => {}
        }
        session.output.show(&Noted {}, |_| Report::default())
    }
}

/// A server was given this guard on purpose, so it refuses whatever it can't check.
async fn receive(session: &Session, updates: &[Update]) -> Result<()> {
    let project = git::receiving_project(updates)?;
    let git_dir = git::text(Command::new("git").args(["rev-parse", "--git-common-dir"]))?;
    let repo = match Identity::of(&project, git_dir.as_ref(), || Command::new("git"))? {
        Identity::Known(id) => Some(id),
        Identity::Unborn => None,
        shallow => return Err(shallow.unknown()),
    };
    // A push to a folder of the same machine also passes its sender's environment on.
    let fence = push_option("harness-fence")?.map_or_else(inherited_fence, |fence| Ok(Some(fence)))?;
    let pusher = push_option("harness-agent")?.or_else(|| std::env::var("HARNESS_AGENT").ok()?.parse().ok());
    let client = Client { space: session.client.space.clone().or(project.space), ..session.client.clone() };
    let ask = Inspect { landing: GuardPoint::Receive { pusher }, repo, paths: Vec::new(), fence, strict: true };
    let unnamed = fence.is_none() && ask.landing == GuardPoint::Receive { pusher: None };
    inspect(&client, ask, git::changed_by(updates, "--all", "HEAD")?).await.map_err(|error| match error.details.fence {
        Some(fence) if unnamed => {
            let hint = format!("If that lease is yours, push with `-o harness-fence={fence}`. {}", error.hint);
            error.code.error(&error.message, hint).with(|details| *details = error.details.clone())
        }
        _ => error,
    })
}

fn push_option<T: std::str::FromStr<Err = Error>>(name: &str) -> Result<Option<T>> {
    let options = (0..).map_while(|number| std::env::var(format!("GIT_PUSH_OPTION_{number}")).ok());
    let value = options.filter_map(|option| Some(option.strip_prefix(name)?.strip_prefix('=')?.to_owned())).last();
    value.map(|value| value.parse().map_err(|error: Error| error.context(name))).transpose()
}
