use std::ffi::OsStr;
use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::wait_for;

pub struct Ctl {
    pub command: Command,
    words: Vec<String>,
    json: bool,
}

/// A started command, which is killed if the test ends first.
pub struct Process {
    child: Child,
    line: String,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

#[derive(Debug)]
pub struct Finished {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    line: String,
}

/// Keeps the developer's own settings out of a test.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars()
        .filter(|(name, _)| name.starts_with("GIT_") || (name.starts_with("HARNESS_") && name != "HARNESS_LOG"))
    {
        command.env_remove(name);
    }
    for (name, _) in std::env::vars().filter(|(name, _)| name.to_uppercase().ends_with("_PROXY")) {
        command.env_remove(name);
    }
    // Cargo adds its own folders, which would cost each start over a hundred failed lookups.
    command.env_remove("LD_LIBRARY_PATH");
    let built = Path::new(env!("CARGO_BIN_EXE_harnessctl")).parent().unwrap().display();
    command.env("PATH", format!("{built}:{}", std::env::var("PATH").unwrap())).env_remove("CLAUDE_PID");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "test").env(format!("GIT_{role}_EMAIL"), "test@example.invalid");
    }
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1").stdin(Stdio::null());
    command
}

impl Ctl {
    pub fn new(home: &Path, dir: &Path, line: &str) -> Self {
        let mut command = isolated(env!("CARGO_BIN_EXE_harnessctl"));
        command.current_dir(dir).env("HARNESS_HOME", home).env("CTL", env!("CARGO_BIN_EXE_harnessctl"));
        Self { command, words: shell_words::split(line).unwrap(), json: true }
    }

    /// A shell script, with the built programs on its PATH.
    pub fn script(home: &Path, dir: &Path, script: &str) -> Self {
        let mut command = isolated("sh");
        command.current_dir(dir).env("HARNESS_HOME", home);
        Self { command, words: vec!["-ec".into(), script.into()], json: false }
    }

    pub fn at(mut self, dir: impl AsRef<Path>) -> Self {
        self.command.current_dir(dir);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn input(mut self, text: &str) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(text.as_bytes()).and_then(|()| file.rewind()).unwrap();
        self.command.stdin(file);
        self
    }

    pub fn for_people(self) -> Self {
        Self { json: false, ..self }
    }

    pub fn into_command(mut self) -> Command {
        self.command.args(self.json.then_some("--json")).args(&self.words);
        self.command
    }

    pub fn spawn(self) -> Process {
        Process::start(self.into_command())
    }

    pub fn finish(self) -> Finished {
        self.spawn().finish()
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.finish().ok()
    }

    /// The fence of the lease that the command is granted.
    #[track_caller]
    pub fn fence(self) -> u64 {
        self.ok()["fence"].as_u64().unwrap()
    }

    #[track_caller]
    pub fn refused(self, status: i32, code: &str) -> Value {
        self.finish().refused(status, code)
    }
}

impl Process {
    pub fn start(mut command: Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let append = |file: &NamedTempFile| File::options().append(true).open(file).unwrap();
        let child = command.stdout(append(&stdout)).stderr(append(&stderr)).spawn().unwrap();
        Self { child, line: format!("{:?}", command.get_args().collect::<Vec<_>>()), stdout, stderr }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.pid() as i32), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into()
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        // Most commands take a few milliseconds, which is less than one round of `wait_for`.
        let quickly = (0..40).find_map(|_| {
            self.child.try_wait().unwrap().or_else(|| {
                std::thread::sleep(std::time::Duration::from_millis(1));
                None
            })
        });
        let status =
            quickly.unwrap_or_else(|| wait_for(&format!("{} ends", self.line), || self.child.try_wait().unwrap()));
        Finished {
            status: status.code().unwrap_or(-1),
            stdout: self.stdout(),
            stderr: self.stderr(),
            line: self.line.clone(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() && !self.stderr().is_empty() {
            eprintln!("--- standard error of {}\n{}", self.line, self.stderr());
        }
    }
}

impl Finished {
    /// Standard output must be exactly one JSON value.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    #[track_caller]
    pub fn lines(&self) -> Value {
        self.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        assert_eq!(self.status, 0, "{}: {}{}", self.line, self.stdout, self.stderr);
        self.json()
    }

    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn printed(&self) -> String {
        assert_eq!(self.status, 0, "{self:?}");
        self.stdout.trim().into()
    }

    #[track_caller]
    pub fn failed_saying(&self, words: &str) {
        assert!(self.status != 0 && self.stderr.contains(words), "expected {words:?}: {self:?}");
    }

    /// Returns the error, which must also have a message and a hint.
    #[track_caller]
    pub fn refused(&self, status: i32, code: &str) -> Value {
        let error = self.json()["error"].clone();
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{self:?}");
        assert!(
            ["message", "hint"].iter().all(|field| error[field].as_str().is_some_and(|text| !text.is_empty())),
            "{error}"
        );
        error
    }
}

/// A zombie has ended, whether or not anybody has collected it.
pub fn is_running(pid: &str) -> bool {
    let state = Command::new("ps").args(["-o", "stat=", "-p", pid.trim()]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}
