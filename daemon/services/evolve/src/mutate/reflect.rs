//! Asking a model to rewrite one surface in the light of how it did, and reading what comes back.

use harness_proto::secrets::Masker;
use harness_proto::{RepoPath, bom_of, without_bom};

use crate::outcome::{MAX_TEXT_BYTES, start};
use crate::outline::Format;
use crate::tasks::Task;
use crate::{Outcome, Surface};

/// How many of a parent's lowest scores `evolve` shows.
pub const WORST: usize = 8;

const REQUEST: &str = "Work out from the feedback what the file gets wrong or leaves out, and write a better one. State \
    general rules, since it will be judged on other tasks. Keep its format, and keep what works. Give the agent no new \
    power: no secret, remote address, root shell or wider permission. Use no tool. Reply with the whole new file in one fenced code block.";

pub fn prompt(surface: Surface, path: &RepoPath, text: &str, examples: &[(&Task, &Outcome)]) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    let text = without_bom(text).trim_end();
    let mut prompt = format!("An AI agent reads the file {path} as its {surface}:\n\n{fence}\n{text}\n{fence}\n\n");
    prompt += "This is how it did on some tasks, scored from 0 to 1.\n\n";
    for (task, outcome) in examples {
        let task = Masker::default().mask(&task.without(&["split".into()]));
        prompt += &format!("Task: {}\nScore: {}\n", start(task.trim_end()), outcome.score);
        let feedback = outcome.fault().unwrap_or_else(|| outcome.feedback.clone());
        for (label, said) in [("End of the transcript", &outcome.transcript), ("Feedback", &feedback)] {
            prompt.extend((!said.is_empty()).then(|| format!("{label}: {said}\n")));
        }
        prompt.push('\n');
    }
    prompt + REQUEST
}

/// About the most that a prompt can take.
pub fn prompt_bytes(surface_bytes: usize, examples: usize) -> usize {
    surface_bytes + examples * 3 * MAX_TEXT_BYTES + 2 * REQUEST.len()
}

/// The new file in a reply, with the old one's BOM and line ends, or why there is none.
pub fn extract(format: Format, old: &str, reply: &str) -> Result<String, String> {
    let reply = reply.rsplit("</think>").next().unwrap_or(reply).trim();
    let lines: Vec<_> = reply.lines().collect();
    let is_fence = |line: &&str| line.starts_with("```");
    let body = match (lines.iter().position(is_fence), lines.iter().rposition(is_fence)) {
        // A Markdown file that came with no fence around it may have blocks of its own.
        _ if format == Format::Prose && reply.starts_with('#') && !reply.ends_with("```") => &lines[..],
        (Some(first), Some(last)) if first < last => &lines[first + 1..last],
        (Some(_), _) => return Err("its code block is not closed".into()),
        _ => &lines[..],
    };
    let line_end = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let text = body.join(line_end);
    let text = without_bom(&text).trim_end();
    if text.is_empty() {
        return Err("it is empty".into());
    }
    if text == without_bom(old).trim_end() {
        return Err("it changes nothing".into());
    }
    let text = [bom_of(old), text, line_end].concat();
    format.accepts(old, &text).map(|()| text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_found_in_chatter_and_nonsense_is_refused() {
        let nested = "Here:\n````md\n# A\n```sh\nmake\n```\n````\nDone.";
        assert_eq!(extract(Format::Prose, "\u{feff}x\r\n", nested).unwrap(), "\u{feff}# A\r\n```sh\r\nmake\r\n```\r\n");
        assert_eq!(extract(Format::Json, "{\"a\": 1}", "<think>```</think>{\"a\": 2}").unwrap(), "{\"a\": 2}\n");
        for (format, old, reply) in [
            (Format::Json, "{\"a\": 1}", "{\"a\": 2,}"),
            (Format::Yaml, "a: 1", "I cannot help with that"),
            (Format::Toml, "a = 1", "```toml\na = 2"),
            (Format::Prose, "x\n", "```\nx\n```"),
            (Format::Prose, "x", " "),
        ] {
            assert!(extract(format, old, reply).is_err(), "{reply}");
        }
    }
}
