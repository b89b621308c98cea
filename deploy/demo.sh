#!/usr/bin/env bash
# Plays harnessd's main job with three real nodes on loopback, then removes all that it made.
# Set HARNESS_BIN to a folder that holds both binaries to skip the build.
set -euo pipefail

if [[ -z ${HARNESS_BIN:-} ]]; then
  cd "$(dirname "${BASH_SOURCE[0]}")/.."
  cargo build --locked --workspace --bins
  HARNESS_BIN=$(cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)
fi
unset HARNESS_HOME HARNESS_AGENT HARNESS_SPACE HARNESS_FENCE HARNESS_ITEM
scratch=$(mktemp -d)
nodes=(alpha beta gamma)

clean_up() {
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

# refused STATUS NODE ARGS...: the command must fail with that exit status.
refused() {
  local status=0
  on "${@:2}" || status=$?
  if [[ $status != "$1" ]]; then
    echo "demo: expected exit status $1, got $status" >&2
    exit 1
  fi
}

# until_status NODE PATTERN: waits for the node's status to match.
until_status() {
  for _ in {1..300}; do
    if [[ $(ctl "$1" status --json) =~ $2 ]]; then return; fi
    sleep 0.1
  done
  echo "demo: the status of $1 never matched $2" >&2
  exit 1
}

git init --quiet "$scratch/origin"
mkdir "$scratch/origin/src"
echo 'fn login() {}' >"$scratch/origin/src/login.rs"
git -C "$scratch/origin" add .
git -C "$scratch/origin" -c user.name=demo -c user.email=demo@example.invalid -c commit.gpgSign=false \
  commit --quiet --no-verify --message 'Start'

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
until_status gamma '"tolerates":1'
on gamma peer list

say 'Work is claimed once, together with its files.'
on alpha work add 'Fix the login' --id login --path src/login.rs
on alpha claim login --agent builder --ttl 3s
refused 3 beta claim login --agent fixer
refused 3 gamma lock --path src --agent tidier

say 'The builder goes quiet. Its work moves on, and its late answer is refused.'
on beta claim login --agent fixer --wait 30s
refused 4 alpha 'done' 1 --agent builder

say 'The leader is killed. Claims carry on, and the lease is still held.'
[[ $(ctl gamma status --json) =~ \"leader\":\"([a-z]+)\" ]]
leader=${BASH_REMATCH[1]}
survivor=gamma
if [[ $leader == gamma ]]; then survivor=alpha; fi
kill -KILL "$(cat "$scratch/$leader/harnessd.pid")"
on "$survivor" lock --resource staging --agent deployer
on "$survivor" leases
ctl "$leader" up --listen 127.0.0.1:0 >/dev/null
until_status "$leader" '"tolerates":1'

say 'A run claims its item, completes it, and leaves a signed receipt.'
on beta release 2 --agent fixer
on beta run --claim login --agent fixer -- grep login src/login.rs

say 'That machine goes away. Another still lists the receipt, and verifies it.'
on beta down
on gamma receipts list --item login
on gamma receipts verify
on gamma work list

say 'Done.'
