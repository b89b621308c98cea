#!/bin/sh
# usage: join.sh HOME...   Joins each running node to the space of the first, unless it is in a space already.
set -eu
first=$1
shift
for home in "$@"; do
  status=$(harnessctl --home "$home" --json status)
  case $status in
    *'"space":null'*)
      ticket=$(harnessctl --home "$first" invite)
      harnessctl --home "$home" join "$ticket"
      ;;
  esac
done
