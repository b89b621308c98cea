#!/bin/sh
# Two interactive Codex terminals in one checkout, one turn each. It answers their questions about trust.
terminal() { tmux -u -S /home/tmux.sock "$@"; }
shows() { terminal capture-pane -p -t "$name" | grep -q "$1"; }

for name in one two; do
  terminal new -d -s $name -x 150 -y 45 -c /home/repo codex Go
  until shows "Turn $name done"; do
    if shows 'Trust this'; then
      terminal send -t $name Enter
    elif shows '› 2. Trust all'; then
      terminal send -t $name Enter
    elif shows 'Hooks need'; then
      terminal send -t $name Down
    fi
    sleep 0.3
  done
done
