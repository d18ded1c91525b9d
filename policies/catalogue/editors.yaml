# Editors and dev containers. The remote servers of VS Code and its forks run under Node.
programs:
  editor: {names: [code, codium, windsurf, electron, devcontainer, devpod]}
  vim: {names: [vim, nvim, gvim]}
  emacs: {}
  zed: {}
  helix: {names: [hx, helix]}

files:
  # VS Code, from the task schema and the terminal's settings in its source.
  # Any task can be made to run by another that depends on it.
  - paths: [.vscode/tasks.json, .vscode/launch.json]
    for: &editors [editor, cursor, node]
    use: config
    format: json
    keys: [{key: version, unless: '^"[0-9.]*"$'}, "*"]
  - paths: [.vscode/settings.json, "*.code-workspace", User/settings.json]
    for: *editors
    use: config
    format: json
    keys:
      # Lists of file names, and a workspace's own folders.
      - {key: "*files.exclude", when: "^$"}
      - {key: "*files.watcherExclude", when: "^$"}
      - {key: "*search.exclude", when: "^$"}
      - {key: "*files.associations", when: "^$"}
      - {key: "*files.readonlyInclude", when: "^$"}
      - {key: "*files.readonlyExclude", when: "^$"}
      - {key: "*explorer.fileNesting.patterns", when: "^$"}
      - {key: folders, when: "^$"}
      - "tasks.*"
      - "launch.*"
      - {key: "*task.allowAutomaticTasks", unless: '^"off"$'}
      - "*terminal.integrated.env.*"
      - "*terminal.integrated.profiles*"
      - "*terminal.integrated.defaultProfile*"
      - "*terminal.integrated.automationProfile*"
      - "*terminal.integrated.agentHostProfile*"
      - "*terminal.integrated.shell.*"
      - "*terminal.integrated.shellArgs.*"
      - "*terminal.integrated.allowInUntrustedWorkspace"
      - "*terminal.external.*"
      - {key: "*autoApprove*", unless: "^false$"}
      - "*chat.hookFilesLocations*"
      - "*mcp.servers*"
      - "*security.workspace.trust*"
      - "*typescript.tsdk"
      - "*tsdk.additionalLocations"
      - "*tsserver.pluginPaths"
      - "*alternateTools*"
      - "*toolsEnvVars*"
      # Which tests to run, and how much to print. Any other option can load a plug-in.
      - {key: "*python.testing.*Args", unless: '^\[("(\.|\.?/?[\w*][\w*/-]*(\.py)?|-[qvsx]+)",?)*\]$'}
      # Extensions name the programs that they start in such keys.
      - {key: "*path", unless: &plain "^(true|false|null|[0-9]+)$"}
      - {key: "*command", unless: *plain}
      - {key: "*commands", unless: *plain}
      - {key: "*executable", unless: *plain}
      - {key: "*interpreter", unless: *plain}
      - {key: "*runtime", unless: *plain}
      - {key: "*args", unless: *plain}
      - {key: "*arguments", unless: *plain}
      - {key: "*env", unless: *plain}
      - "*envFile"

  # From the Development Containers specification's schema. Some run on the host;
  # the rest decide what runs in a container, and what of the host it gets.
  - paths: [devcontainer.json, .devcontainer.json]
    for: *editors
    use: config
    format: json
    keys:
      - {key: "*Command", unless: *plain}
      - image
      - build
      - dockerFile
      - context
      - dockerComposeFile
      - service
      - runServices
      - "features.*"
      - runArgs
      - mounts
      - workspaceMount
      - {key: privileged, unless: "^false$"}
      - capAdd
      - securityOpt
      - "containerEnv.*"
      - "remoteEnv.*"
      - "customizations.*"

  # From Vim's and Neovim's `:help startup`. An editor opens a file alike to show it and to obey it.
  - paths:
      - .vimrc
      - .gvimrc
      - .exrc
      - .nvimrc
      - .nvim.lua
      - .vim/vimrc
      - .vim/plugin/*
      - .vim/autoload/*
      - .vim/ftplugin/*
      - nvim/init.lua
      - nvim/init.vim
      - nvim/plugin/*
      - nvim/ftplugin/*
      - nvim/lua/*
    for: vim
    use: startup
  # From the Emacs manual, on the init file and on directory variables.
  - paths: [.emacs, .emacs.el, .emacs.d/init.*, .emacs.d/early-init.*, .config/emacs/init.*, .config/emacs/early-init.*, .dir-locals.el]
    for: emacs
    use: startup
  # From Zed's docs on languages, tasks and the debugger.
  - paths: [.zed/settings.json, zed/settings.json]
    for: zed
    use: config
    format: json
    keys: ["lsp.*", "dap.*", "context_servers.*", "agent_servers.*", "terminal.shell*", "terminal.env.*", "node.*", "*.external.*", {key: "*formatter", when: external}, "*prettier.plugins"]
  - paths: [.zed/tasks.json, .zed/debug.json]
    for: zed
    use: startup
  # From Helix's docs on languages and configuration.
  - paths: [.helix/languages.toml, .helix/config.toml, helix/languages.toml, helix/config.toml]
    for: helix
    use: startup
