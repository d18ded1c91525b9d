programs:
  # A shell opens a file alike to source it and to redirect it. These two are
  # told by what they do next; for the others, only names and operands count.
  bash: {names: [bash, rbash], operand: true, sources: stat}
  dash: {names: [dash, ash, busybox, sh], operand: true, sources: dup}
  shell: {names: [zsh, fish, ksh, mksh, tcsh, csh], operand: true}
  direnv: {}
  tool: {names: [ssh, tmux, gdb]}
  cron: {names: [cron, crond, anacron]}
  systemd: {}

files:
  # From bash(1), dash(1), zsh(1) and fish's share/config.fish, with what distributions add.
  - paths:
      - .profile
      - .bashrc
      - .bash_profile
      - .bash_login
      - .bash_logout
      - .bash_aliases
      - .bash_completion
      - .bashrc.d/*
      - bash-completion/completions/*
      - etc/profile
      - bash.bashrc
      - bash.bash.logout
      - profile.d/*
      - .zshenv
      - .zprofile
      - .zshrc
      - .zlogin
      - .zlogout
      - "*.zwc"
      - etc/zsh/*
      - etc/zshenv
      - etc/zprofile
      - etc/zshrc
      - etc/zlogin
      - etc/zlogout
      - config.fish
      - fish/conf.d/*
      - fish/functions/*
      - fish/completions/*
      - fish/vendor_conf.d/*
      - fish/vendor_functions.d/*
      - fish/vendor_completions.d/*
      - .kshrc
      - .mkshrc
      - .cshrc
      - .tcshrc
    for: [bash, dash, shell]
    use: startup
  - paths: ["*.sh", "*.zsh", "*.fish", "*.ksh", "*.csh"]
    for: shell
    use: script
  # From direnv(1), direnv.toml(1) and its stdlib.sh.
  - paths: [.envrc, direnvrc, .direnvrc, direnv/lib/*, direnv.toml, direnv/config.toml]
    for: [direnv, bash]
    use: startup

  # From ssh_config(5), tmux(1) and gdb's manual.
  - paths: [.ssh/config, .tmux.conf, tmux/tmux.conf, .gdbinit, gdb/gdbinit]
    for: tool
    use: startup

  # From cron(8).
  - paths: [crontab, anacrontab, cron.d/*, crontabs/*, spool/cron/*]
    for: cron
    use: startup
  # From systemd.unit(5).
  - paths: ["*.service", "*.socket", "*.timer", "*.path", "*.mount", "*.automount", "*.swap", "*.target"]
    for: systemd
    use: startup
  # Drop-ins are in folders named for their unit, so any such file counts.
  - paths: "*.conf"
    for: systemd
    use: startup
    common: true

hooks:
  - cron.hourly/*
  - cron.daily/*
  - cron.weekly/*
  - cron.monthly/*
  # From systemd.generator(7) and systemd.environment-generator(7).
  - systemd/system-generators/*
  - systemd/user-generators/*
  - systemd/system-environment-generators/*
  - systemd/user-environment-generators/*
