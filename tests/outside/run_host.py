"""run_host.py HOST HOSTS PROGRAMS OUT < SCRIPT: runs a real agent host against the scripted model.

HOSTS is the npm prefix that has the hosts, PROGRAMS the folder of harnessd and harnessctl, and OUT an empty folder.
The host runs under bubblewrap, with an empty environment, a made-up key and only loopback. It sees the system's
programs, and OUT as /home. Whatever it leaves running ends with it. The transcript goes to standard output.
With NESTED_SANDBOX set, the command can start bubblewrap too.

The script is a JSON object with:
  steps     what the model does (see scripted_model.py)
  daemon    true: start harnessd first
  before    shell, run in /home/repo, a git repository with a.txt and b.txt
  command   shell; {host} is the headless command line, up to its prompt (default: "exec {host} 'Do the work.'")
  cwd, timeout (SIGTERM after so many seconds), after (shell). $SCRIPTS is this folder.
  listen    a regular expression: its matches in the model's context are shown as "heard" (default: harnessd's texts)
  expect    regular expressions that must match the transcript; "!" before one that must not. Exit 1 otherwise.
  claude, codex, gemini, opencode: any of the above, for that host only
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO

from scripted_model import Json, Model, results, texts

HOME = Path("/home")
REPO = "/home/repo"
PATH = "/rig/hosts/node_modules/.bin:/rig/bin:/usr/local/bin:/usr/bin:/bin"
KEY = "made-up-key"
NOBODY = "65534"
SHELL_SECONDS = 120
LISTEN = (
    r"harnessd coordinates .*(?:\n.+){0,3}|You have mail.*(?:\n.+){0,2}"
    "|## Working with other agents|Coordinates the agents that work"
)
HEADLESS = {
    "claude": "claude --output-format json --permission-mode acceptEdits --allowedTools Bash,mcp__harness -p",
    "codex": "codex exec --json --sandbox workspace-write --trust --dangerously-bypass-hook-trust",
    "gemini": "gemini --output-format json --approval-mode yolo -m gemini-2.5-pro -p",
    "opencode": "opencode run --format json --auto",
}


def profile(host: str, url: str) -> tuple[dict[str, str], dict[str, str]]:
    """The variables, and the files in HOME, that point a host at the scripted model and keep it from calling anything else."""
    if host == "claude":
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
        }, {}
    if host == "codex":
        return {"MOCK_KEY": KEY}, {
            ".codex/config.toml": f"""model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, daemon_updates = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "MOCK_KEY", wire_api = "responses" }}
"""
        }
    if host == "gemini":
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "telemetry": {"enabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": KEY, "GEMINI_CLI_TRUST_WORKSPACE": "true"}, {
            ".gemini/settings.json": json.dumps(settings)
        }
    config = {
        "model": "anthropic/claude-sonnet-4-5",
        "autoupdate": False,
        "share": "disabled",
        "provider": {"anthropic": {"options": {"baseURL": url + "/v1", "apiKey": KEY}}},
    }
    off = {
        f"OPENCODE_DISABLE_{what}": "1" for what in ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS")
    }
    return {**off, "npm_config_offline": "true"}, {".config/opencode/opencode.json": json.dumps(config)}


class Shell:
    """Runs commands with the host's environment."""

    def __init__(self) -> None:
        self.env = {
            "HOME": "/home/user",
            "PATH": PATH,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "dumb",
            "TMPDIR": "/home/tmp",
            "SCRIPTS": "/rig/scripts",
        }

    def start(self, command: str, cwd: str, stdout: IO[str], stderr: IO[str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            ["bash", "-c", command],
            cwd=cwd,
            env=self.env,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
        )

    def run(self, command: str) -> str:
        # Not a pipe, which a background job would hold open.
        with tempfile.TemporaryFile("w+") as log:
            self.start(command, REPO, log, log).wait(SHELL_SECONDS)
            log.seek(0)
            return log.read().strip()


def furnish(host_files: dict[str, str]) -> None:
    """Makes the user's home and the repository's files."""
    files = {f"user/{name}": text for name, text in host_files.items()}
    # Codex runs commands in a login shell, whose system profile resets the PATH.
    files["user/.profile"] = f"PATH={PATH}\n"
    files["user/.gitconfig"] = "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n"
    for name, text in {**files, "repo/a.txt": "one\n", "repo/b.txt": "two\n", "tmp/.keep": ""}.items():
        (HOME / name).parent.mkdir(parents=True, exist_ok=True)
        (HOME / name).write_text(text)


def wait_or_stop(child: subprocess.Popen[bytes], seconds: float, start: float) -> list[str]:
    """Returns a line for each signal that it took to end the host."""
    lines: list[str] = []
    for patience, then in ((seconds, signal.SIGTERM), (20, signal.SIGKILL)):
        try:
            child.wait(patience)
            return lines
        except subprocess.TimeoutExpired:
            lines.append(f"signal {then.value} at {time.time() - start:.1f}s")
            child.send_signal(then)
    child.wait()
    return lines


def conversation(requests: list[Json], listen: str) -> list[str]:
    """Each step of the model, after what it had newly been told."""
    lines: list[str] = []
    seen: list[object] = []
    heard: set[str] = set()
    for request in (request for request in requests if request["turn"]):
        told = results(request["body"])
        # A request with no more results than the last is of another conversation, and only its last result is new.
        lines += [f"    told: {json.dumps(result)}" for result in (told[len(seen) :] or told[-1:] * (told != seen))]
        news = [found for text in texts(request["body"]) for found in re.findall(listen, text)]
        lines += [f"    heard: {json.dumps(found)}" for found in dict.fromkeys(news) if found not in heard]
        heard.update(news)
        lines.append(f"{request['at']}s {json.dumps(request['step'])}")
        lines += [f"    meanwhile: {request['meanwhile']}"] if "meanwhile" in request else []
        seen = told
    return lines


def inside(host: str) -> int:
    script = json.load(sys.stdin)
    script.update(script.get(host, {}))
    cwd = script.get("cwd", REPO)
    shell = Shell()
    model = Model(host, script["steps"], cwd, shell.run)
    variables, files = profile(host, f"http://127.0.0.1:{model.server_port}")
    shell.env.update(variables)
    furnish(files)
    shell.run("git init -q && git add . && git commit -qm First")
    lines = []
    if script.get("daemon"):
        shell.env["HARNESS_HOME"] = "/home/node"
        lines.append("daemon: " + shell.run("harnessctl up --listen 127.0.0.1:0 --name desk >/dev/null && echo up"))
    lines.append("before: " + shell.run(script.get("before", "")))

    model.start = time.time()
    command = script.get("command", "exec {host} 'Do the work.'").replace("{host}", HEADLESS[host])
    with open(HOME / "stdout", "w") as stdout, open(HOME / "stderr", "w") as stderr:
        child = shell.start(command, cwd, stdout, stderr)
    lines += wait_or_stop(child, script.get("timeout", 120), model.start)
    ending = f"exit {child.returncode} after {time.time() - model.start:.1f}s"
    lines += [*conversation(model.requests, script.get("listen", LISTEN)), ending]
    lines += [f"{name}: {(HOME / name).read_text().strip()}" for name in ("stdout", "stderr")]
    transcript = "\n".join([*lines, "after: " + shell.run(script.get("after", ""))])
    (HOME / "requests.json").write_text(json.dumps(model.requests, indent=1))

    expected = script.get("expect", [])
    wrong = [want for want in expected if bool(re.search(want.lstrip("!"), transcript)) == want.startswith("!")]
    print(transcript, *(f"FAILED: {want}" for want in wrong), sep="\n")
    return 1 if wrong else 0


def enter_sandbox(host: str, hosts: str, programs: str, out: str) -> None:
    """Needs no privilege: in its user namespace, `nobody` is whoever runs this."""
    node = shutil.which("node") or sys.exit("node is not on the PATH")
    mounts = {
        "/rig/hosts": hosts,
        "/rig/scripts": str(Path(__file__).parent),
        "/rig/bin/node": node,
        sys.base_prefix: sys.base_prefix,
    }
    mounts |= {f"/rig/bin/{name}": f"{programs}/{name}" for name in ("harnessd", "harnessctl")}
    mounts |= {folder: folder for folder in ("/usr", "/etc", "/bin", "/lib", "/lib64") if os.path.exists(folder)}
    arguments = ["bwrap", "--unshare-all", "--unshare-user", "--uid", NOBODY, "--gid", NOBODY, "--die-with-parent"]
    arguments += ["--clearenv", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", out, str(HOME)]
    for place, source in mounts.items():
        arguments += ["--ro-bind", os.path.realpath(source), place]
    if os.environ.get("NESTED_SANDBOX"):
        # A sandbox may mount a /proc only where a whole one is in view, and bubblewrap covers parts of its own.
        # This one is of a new namespace, so it shows none of the machine's processes.
        whole = ["unshare", "--user", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
        arguments = [*whole, *arguments, "--bind", "/proc", "/rig/proc"]
    os.execvp(arguments[0], [*arguments, os.path.realpath(sys.executable), "-B", "/rig/scripts/run_host.py", host])


if __name__ == "__main__":
    if len(sys.argv) == 5:
        enter_sandbox(*sys.argv[1:])
    sys.exit(inside(sys.argv[1]) if len(sys.argv) == 2 and os.path.isdir("/rig") else __doc__)
