//! Saving an answer that is a file.

use std::io::Write;
use std::path::Path;

use harness_proto::{Error, Result};
use http_body_util::BodyExt;
use serde::Serialize;

use crate::ops::session::Session;
use crate::output::{Report, dim, good, strong};

#[derive(Serialize)]
struct Written {
    file: String,
    bytes: u64,
}

/// An earlier `file` is replaced only by a whole one, which only this user can read.
pub async fn save(session: &Session, path: &str, call: &impl Serialize, file: &Path, remark: &str) -> Result<()> {
    let failed = |cause: std::io::Error| {
        Error::invalid(format!("can't write {}: {cause}", file.display()), "Choose another place.")
    };
    let folder = file.parent().filter(|folder| *folder != "").unwrap_or(Path::new("."));
    let mut draft = (file != "-").then(|| tempfile::NamedTempFile::new_in(folder)).transpose().map_err(failed)?;
    let call = serde_json::to_vec(call).map_err(Error::internal)?;
    let (mut body, mut bytes) = (session.client.post(path, call, None).await?.into_body(), 0);
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(|_| session.client.silent(None))?.into_data().unwrap_or_default();
        draft
            .as_mut()
            .map_or_else(|| std::io::stdout().write_all(&data), |draft| draft.write_all(&data))
            .map_err(failed)?;
        bytes += data.len() as u64;
    }
    let Some(draft) = draft else { return std::io::stdout().flush().map_err(failed) };
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(file).map_err(|cause| failed(cause.error))?;
    std::fs::File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
    session.output.show(&Written { file: file.display().to_string(), bytes }, |written| {
        Report::line([good("wrote"), strong(&written.file), dim(format_args!("({bytes} bytes{remark})"))])
    })
}
