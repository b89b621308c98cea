#!/bin/sh
# Stands in for a coding agent, and needs no key. It adds its item to the menu.
set -eu
dish=$HARNESS_ITEM

if [ "$dish" = cake ]; then
  # The brief has the item's text and notes, and so the answer to an earlier attempt's question.
  dish=$(sed -n 's/.*Answer: //p' "$HARNESS_PROMPT_FILE" | head -n 1)
  [ -n "$dish" ] || exec harnessctl ask 'Which cake?'
fi

echo "$dish" | sort -u -o menu.txt menu.txt -
echo "Added $dish"
