programs:
  python: {names: [python, pypy], operand: true}
  node: {names: [node, nodejs, bun, deno], operand: true}
  packager: {names: [npm, npx, yarn, pnpm, bun]}
  pytest: {}
  interpreter: {names: [perl, ruby, php, lua, tclsh], operand: true}

files:
  # What Python runs at each start, from Lib/site.py and PEP 829. Elsewhere, a .pth
  # file is a model's weights.
  - paths:
      - site-packages/*.pth
      - dist-packages/*.pth
      - site-packages/*.start
      - dist-packages/*.start
      - sitecustomize.*
      - usercustomize.*
      - sitecustomize/*
      - usercustomize/*
      - pyvenv.cfg
      - "*._pth"
    for: python
    use: startup
  - paths: ["*.py", "*.pyc", "*.pyw", "*.pyz", "*.egg"]
    for: python
    use: script

  - paths: conftest.*
    for: pytest
    use: entry

  - paths: ["*.js", "*.mjs", "*.cjs", "*.jsx", "*.ts", "*.mts", "*.cts", "*.tsx"]
    for: node
    use: script
  # From npm's docs on scripts and npmrc, and pnpm's on settings.
  - paths: package.json
    for: [packager, hooks]
    use: config
    format: json
    # npm runs these of its own accord, and any other only when it is named.
    keys: ["scripts.pre*", "scripts.post*", "scripts.*install", scripts.dependencies, scripts.version, scripts.publish, scripts.stop, scripts.shrinkwrap, "scripts.pnpm:*", {key: "scripts.*", asked: true}, "lint-staged.*"]
    packaged: true
  # Most settings choose a program, a registry or a file, so only those that do not are listed.
  - paths: [.npmrc, etc/npmrc]
    for: packager
    use: config
    format: ini
    keys:
      - {key: ignore-scripts, unless: '^true\s*([#;].*)?$'}
      - {key: engine-strict, unless: &word '^["'']?[\w^~.-]*["'']?\s*([#;].*)?$'}
      - {key: save, unless: *word}
      - {key: save-exact, unless: *word}
      - {key: save-prefix, unless: *word}
      - {key: package-lock, unless: *word}
      - {key: lockfile, unless: *word}
      - {key: lockfile-version, unless: *word}
      - {key: legacy-peer-deps, unless: *word}
      - {key: strict-peer-deps, unless: *word}
      - {key: strict-peer-dependencies, unless: *word}
      - {key: auto-install-peers, unless: *word}
      - {key: audit, unless: *word}
      - {key: audit-level, unless: *word}
      - {key: fund, unless: *word}
      - {key: loglevel, unless: *word}
      - {key: progress, unless: *word}
      - {key: color, unless: *word}
      - {key: update-notifier, unless: *word}
      - {key: prefer-offline, unless: *word}
      - {key: fetch-retries, unless: *word}
      - {key: fetch-timeout, unless: *word}
      - {key: tag-version-prefix, unless: *word}
      - {key: git-tag-version, unless: *word}
      - {key: shamefully-hoist, unless: *word}
      - {key: node-linker, unless: *word}
      - {key: link-workspace-packages, unless: *word}
      - {key: prefer-workspace-packages, unless: *word}
      - {key: resolution-mode, unless: *word}
      - {key: dedupe-peer-dependents, unless: *word}
      - "*"
  - paths: [.yarnrc, .yarnrc.yml, ".pnpmfile.*", bunfig.toml]
    for: packager
    use: startup
  - paths: pnpm-workspace.yaml
    for: packager
    use: script
  # npm builds a package that has one, with a tool written in Python.
  - paths: binding.gyp
    for: [packager, python]
    use: script

  - paths: ["*.pl", "*.pm", "*.rb", "*.php", "*.lua", "*.tcl"]
    for: interpreter
    use: script

dependencies: [node_modules, .pnpm-store, .yarn, .venv, venv, .tox, .nox, site-packages, __pycache__, vendor, target, dist, build, .next, .gradle]
