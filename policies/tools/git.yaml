# Sources: git-config(1), ssh_config(5).
places: {GIT_CONFIG_GLOBAL: ~/.gitconfig}
variables: [GIT_*, EMAIL, "!GIT_ASKPASS"]
show: [$GIT_SSL_CAINFO, $GIT_TEMPLATE_DIR]
settings:
  - &git
    file: $GIT_CONFIG_GLOBAL
    format: git
    drop: [credential.*helper, core.askpass, "*.cookiefile", "*.sslkey", maintenance]
    follow: [core.excludesfile, core.attributesfile, core.hookspath, commit.template, init.templatedir, "*.sslcainfo", gpg.ssh.allowedsignersfile]
  - {<<: *git, file: $XDG_CONFIG_HOME/git/config}
  - {<<: *git, file: /etc/gitconfig}
  - {file: $XDG_CONFIG_HOME/git/ignore, format: text}
  - {file: $XDG_CONFIG_HOME/git/attributes, format: text}
  - {file: ~/.ssh/config, format: ssh, drop: [Control*, IdentityAgent], follow: [UserKnownHostsFile, CertificateFile]}
  - {file: ~/.ssh/known_hosts, format: text}
