# The agent's package. make package sets ARCH and VERSION.
name: nodeboot
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: admin
maintainer: The nodeboot maintainers
description: Bootstraps a machine from its user data, or says exactly why that failed
homepage: https://github.com/nodeboot/nodeboot
license: Apache-2.0
recommends: [ca-certificates]
rpm:
  buildhost: reproducible
scripts:
  preinstall: packaging/scripts/preinstall.sh
  postinstall: packaging/scripts/postinstall.sh
  preremove: packaging/scripts/preremove.sh
  postremove: packaging/scripts/postremove.sh
contents:
  - {src: "bin/${ARCH}/nodeboot", dst: /usr/bin/nodeboot, expand: true, file_info: {mode: 0755}}
  - {src: systemd/units/*, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  - {src: systemd/dropins/nodeadm-run.conf, dst: /usr/lib/systemd/system/nodeadm-run.service.d/nodeboot.conf, file_info: {mode: 0644}}
  - {src: systemd/dropins/cloud-init-local.conf, dst: /usr/lib/systemd/system/cloud-init-local.service.d/nodeboot.conf, file_info: {mode: 0644}}
  - {src: systemd/80-nodeboot.preset, dst: /usr/lib/systemd/system-preset/, file_info: {mode: 0644}}
  - {src: bin/share/man/man1/nodeboot.1.gz, dst: /usr/share/man/man1/}
  - {src: bin/share/man/man1/nodeboot-*, dst: /usr/share/man/man1/}
  - {src: bin/share/bash-completion/completions/nodeboot, dst: /usr/share/bash-completion/completions/}
  - {src: bin/share/zsh/site-functions/_nodeboot, dst: /usr/share/zsh/site-functions/}
  - {src: bin/share/fish/vendor_completions.d/nodeboot.fish, dst: /usr/share/fish/vendor_completions.d/}
  - {src: bin/share/nodeboot/*, dst: /usr/share/nodeboot/}
  - {src: LICENSE, dst: /usr/share/doc/nodeboot/copyright, file_info: {mode: 0644}}
  - {src: packaging/logrotate, dst: /etc/logrotate.d/nodeboot, type: config|noreplace, file_info: {mode: 0644}}
  - {dst: /etc/nodeboot/config.d, type: dir}
