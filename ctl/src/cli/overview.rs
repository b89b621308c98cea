//! What a newcomer sees first: the commands, grouped by what people do, and the way from a wrong guess to the right one.

use anstyle::Style;

type Row = (&'static str, &'static str);

/// `help --all` has the rest, which hooks, hosts and specialists call.
const GROUPS: &[(&str, &[Row])] = &[
    (
        "Start",
        &[
            ("up, down, status", "Start this machine's node, stop it, see its health"),
            ("invite, join", "Add a machine with a ticket"),
            ("setup, doctor", "Plug a repository into git and the agents' hosts; test that it works"),
        ],
    ),
    (
        "Queue and run",
        &[
            ("work", "Add, import, list and edit items; approve or reject their work"),
            ("worker", "Run an agent for each ready item, and land its work"),
            ("run", "Run one command or check, and leave a receipt"),
            ("pause, resume", "Stop all workers from starting more; let them go on"),
        ],
    ),
    (
        "Review",
        &[
            ("report, ui", "What landed and what needs you, here or in a browser"),
            ("logs, watch", "An attempt's output; events as they happen"),
            ("answer", "Answer an agent's question"),
        ],
    ),
    ("Inside a task", &[("done, fail, release, ask", "Hand the work in, give up, give it back, or ask a person")]),
    (
        "Leases",
        &[
            ("claim, lock, extend", "Take an item, take files, or add files to what you hold"),
            ("leases, check, renew", "List leases, test that yours still holds, keep it alive"),
            ("handoff, accept, steal", "Move a lease to another agent"),
        ],
    ),
    ("Mail", &[("send, inbox, ack, outbox", "Messages between agents"), ("agents", "Who is working, idle or gone")]),
    (
        "Proof",
        &[
            ("receipts", "Signed records of what ran, and of who held what"),
            ("gate", "Exit 0 only if the checks passed on these exact files"),
        ],
    ),
    (
        "Administer",
        &[
            ("peer, space, key", "Machines, the groups that they form, and this node's key"),
            ("token, policy, grant", "Who may do what"),
            ("backup, restore", "Save this node to a file, and bring it back"),
        ],
    ),
    (
        "Services",
        &[
            ("route", "Pick the cheapest model that does the job"),
            ("audit, brain", "Find risks in agents' settings; find the tools that suit a task"),
            ("evolve, learn", "Improve agents' instructions, and prove the gain"),
        ],
    ),
];

/// What other programs call these commands.
const OTHER_NAMES: &[Row] = &[
    ("init", "setup"),
    ("install", "setup"),
    ("start", "up"),
    ("stop", "down"),
    ("dashboard", "ui"),
    ("list", "work list"),
    ("ls", "work list"),
    ("ready", "work list --state ready"),
    ("create", "work add"),
    ("unlock", "release"),
];

pub fn text() -> String {
    let bold = Style::new().bold();
    let width = GROUPS.iter().flat_map(|(_, rows)| *rows).map(|(names, _)| names.len()).max().unwrap_or(0);
    let group = |(heading, rows): &(&str, &[Row])| {
        let rows: String = rows.iter().map(|(names, text)| format!("  {names:width$}  {text}\n")).collect();
        format!("{bold}{heading}{bold:#}\n{rows}\n")
    };
    format!(
        "Runs coding agents on your backlog, across machines, and lands only green work.\n\n\
         {bold}Usage:{bold:#} harnessctl <COMMAND> [OPTIONS]\n\n{}\
         `harnessctl COMMAND --help` has its flags and examples. `harnessctl help --all` lists every command.\n",
        GROUPS.iter().map(group).collect::<String>()
    )
}

/// The commands that may be meant by `word`, which is none itself. `leaves` are all the commands, as they are typed.
pub fn meant_by(word: &str, leaves: impl Iterator<Item = String>) -> Vec<String> {
    match OTHER_NAMES.iter().find(|(other, _)| *other == word) {
        Some((_, ours)) => vec![(*ours).into()],
        None => leaves.filter(|leaf| leaf.ends_with(&format!(" {word}"))).collect(),
    }
}
