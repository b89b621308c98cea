//! What kind of project it is, by the words of its README and manifests.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::survey::{Evidence, Sign, Survey};
use crate::scaffold::Template;
use crate::text::among;

/// Each archetype's name, template, required language if any, and keywords.
const ARCHETYPES: [(&str, Template, &str, &str); 8] = [
    ("mcp-server", Template::Coding, "", "mcp modelcontextprotocol fastmcp rmcp stdio"),
    ("agent-framework", Template::Coding, "", "agent llm orchestration swarm langchain prompt"),
    ("rust-crate", Template::Coding, "rust", "crate cargo rustc clippy"),
    ("typescript-sdk", Template::Coding, "node", "typescript sdk npm tsc client"),
    ("data-pipeline", Template::Coding, "", "etl pipeline airflow dbt spark pandas warehouse"),
    ("research", Template::Research, "", "paper arxiv experiment dataset citation hypothesis"),
    ("devops", Template::Devops, "", "terraform kubernetes helm ansible deploy infrastructure runbook"),
    ("consulting", Template::Minimal, "", "engagement deliverable proposal stakeholder workshop"),
];
/// One word proves little, and its plural is the same word.
const MIN_WORDS: usize = 2;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    pub archetype: String,
    pub template: Template,
    pub evidence: Vec<Evidence>,
}

/// The best first.
pub fn candidates(survey: &Survey) -> Vec<Candidate> {
    let readme = survey.cite(&[Sign::Readme]).into_iter().map(|evidence| evidence.file);
    let files = readme.chain(survey.languages.iter().map(|(_, file)| file.clone()));
    let texts: Vec<_> = files.map(|file| (survey.text(&file).to_lowercase(), file)).collect();
    let candidate = |(archetype, template, language, words): (&str, Template, &str, &str)| {
        let manifest = survey.languages.iter().find(|(known, _)| among(known, language));
        let said = words.split(' ').filter_map(|word| {
            let (_, file) = texts.iter().find(|(text, _)| {
                text.split(|c: char| !c.is_alphanumeric())
                    .any(|found| found == word || found.strip_suffix('s') == Some(word))
            })?;
            Some(survey.evidence(format!("the word `{word}`"), file))
        });
        let evidence: Vec<_> = manifest
            .map(|(_, file)| survey.evidence(format!("a {language} project"), file))
            .into_iter()
            .chain(said)
            .collect();
        let fits = if language.is_empty() { evidence.len() >= MIN_WORDS } else { manifest.is_some() };
        fits.then(|| Candidate { archetype: archetype.into(), template, evidence })
    };
    let mut candidates: Vec<_> = ARCHETYPES.into_iter().filter_map(candidate).collect();
    candidates.sort_by_key(|candidate| std::cmp::Reverse(candidate.evidence.len()));
    candidates
}
