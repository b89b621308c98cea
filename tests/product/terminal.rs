//! `run` under an interactive shell on a real pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use crate::support::{Node, wait_until};

struct Terminal {
    keyboard: File,
    screen: Arc<Mutex<String>>,
    shell: Child,
}

impl Terminal {
    fn open(node: &Node) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let end = || pty.slave.try_clone().unwrap();
        let mut shell = Command::new("setsid");
        shell
            .args(["--ctty", "bash", "--norc", "--noediting", "-i"])
            .env("HARNESS_HOME", &node.home)
            .env("CTL", env!("CARGO_BIN_EXE_harnessctl"));
        let shell = shell
            .env("HISTFILE", "")
            .env("NO_COLOR", "1")
            .env("LC_ALL", "C")
            .current_dir(node.dir())
            .stdin(end())
            .stdout(end())
            .stderr(end())
            .spawn()
            .unwrap();
        let (keyboard, screen) = (File::from(pty.master), Arc::<Mutex<String>>::default());
        let (mut output, shown) = (keyboard.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut bytes = [0; 1024];
            while let Ok(length @ 1..) = output.read(&mut bytes) {
                shown.lock().unwrap().push_str(&String::from_utf8_lossy(&bytes[..length]));
            }
        });
        Self { keyboard, screen, shell }
    }

    #[track_caller]
    fn type_and_see(&mut self, keys: &str, expected: &str) {
        self.screen.lock().unwrap().clear();
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        wait_until(&format!("the screen shows {expected:?}"), || self.screen.lock().unwrap().contains(expected));
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.shell.kill();
        let _ = self.shell.wait();
        if std::thread::panicking() {
            eprintln!("--- the screen\n{}", self.screen.lock().unwrap_or_else(|poisoned| poisoned.into_inner()));
        }
    }
}

#[test]
fn a_command_reads_the_keyboard_and_can_be_suspended_and_interrupted() {
    let node = Node::started("a");
    node.add(&["task"]);
    let mut terminal = Terminal::open(&node);
    terminal.type_and_see(
        "$CTL run --claim task -- sh -c 'echo $((40+2)); while read line; do echo got-$line; done'\n",
        "42",
    );
    terminal.type_and_see("one\n", "got-one");
    terminal.type_and_see("\x1a", "Stopped");
    terminal.type_and_see("echo shell-$((1+1))\n", "shell-2");
    terminal.type_and_see("fg\ntwo\n", "got-two");
    terminal.type_and_see("\x03", "exit 130");
    terminal.type_and_see("echo status-$?\n", "status-130");

    // In a pipeline the command gets the terminal once it asks for it.
    terminal.type_and_see("$CTL run --claim task -- sh -c 'echo $((40+3)); read line; echo got-$line' | cat\n", "43");
    terminal.type_and_see("three\n", "got-three");
    node.await_state("task", "done");
}

#[test]
fn a_drastic_command_asks_the_person_at_the_terminal() {
    let node = Node::started("a");
    node.add(&["task"]);
    let mut terminal = Terminal::open(&node);
    for (answer, result) in [("no\n", "nothing was changed"), ("yes\n", "left a")] {
        terminal.type_and_see("$CTL space leave\n", "Type yes");
        terminal.type_and_see(answer, result);
    }
}

#[test]
fn a_worker_shows_a_live_line_for_each_slot_and_a_first_ctrl_c_reaches_no_job() {
    let node = Node::started("a");
    node.add(&["task"]);
    let mut terminal = Terminal::open(&node);
    let job = "echo step-$((40+2)); until [ -e go ]; do sleep 0.05; done";
    terminal.type_and_see(&format!("TERM=xterm $CTL worker --jobs 2 -- sh -c '{job}'\n"), "step-42\r\n  2 idle");
    terminal.type_and_see("\x03", "interrupt again");
    std::fs::write(node.dir().join("go"), "").unwrap();
    wait_until("it has summed up", || terminal.screen.lock().unwrap().contains("1 run, 1 succeeded"));
    assert_eq!(node.item("task")["state"], "done");
}
