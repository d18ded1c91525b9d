# Build tools, test runners and tool managers.
programs:
  make: {names: [make, gmake]}
  cargo: {names: [cargo, rustup]}
  rustc: {names: [rustc, clippy], builds: true}
  # The host's build is its own, even where a task's came out the same.
  compiler: {names: [cc, clang, as, collect, ld, lld, mold, strip, compile, link], builds: true}
  # It makes a root of links such as lib64, and follows them at once.
  bwrap: {builds: true}
  go: {}
  # Each of these reads only its own files, so they can share an entry.
  builder: {names: [just, task, cmake, ninja, meson, rake, bundle, bundler, tox, nox]}
  tester: {names: [jest, vitest, vite, playwright, webpack]}
  eslint: {names: [eslint, eslintserver]}
  prettier: {names: [prettier, prettierd]}
  mise: {}
  hooks: {names: [lefthook, pre-commit, pre_commit, prek, lint-staged]}

files:
  # The default names are from make(1). The rest are what makefiles tend to include.
  - paths: [Makefile, Makefile.*, GNUmakefile, "*.mk", "*.make", "*.d"]
    for: make
    use: entry
  - paths:
      - justfile
      - .justfile
      - "*.just"
      - Taskfile.*
      - .taskrc.*
      - CMakeLists.txt
      - CMakePresets.json
      - CMakeUserPresets.json
      - "*.cmake"
      - "*.ninja"
      - meson.build
      - Rakefile
      - "*.rake"
      - Gemfile
      - "*.gemspec"
      - tox.ini
      - tox.toml
      - noxfile.py
    for: builder
    use: entry
  - paths:
      [jest.config.js, jest.config.cjs, jest.config.mjs, jest.config.ts, vitest.config.js, vitest.config.mjs, vitest.config.ts, vitest.config.mts,
       vite.config.js, vite.config.mjs, vite.config.ts, vite.config.mts, playwright.config.js, playwright.config.ts, webpack.config.js]
    for: tester
    use: entry
  - paths: [eslint.config.js, eslint.config.cjs, eslint.config.mjs, eslint.config.ts, eslint.config.mts, .eslintrc.js, .eslintrc.cjs]
    for: eslint
    use: entry
  - paths: [prettier.config.js, prettier.config.cjs, prettier.config.mjs, prettier.config.ts, .prettierrc.js, .prettierrc.cjs, .prettierrc.mjs]
    for: prettier
    use: entry

  # From the Cargo Book's chapters on configuration and the manifest, and rustup's on overrides.
  # Cargo only looks for build.rs, and rust-analyzer only reads it: the compiler is what makes it run.
  - paths: build.rs
    for: rustc
    use: entry
  - paths: Cargo.toml
    for: cargo
    use: config
    format: toml
    keys: [{key: package.build, unless: '^(false|"build\.rs")$', asked: true}, {key: "lib.proc*macro", unless: ^false$, asked: true}]
    packaged: true
  # Most settings choose a program, its flags or a registry, so only those that do not are listed.
  - paths: [.cargo/config.toml, .cargo/config]
    for: cargo
    use: config
    format: toml
    keys:
      - "*rustflags"
      - {key: build.jobs, unless: &word '^"?[\w-]*"?$'}
      - {key: build.incremental, unless: *word}
      - {key: build.target, unless: *word}
      - {key: "profile.*.*", unless: *word}
      - {key: "term.*", unless: *word}
      - {key: "resolver.*", unless: *word}
      - {key: net.retry, unless: *word}
      - {key: net.offline, unless: *word}
      - {key: net.git-fetch-with-cli, unless: *word}
      - {key: http.timeout, unless: *word}
      - {key: http.multiplexing, unless: *word}
      - "*"
  - paths: rust-toolchain.toml
    for: cargo
    use: config
    format: toml
    keys: [toolchain.path, {key: toolchain.channel, when: /}]

  # From `go help environment`: GOFLAGS there can name a -toolexec.
  - paths: .config/go/env
    for: go
    use: startup

  # From mise's docs on configuration and trust. Any text can hold a template that runs a command.
  - paths: [mise.toml, mise.local.toml, .mise.toml, .mise.local.toml, .miserc.toml, mise/config.toml, mise/config.local.toml, .mise/config.toml, "mise/conf.d/*.toml"]
    for: mise
    use: config
    format: toml
    keys: ["tools.*:*", "tools.*.*", {key: "tools.*", unless: &version '^\[?("[\w.+-]+",?)+\]?$'}, {key: min_version, unless: *version}, "*"]
  - paths: .tool-versions
    for: mise
    use: config
    format: words
    keys: ["*{*", "*:*", {key: "*", when: "[{:]"}]

  # From the docs of lefthook, pre-commit, prek and lint-staged. A git hook of the host's starts each.
  - paths:
      - lefthook.*
      - .lefthook.*
      - lefthook-local.*
      - .lefthook-local.*
      - .pre-commit-config.*
      - prek.toml
      - .lintstagedrc
      - .lintstagedrc.*
      - lint-staged.config.js
      - lint-staged.config.cjs
      - lint-staged.config.mjs
    for: hooks
    use: startup
  - paths: [".lefthook/pre-commit/*", ".lefthook/commit-msg/*", ".lefthook/pre-push/*", ".lefthook/post-checkout/*", ".lefthook/post-merge/*"]
    for: [bash, dash, shell, python, node]
    use: startup
