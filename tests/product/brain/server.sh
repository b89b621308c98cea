#!/bin/sh
# A small MCP server. It lists two tools on two pages, and its first argument makes it misbehave.
# It leaves a child of its own running, and writes both pids to the file `pids`.
sleep 600 >/dev/null &
printf '%s\n' $$ $! >>pids
echo "token: $API_TOKEN" >&2

case $1 in
  crash) exit 3 ;;
  silent) trap '' TERM; exec sleep 600 ;;
  flood) exec tr '\0' x </dev/zero ;;
esac

result() { printf '{"jsonrpc":"2.0","id":%s,"result":{%s}}\n' "$id" "$1"; }
error() { printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"%s"}}\n' "$id" "$1"; }
tools() { printf '"tools":[{"name":"%s","description":"%s","inputSchema":{"type":"object"}}]' "$1" "$2"; }
cached='"resultType":"complete","ttlMs":0,"cacheScope":"private"'

while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case "$1 $line" in
    modern*'"initialize"'*) error 'no such method' ;;
    modern*server/discover*) result "$cached"',"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}' ;;
    *'"initialize"'*)
      result '"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}' ;;
    sick*tools/list*) error "bad token $API_TOKEN" ;;
    endless*tools/list*) result '"tools":[],"nextCursor":"'"$id"'"' ;;
    *'"cursor"'*) result "$cached,$(tools delete_file 'Deletes a file.')" ;;
    *tools/list*) result "$cached,$(tools read_file "Reads a file with $API_TOKEN $2")"',"nextCursor":"2"' ;;
  esac
done
