# From git's Documentation folder and git-mergetool--lib.sh, and git-lfs-config(5).
programs:
  git: {names: [git, scalar], carries: true}

files:
  - paths: [config.worktree, gitconfig, "*.gitconfig", ".gitconfig.*", git/config]
    for: git
    use: config
    format: git
    includes: &includes [include.path, "includeIf.*.path"]
    keys: &keys
      - {key: core.fsmonitor, unless: &boolean "(?i)^(true|false|yes|no|on|off|0|-?[1-9][0-9]{0,8}|)$"}
      - {key: "pager.*", unless: *boolean}
      # An alias without a ! can still be `-c core.pager=...` or `rebase --exec ...`.
      - {key: "alias.*", harmless: git-alias}
      - {key: "submodule.*.update", when: "^!"}
      # A submodule's work tree is set this way. Any other place is where a checkout would write.
      - {key: core.worktree, backlink: .git}
      # This leads git to another folder's config.
      - {key: "submodule.*.gitdir", unless: "^\\.git/modules(/[^./][^/]*)+$"}
      # A tool's name is joined to a folder, and the file there is sourced.
      - {key: "diff.*tool", when: /}
      - {key: "merge.*tool", when: /}
      # These name a helper program, or a transport that is a command.
      - {key: "remote.*.url", when: &helper "^[A-Za-z][A-Za-z0-9+.-]*::"}
      - {key: "remote.*.pushurl", when: *helper}
      - {key: "submodule.*.url", when: *helper}
      - {key: "branch.*remote", when: *helper}
      - {key: remote.pushDefault, when: *helper}
      - "url.*::*.insteadOf"
      - "url.*::*.pushInsteadOf"
      - "remote.*.vcs"
      - "remote.*.uploadpack"
      - "remote.*.receivepack"
      - {key: protocol.allow, unless: "^never$"}
      - {key: protocol.ext.allow, unless: "^never$"}
      - core.hooksPath
      - core.sshCommand
      - core.gitProxy
      - core.askPass
      - {key: core.editor, unless: &editor "^(true|:|vi|vim|nano)$"}
      - {key: core.pager, unless: "^(cat|less|)$"}
      - core.alternateRefsCommand
      - {key: sequence.editor, unless: *editor}
      - init.templateDir
      - "hook.*.command"
      - "hook.*.event"
      - {key: "hook.*.enabled", unless: "(?i)^(false|no|off|0)$"}
      - {key: "credential.*helper", unless: "^(cache|)$"}
      - diff.external
      - "diff.*.command"
      - "diff.*.textconv"
      # What `git lfs install` writes.
      - {key: "filter.lfs.*", unless: "^(git-lfs (clean -- %f|smudge( --skip)? -- %f|filter-process( --skip)?)|true|false)$"}
      - "filter.*.clean"
      - "filter.*.smudge"
      - "filter.*.process"
      - "merge.*.driver"
      - interactive.diffFilter
      - "gpg.*program"
      - gpg.ssh.defaultKeyCommand
      - "difftool.*.cmd"
      - "difftool.*.path"
      - "mergetool.*.cmd"
      - "mergetool.*.path"
      - "browser.*.cmd"
      - "browser.*.path"
      - "man.*.cmd"
      - "man.*.path"
      - "guitool.*.cmd"
      - "tar.*.command"
      - "trailer.*.cmd"
      - "trailer.*.command"
      - "sendemail.*cmd"
      - {key: "sendemail.*smtpServer", when: /}
      - instaweb.httpd
      - instaweb.modulePath
      - imap.tunnel
      - gc.recentObjectsHook
      - uploadpack.packObjectsHook
      - "lfs.customtransfer.*"
      - "lfs.extension.*"
      # A strategy is a program, and a merge's message can come from any file.
      - {key: "branch.*.mergeOptions", unless: "^( *--(no-)?(ff|ff-only|squash|commit|edit|log|stat|signoff|autostash))* *$"}
      - {key: pull.twohead, unless: &strategy "^(ort|recursive|resolve|octopus|ours|subtree)$"}
      - {key: pull.octopus, unless: *strategy}
      # These have git write to a file of the task's choosing.
      - "http.*cookieFile"
      - "trace2.*Target"
      - gc.repackFilterTo
      - fsmonitor.socketDir
      - {key: format.outputDirectory, unless: &inside '^(\./)?[\w-][\w.-]*(/[\w-][\w.-]*)*/?$'}
      - {key: format.suffix, when: /}
      # These put a file into what is pushed or mailed.
      - {key: commit.template, unless: '^(\./)?\.?[\w-][\w.-]*(/\.?[\w-][\w.-]*)*$'}
      - {key: format.signatureFile, unless: *inside}
      # These lead the user's password or certificate to another server.
      - {key: "http.*proxy", when: .}
      - {key: "remote.*.proxy", when: .}
      - "http.*curloptResolve"
      - {key: "http.*sslVerify", unless: &yes "(?i)^(true|yes|on|1)$"}
      - "http.*sslCAInfo"
      - "http.*sslCAPath"
      - "http.*sslCert"
      - "http.*sslKey"
      - {key: "http.*delegation", unless: ^none$}
      - {key: "credential.*protectProtocol", unless: *yes}
      - {key: "credential.*sanitizePrompt", unless: *yes}
      - "sendemail.*smtpServerOption"
      - "sendemail.*smtpSSL*"
      - {key: "sendemail.*smtpEncryption", unless: "^(ssl|tls)$"}
      - {key: imap.sslVerify, unless: *yes}
      # These have git trust what it otherwise would not.
      - safe.directory
      - {key: safe.bareRepository, unless: ^explicit$}
      - {key: "core.protect*", unless: *yes}
      - {key: core.sharedRepository, when: "^0[0-7]{2}[2367]$"}
      - gpg.ssh.allowedSignersFile
      - "promisor.acceptFromServer*"
      - "sideband.*allowControlCharacters"
      - help.htmlPath
  # A git folder can have any name, and so is known by what it holds.
  - paths: config
    layout: [objects, refs]
    for: git
    use: config
    format: git
    includes: *includes
    keys: *keys
  # These lead git to another folder's config. Git checks out no path with .git in
  # it, so the folders that it makes for work trees and submodules are the host's own.
  - paths: .git
    for: git
    use: config
    format: words
    keys: {key: "*", unless: '^(.*/)?([^/]*\.git|\.bare)/(worktrees|modules)(/\.?[^./][^/]*)+$'}
  - paths: commondir
    for: git
    use: config
    format: words
    keys: [{key: "../..", when: "."}, "*"]
  - paths: git-rebase-todo
    for: git
    use: config
    format: words
    keys: [exec, x]
  - paths: [".husky/*", ".husky/_/*"]
    for: [bash, dash, shell]
    use: startup

# From githooks(5). core.hooksPath can put them in any folder.
hooks:
  - applypatch-msg
  - pre-applypatch
  - post-applypatch
  - pre-commit
  - pre-merge-commit
  - prepare-commit-msg
  - commit-msg
  - post-commit
  - pre-rebase
  - post-checkout
  - post-merge
  - pre-push
  - pre-receive
  - proc-receive
  - post-receive
  - post-update
  - reference-transaction
  - push-to-checkout
  - pre-auto-gc
  - post-rewrite
  - sendemail-validate
  - fsmonitor-watchman
  - p4-changelist
  - p4-prepare-changelist
  - p4-post-changelist
  - p4-pre-submit
  - post-index-change
  - "hooks/*"
inert: ["hooks/*.sample"]
