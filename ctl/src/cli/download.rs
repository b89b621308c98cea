//! Saves an answer that is a file, for `backup` and `receipts export`.

use std::io::Write;
use std::path::Path;

use harness_config::files::Draft;
use harness_proto::Result;
use serde::Serialize;

use crate::cli::{Context, unwritable};
use crate::output::{Report, dim, good, strong};

#[derive(Serialize)]
struct Written {
    file: String,
    bytes: u64,
}

/// Replaces `file` only with a whole one, which only this user can read. `-` is standard output.
pub async fn save(cx: &Context, path: &str, call: &impl Serialize, file: &Path, remark: &str) -> Result<()> {
    let failed = |cause| unwritable(file, cause);
    let mut draft = (file != "-").then(|| Draft::hidden_from_git(file)).transpose().map_err(failed)?;
    let mut write = |data: &[u8]| match &mut draft {
        Some(draft) => draft.file().write_all(data).map_err(failed),
        None => std::io::stdout().write_all(data).map_err(failed),
    };
    let bytes = cx.client.download(path, call, &mut write).await?;
    let Some(draft) = draft else { return std::io::stdout().flush().map_err(failed) };
    draft.commit().map_err(failed)?;
    cx.output.show(&Written { file: file.display().to_string(), bytes }, |written| {
        Report::line([good("wrote"), strong(&written.file), dim(format_args!("({bytes} bytes{remark})"))])
    })
}
