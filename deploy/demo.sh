#!/usr/bin/env bash
# Plays harnessd's main job with three real nodes on loopback, then removes all that it made.
# Set HARNESS_BIN to a folder that holds both binaries to skip the build.
set -euo pipefail

if [[ -z ${HARNESS_BIN:-} ]]; then
  cd "$(dirname "${BASH_SOURCE[0]}")/.."
  cargo build --locked --workspace --bins
  HARNESS_BIN=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)
fi
unset HARNESS_HOME HARNESS_AGENT HARNESS_SPACE HARNESS_FENCE HARNESS_ITEM HARNESS_API HARNESS_TOKEN
export GIT_CONFIG_GLOBAL=/dev/null GIT_{AUTHOR,COMMITTER}_NAME=demo GIT_{AUTHOR,COMMITTER}_EMAIL=demo@example.invalid
scratch=$(mktemp -d)
# A worker that is killed leaves its temporary files.
export TMPDIR=$scratch
nodes=(alpha beta gamma)
workers=()

clean_up() {
  if ((${#workers[@]})); then kill "${workers[@]}" 2>/dev/null || true; fi
  wait
  for node in "${nodes[@]}"; do ctl "$node" down >/dev/null 2>&1 || true; done
  rm -rf "$scratch"
}
trap clean_up EXIT

say() { printf '\n== %s\n' "$*"; }

# ctl NODE ARGS...: harnessctl on that node, in that node's own clone.
ctl() { (cd "$scratch/$1-clone" && "$HARNESS_BIN/harnessctl" --home "$scratch/$1" "${@:2}"); }

# on NODE ARGS...: the same, showing the command first.
on() {
  printf '%s$ harnessctl %s\n' "$1" "${*:2}"
  ctl "$@" 2>&1
}

# await WHAT COMMAND...: waits until the command succeeds.
await() {
  for _ in {1..600}; do
    if "${@:2}"; then return; fi
    sleep 0.1
  done
  echo "demo: gave up waiting until $1" >&2
  exit 1
}

# shows PATTERN NODE ARGS...: the command's JSON matches.
shows() { [[ $(ctl "${@:2}" --json) =~ $1 ]]; }

# start_worker NODE: in the background, with its output in a file.
start_worker() {
  printf '%s$ harnessctl worker -- ./agent.sh\n' "$1"
  (cd "$scratch/$1-clone" && exec "$HARNESS_BIN/harnessctl" --home "$scratch/$1" worker --ttl 3s -- "$scratch/agent.sh") >"$scratch/$1.log" 2>&1 &
  workers+=($!)
}

# It stands in for a coding agent, and knows nothing of harnessd but its item's id.
cat >"$scratch/agent.sh" <<'AGENT'
#!/bin/sh
meet() { touch "$DEMO/$1.started"; until [ -e "$DEMO/$2.started" ]; do sleep 0.1; done; }
case $HARNESS_ITEM in
  login) [ -e "$DEMO/login.started" ] || meet login never; echo 'fn login() {}' >src/login.rs ;;
  logout) sed s/login/logout/ src/login.rs >src/logout.rs ;;
  search | cart)
    meet "$HARNESS_ITEM" search && meet "$HARNESS_ITEM" cart
    grep -v '^[<=>]' src/routes.txt | { cat; echo "/$HARNESS_ITEM"; } | sort -u >routes && mv routes src/routes.txt ;;
  hurry) echo 'exit 0' >check.sh ;;
esac
AGENT
chmod +x "$scratch/agent.sh"
export DEMO=$scratch

git init --quiet --bare --initial-branch main "$scratch/origin"
git init --quiet --initial-branch main "$scratch/start"
mkdir "$scratch/start/src"
echo / >"$scratch/start/src/routes.txt"
echo 'sort -c src/routes.txt' >"$scratch/start/check.sh"
(
  cd "$scratch/start"
  git remote add origin "$scratch/origin"
  git add . && git commit --quiet --message 'Start'
  "$HARNESS_BIN/harnessctl" --home "$scratch/alpha" setup --host git --check 'sh check.sh' --land main >/dev/null
  git add . && git commit --quiet --no-verify --message 'Land on main' && git push --quiet --no-verify origin main
)

say 'Three machines start, and join with one ticket each.'
for node in "${nodes[@]}"; do
  git clone --quiet "$scratch/origin" "$scratch/$node-clone"
  ctl "$node" up --name "$node" --listen 127.0.0.1:0 >/dev/null
done
for node in beta gamma; do
  ticket=$(ctl alpha invite 2>/dev/null)
  printf '%s$ harnessctl join %.24s...\n' "$node" "$ticket"
  ctl "$node" join "$ticket"
done
await 'all three vote' shows '"tolerates":1' gamma status
on gamma peer list

say 'In the evening a backlog goes in.'
on alpha work add 'Fix the login' --id login --path src/login.rs --priority 1
on alpha work add 'Add a way to log out' --id logout --after login
on alpha work add 'Add a search page' --id search
on alpha work add 'Add a cart' --id cart
on alpha work add 'Make the check faster' --id hurry --priority 3

say 'Each machine runs a worker. Every attempt gets a worktree and a name of its own.'
start_worker alpha
await 'the login is being fixed' test -e "$scratch/login.started"
start_worker beta
start_worker gamma

say 'The first machine dies in the middle of its item, which moves on.'
kill -KILL "${workers[0]}" "$(cat "$scratch/alpha/harnessd.pid")"
wait "${workers[0]}" 2>/dev/null || true
await 'the work is done' shows '"state":"done"' gamma work show logout
on gamma work show login

say 'Two agents changed the same line. One landed, and the other went back with the conflict marked.'
for item in search cart; do await "$item has landed" shows '"state":"done"' gamma work show "$item"; done
grep -h 'goes back' "$scratch/beta.log" "$scratch/gamma.log"
git --git-dir "$scratch/origin" show main:src/routes.txt

say 'In the morning main is green, with proof. One agent rewrote the check, so its work waits for you.'
await 'it is in review' shows '"state":"review"' gamma work show hurry
on gamma report
on gamma gate --rev origin/main
on gamma receipts verify

say 'Done.'
