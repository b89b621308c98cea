//! The router's operations on a file of rows: training, predicting and evaluating.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use harness_config::{NodeFlags, Settings};
use harness_proto::{Error, Result};
use harness_router::api::{Evaluate, GetRouters, MAX_FILE_BYTES, Predict, Predictions, Routers, Train, Trained};
use harness_router::eval::{self, Evaluation, NodeSettings};
use harness_router::{Catalog, Goal, Method, Progress, Router, rows};

use crate::ops::input::read_input;
use crate::ops::session::{Notice, Session};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The router to evaluate.
pub enum Subject<'a> {
    Node {
        challenger: bool,
    },
    /// One that is trained here on this file, with no daemon.
    TrainedOn(&'a Path),
    /// Those of a cross-validation with this many folds, with no daemon.
    Folds(usize),
}

/// `outcomes` adds this node's recorded outcomes to the file's rows, and `shared` those of the other members.
pub async fn train(
    session: &Session,
    file: Option<&Path>,
    method: Method,
    outcomes: bool,
    shared: bool,
) -> Result<Trained> {
    let call = Train { jsonl: file.map(read).transpose()?, method, outcomes, shared };
    let watch = async {
        let report = progress_reporter(session);
        loop {
            tokio::time::sleep(POLL_INTERVAL).await;
            if let Ok(Routers { training: Some(progress), .. }) = session.client.read(&GetRouters {}).await {
                report(progress);
            }
        }
    };
    tokio::select! {
        trained = session.client.call_without_timeout(&call) => trained.map_err(in_file(file)),
        never = watch => never,
    }
}

pub async fn predict(session: &Session, file: &Path, challenger: bool) -> Result<Predictions> {
    session.client.call_without_timeout(&Predict { jsonl: read(file)?, challenger }).await.map_err(in_file(Some(file)))
}

pub async fn evaluate(session: &Session, file: &Path, subject: Subject<'_>) -> Result<Evaluation> {
    let report = progress_reporter(session);
    let node_file = || {
        let router = Settings::load(&session.client.home, NodeFlags::default())?.router;
        let goal = Goal::of(router.bar.map(|bar| bar.0), router.cost_weight.map(|weight| weight.0))?;
        Ok::<_, Error>((router.prices().collect(), goal))
    };
    let examples = |file: &Path, catalog: &Catalog| rows::examples(&read(file)?, catalog).map_err(in_file(Some(file)));
    match subject {
        Subject::Node { challenger } => {
            let call = Evaluate { jsonl: read(file)?, challenger };
            session.client.call_without_timeout(&call).await.map_err(in_file(Some(file)))
        }
        Subject::TrainedOn(training) => {
            let (catalog, goal) = node_file()?;
            let scored = examples(file, &catalog)?;
            let router = Router::train(examples(training, &catalog)?, Method::default(), &report)?;
            eval::on(&router, &scored, NodeSettings { catalog: &catalog, goal }).map_err(in_file(Some(file)))
        }
        Subject::Folds(folds) => {
            let (catalog, goal) = node_file()?;
            eval::across_folds(&examples(file, &catalog)?, folds, NodeSettings { catalog: &catalog, goal }, &report)
        }
    }
}

/// Reports progress once for each tenth.
fn progress_reporter(session: &Session) -> impl Fn(Progress) {
    let last_tenth = Cell::new(None);
    move |Progress { stage, percent }| {
        if last_tenth.replace(Some(percent / 10)) != Some(percent / 10) {
            session.notify(Notice::Progress(&format_args!("training: {percent:>2}% {stage}")));
        }
    }
}

fn read(file: &Path) -> Result<String> {
    let fits = |bytes| Error::at_most(MAX_FILE_BYTES, bytes, "bytes of rows");
    // A pipe has no length until it has been read.
    fits(file.metadata().map_or(0, |found| found.len() as usize))?;
    read_input(file).and_then(|text| fits(text.len()).map(|()| text))
}

/// Names the file in an error that names a line.
fn in_file(file: Option<&Path>) -> impl Fn(Error) -> Error {
    move |error| match file.filter(|file| error.details.line.is_some() && *file != "-") {
        Some(file) => error.context(file.display()),
        None => error,
    }
}
