# scripts/dist runs nfpm on this, in the folder that becomes the tarball.
name: seamwall
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: admin
priority: optional
maintainer: The Seamwall authors <seamwall@seamwall.invalid>
homepage: https://github.com/seamwall/seamwall
license: Apache-2.0 AND (GPL-2.0-only OR BSD-2-Clause)
description: |-
  guard on what AI agents' sandboxes reach and leave behind
  Seamwall gives each sandbox an allowlist of names and addresses, and keeps
  the host from running the files that a sandbox wrote. The kernel enforces
  both, through eBPF.
recommends: [bubblewrap]
contents:
  - {src: bin/seamwall, dst: /usr/bin/seamwall}
  - {src: bin/seamwall-runc, dst: /usr/bin/seamwall-runc}
  - {src: lib/systemd/system/seamwall.service, dst: /usr/lib/systemd/system/seamwall.service}
  - {src: etc/config.yaml, dst: /etc/seamwall/config.yaml, type: config|noreplace}
  - {dst: /etc/seamwall, type: dir}
  - {dst: /etc/seamwall/policies, type: dir}
  - {dst: /etc/seamwall/secrets, type: dir, file_info: {mode: 0700}}
  - {src: share/seamwall, dst: /usr/share/seamwall, type: tree}
  - {src: share/doc/seamwall, dst: /usr/share/doc/seamwall, type: tree}
  - {src: share/man/man8/seamwall.8.gz, dst: /usr/share/man/man8/seamwall.8.gz}
  - {src: share/containers/oci/hooks.d/seamwall.json, dst: /usr/share/containers/oci/hooks.d/seamwall.json}
  - {src: share/bash-completion/completions/seamwall, dst: /usr/share/bash-completion/completions/seamwall}
  - {src: share/fish/vendor_completions.d/seamwall.fish, dst: /usr/share/fish/vendor_completions.d/seamwall.fish}
  - {src: share/zsh/site-functions/_seamwall, dst: /usr/share/zsh/vendor-completions/_seamwall, packager: deb}
  - {src: share/zsh/site-functions/_seamwall, dst: /usr/share/zsh/site-functions/_seamwall, packager: rpm}
scripts:
  postinstall: ../package/postinstall
  preremove: ../package/preremove
  postremove: ../package/postremove
