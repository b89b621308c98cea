#!/usr/bin/env bash
# usage: deploy/package.sh [FOLDER]
# Makes a tarball for this machine's system and processor, and on Debian and its kin a .deb, in target/dist or FOLDER.
# Set HARNESS_BIN to a folder that holds both binaries to skip the build.
set -euo pipefail
umask 022
source=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
mkdir -p "${1:-$source/target/dist}"
out=$(cd "${1:-$source/target/dist}" && pwd)
if [[ -z ${HARNESS_BIN:-} ]]; then
  (cd "$source" && cargo build --locked --release --target-dir target)
  HARNESS_BIN=$source/target/release
fi
version=$("$HARNESS_BIN/harnessd" --version | cut -d ' ' -f 2)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

name=harnessd-$version-$(uname -sm | tr 'A-Z ' 'a-z-')
usr=$scratch/$name
docs=$usr/share/doc/harnessd
mkdir -p "$usr"/{bin,lib/systemd/{system,user}} "$docs" \
  "$usr"/share/{man/man1,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
install -s "$HARNESS_BIN"/{harnessd,harnessctl} "$usr/bin"
cp "$source/deploy/systemd/harnessd.service" "$usr/lib/systemd/system"
cp "$source/deploy/systemd/user/harnessd.service" "$usr/lib/systemd/user"
cp -R "$source"/{README.md,CHANGELOG.md,LICENSE-*,docs,deploy,examples} "$docs"

"$usr/bin/harnessctl" man "$usr/share/man/man1" >/dev/null
"$usr/bin/harnessd" --man >"$usr/share/man/man1/harnessd.1"
gzip -9n "$usr"/share/man/man1/*
for place in bash:bash-completion/completions/NAME zsh:zsh/vendor-completions/_NAME fish:fish/vendor_completions.d/NAME.fish; do
  shell=${place%%:*} file=${place#*:}
  "$usr/bin/harnessctl" completions "$shell" >"$usr/share/${file/NAME/harnessctl}"
  "$usr/bin/harnessd" --completions "$shell" >"$usr/share/${file/NAME/harnessd}"
done

tar -czf "$out/$name.tar.gz" --owner 0 --group 0 -C "$scratch" "$name"
echo "$out/$name.tar.gz"
command -v dpkg-deb >/dev/null || exit 0

# The units are installed and not enabled: whether a node is the machine's or one user's is the operator's choice.
cd "$scratch"
mkdir -p debian package/DEBIAN
touch debian/control
mv "$usr" package/usr
libraries=$(dpkg-shlibdeps -O package/usr/bin/*)
cat >package/DEBIAN/control <<CONTROL
Package: harnessd
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: The harnessd project
Installed-Size: $(du -sk package/usr | cut -f 1)
Depends: ${libraries#shlibs:Depends=}, git
Section: devel
Priority: optional
Description: coordination daemon for AI coding agents
 No two agents hold the same work or files, a dead agent's work moves on,
 and every run leaves a signed receipt.
CONTROL
deb=$out/harnessd_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zgzip --build package "$deb" >/dev/null
echo "$deb"
