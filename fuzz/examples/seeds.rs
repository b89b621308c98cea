//! Writes each target's first input into `corpus`.

use std::fs;
use std::path::Path;

use harness_fuzz::{LIMIT_BYTES, batch, bundle, checkpoint, key, sealed};
use harness_proto::wire::frame;
use serde_json::json;

fn main() -> std::io::Result<()> {
    let seeds = [
        ("frame", frame::wrap(&sealed(&key(), &batch()).unwrap(), LIMIT_BYTES).unwrap()),
        ("envelope", batch().to_string().into()),
        ("ticket", [&[7; 64][..], b"[::1]:7420,build.example:1"].concat()),
        ("checkpoint", json!(checkpoint().note()).as_str().unwrap().into()),
        ("bundle", bundle().into()),
        ("scope", "src/**/Straße?.rs\nSRC/a/*".into()),
    ];
    seeds.into_iter().try_for_each(|(target, seed)| {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
        fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join("seed"), seed))
    })
}
