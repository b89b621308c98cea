#!/bin/sh
# Two interactive Codex terminals in one checkout, one turn each. It answers their questions about trust.
terminal() { tmux -u -S /home/tmux.sock "$@"; }
shows() { terminal capture-pane -p -t "$name" | grep -q "$1"; }

# A second press could land on the next question, so it waits for the first to show. Codex drops one that comes too early.
press_until() {
  key=$1
  shift
  terminal send -t "$name" "$key"
  for _ in $(seq 100); do
    "$@" && return
    sleep 0.1
  done
}
lacks() { ! shows "$1"; }

for name in one two; do
  terminal new -d -s $name -x 150 -y 45 -c /home/repo codex Go
  until shows "Turn $name done"; do
    sleep 0.3
    if shows 'Trust this'; then
      press_until Enter lacks 'Trust this'
    elif shows '› 2. Trust all'; then
      press_until Enter lacks 'Hooks need'
    elif shows 'Hooks need'; then
      press_until Down shows '› 2. Trust all'
    fi
  done
done
