//! The tools, in the order of a day's work. Every byte here goes into a model's context.

use clap::ValueEnum;
use futures_util::future::LocalBoxFuture;
use harness_proto::Result;
use serde_json::{Map, Value, json};

use super::arguments::Arguments;
use super::{audit, evidence, evolve, leases, mail, route, work};
use crate::cli::brain;
use crate::ops::session::Session;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ToolSet {
    /// What an agent needs each day
    Core,
    /// Also the router, the auditor, the evolver and the older guidance_* tools
    All,
}

pub struct Tool {
    pub name: &'static str,
    pub about: &'static str,
    pub reads_only: bool,
    pub parameters: &'static [Parameter],
    pub run: for<'a> fn(&'a Session, &'a Arguments) -> LocalBoxFuture<'a, Result<Value>>,
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
    pub required: bool,
    about: &'static str,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    Texts,
    Number,
    Decimal,
    Flag,
    OneOf(&'static [&'static str]),
}

use Kind::{Decimal, Flag, Number, OneOf, Text, Texts};

pub const fn may(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, required: false, about }
}

pub const fn must(name: &'static str, kind: Kind, about: &'static str) -> Parameter {
    Parameter { name, kind, required: true, about }
}

macro_rules! tools {
    ($($name:literal, reads_only: $reads_only:literal, $run:path, $about:literal, [$($parameter:expr),*];)+) => {
        &[$($crate::mcp::tools::Tool {
            name: $name,
            about: $about,
            reads_only: $reads_only,
            parameters: &[$($parameter),*],
            run: |session, arguments| Box::pin($run(session, arguments)),
        }),+]
    };
}
pub(super) use tools;

const PATHS: Parameter = may("paths", Texts, "Files, folders or globs");
const FENCE: Parameter = may("fence", Number, "Your lease, if you hold several");
const WAIT: Parameter = may("waitSeconds", Number, "");
const TTL: Parameter = may("ttlSeconds", Number, "How long it outlives this server (120)");
const CURSOR: Parameter = may("cursor", Text, "`next` of the last reply");
const CWD: Parameter = may("cwd", Text, "If you work in another worktree");
const STATES: Kind = OneOf(&["ready", "blocked", "claimed", "done", "parked", "cancelled"]);
const MODES: Kind = OneOf(&["overview", "capabilities", "coverage", "ecosystem", "recommend", "implementation-loop"]);

static CORE: &[Tool] = tools! {
    "work_find", reads_only: true, work::find,
    "List work items on the shared board, or read one with its notes and earlier attempts.",
    [may("id", Text, "Read this item"), may("state", STATES, ""), may("label", Text, ""),
     may("mine", Flag, "List your leases instead"), CURSOR];

    "work_add", reads_only: false, work::add,
    "Add a work item to the board, for any agent to claim.",
    [must("title", Text, ""), may("id", Text, ""), may("body", Text, ""), may("priority", Number, "0 (urgent) to 4"),
     may("labels", Texts, ""), may("after", Texts, "Items it depends on"), PATHS,
     may("needs", Texts, "Capabilities its node must have"), may("require", Texts, "Checks it must pass")];

    "work_claim", reads_only: false, leases::claim,
    "Claim an item and its files before you work on it: the one named, or the best that is ready. Gives a lease and its fence.",
    [may("id", Text, ""), may("label", Text, ""), PATHS, WAIT, TTL, may("accept", Number, "Take over this fence, handed off to you"), CWD];

    "files_lock", reads_only: false, leases::lock,
    "Lock files or named resources before you edit them, so that no other agent does. They join your item's lease, unless you wait or share.",
    [PATHS, may("resources", Texts, ""), may("shared", Flag, "For reading"), WAIT, TTL, FENCE, CWD];

    "work_note", reads_only: false, work::note,
    "Leave a note on an item for whoever works on it next.",
    [must("text", Text, ""), may("id", Text, "Default: the item you hold")];

    "work_handoff", reads_only: false, leases::handoff,
    "Hand your lease off to another agent. It stays yours until they accept.",
    [must("to", Text, "agent@node"), may("note", Text, ""), FENCE];

    "work_finish", reads_only: false, leases::finish,
    "Finish your item, give up the attempt, or release a lease. `done` needs its required checks to have passed on the files as they are.",
    [may("outcome", OneOf(&["done", "fail", "release"]), "Default: done"), may("note", Text, ""), FENCE, may("id", Text, "Or its item"), CWD];

    "check_run", reads_only: false, evidence::run,
    "Run a check (tests, lint, build) that the project names in .harness/project.toml, and record a signed receipt.",
    [must("profile", Text, "The check's name"), may("cached", Flag, "Skip it if these files have passed"), FENCE, CWD];

    "mail_send", reads_only: false, mail::send,
    "Send a message to another agent. It waits for one that is away.",
    [must("to", Text, "agent@node, item:ID for its holder, or all"), must("body", Text, ""), may("replyTo", Text, "")];

    "mail_inbox", reads_only: false, mail::inbox,
    "Read your messages from other agents. Each comes again until you acknowledge it.",
    [may("ack", Texts, "Ids to acknowledge first"), WAIT, may("id", Text, "Read all of this one"), CURSOR];

    "receipts_find", reads_only: true, evidence::find,
    "Search signed receipts: what was run, whether a tree passed, who held a file. With id, read a run's output.",
    [may("id", Text, ""), may("kind", Text, "run, claim, done, ..."), may("item", Text, ""), may("path", Text, ""),
     may("tree", Text, "Or a revision"), may("by", Text, "An agent"), CURSOR];

    "guidance_brain", reads_only: true, guidance,
    "Map the tools, agents and skills that are really here, and recommend those that suit a task.",
    [may("mode", MODES, ""), may("task", Text, "For recommend"), may("domain", Text, "For capabilities")];
};

static MORE: &[Tool] = tools! {
    "guidance_capabilities", reads_only: true, guidance,
    "List the tools of each area.",
    [may("area", Text, ""), may("format", OneOf(&["summary", "detailed"]), "")];

    "guidance_recommend", reads_only: true, guidance,
    "Recommend tools, agents and skills for a task.",
    [must("task", Text, "")];

    "guidance_discover", reads_only: true, guidance,
    "List the agents, skills and plugins that are installed.",
    [may("type", OneOf(&["agents", "skills", "plugins", "packages", "all"]), "")];

    "guidance_workflow", reads_only: true, guidance,
    "Give the steps for a kind of work.",
    [must("type", Text, "bugfix, feature, refactor, testing, release, ...")];

    "guidance_quickref", reads_only: true, guidance,
    "Give a short card of commands and tools.",
    [must("domain", Text, "getting-started, daily-dev, diagnostics, ...")];
};

impl ToolSet {
    pub(super) fn tools(self) -> impl Iterator<Item = &'static Tool> {
        let more = [MORE, route::TOOLS, audit::TOOLS, evolve::TOOLS].into_iter().flatten();
        CORE.iter().chain(more.filter(move |_| self == Self::All))
    }

    /// The entries of a `tools/list` result.
    pub fn listing(self) -> Vec<Value> {
        self.tools().map(Tool::entry).collect()
    }
}

impl Tool {
    fn entry(&self) -> Value {
        let properties: Map<_, _> =
            self.parameters.iter().map(|parameter| (parameter.name.into(), parameter.schema())).collect();
        let required: Vec<_> =
            self.parameters.iter().filter(|parameter| parameter.required).map(|parameter| parameter.name).collect();
        let mut schema = json!({"type": "object", "properties": properties});
        if !required.is_empty() {
            schema["required"] = required.into();
        }
        let hints = if self.reads_only { json!({"readOnlyHint": true}) } else { json!({"destructiveHint": false}) };
        json!({"name": self.name, "description": self.about, "inputSchema": schema, "annotations": hints})
    }
}

impl Parameter {
    fn schema(&self) -> Value {
        let mut schema = match self.kind {
            Text => json!({"type": "string"}),
            Texts => json!({"type": "array", "items": {"type": "string"}}),
            Number => json!({"type": "integer"}),
            Decimal => json!({"type": "number"}),
            Flag => json!({"type": "boolean"}),
            OneOf(words) => json!({"type": "string", "enum": words}),
        };
        if !self.about.is_empty() {
            schema["description"] = self.about.into();
        }
        schema
    }
}

async fn guidance(session: &Session, arguments: &Arguments) -> Result<Value> {
    brain::guidance(session, &arguments.set.listing(), arguments.tool.name, &arguments.values).await
}
