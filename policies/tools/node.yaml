# npm, pnpm, Yarn, Bun and Deno.
places:
  npm_config_userconfig: ~/.npmrc
  npm_config_prefix: ~/.local
  PNPM_HOME: $XDG_DATA_HOME/pnpm
  BUN_INSTALL: ~/.bun
  NVM_DIR: ~/.nvm
  VOLTA_HOME: ~/.volta
variables: [NODE_*, npm_config_*, pnpm_config_*, YARN_*, BUN_*, DENO_*, COREPACK_*]
caches: ["*npm_config_cache*", "*npm_config_store_dir", npm_config_globalconfig, YARN_*_FOLDER, BUN_INSTALL_*, DENO_DIR, DENO_INSTALL_ROOT, COREPACK_HOME]
set: {npm_config_prefix: ~/.local, PNPM_HOME: $PNPM_HOME}
path: [$PNPM_HOME, $PNPM_HOME/bin, $BUN_INSTALL/bin]
installs: [~/.local/lib/node_modules]
show: [$NODE_EXTRA_CA_CERTS, $npm_config_cafile, $NVM_DIR/versions, $VOLTA_HOME/bin, $VOLTA_HOME/tools, $PNPM_HOME/global, $PNPM_HOME/.tools, $XDG_CACHE_HOME/node/corepack/v1/*/*]
settings:
  - &npmrc {file: $npm_config_userconfig, format: npmrc, registry: true, drop: [cache, prefix, store-dir, cache-dir, state-dir, key, "*keyfile", tmp], follow: cafile}
  - {<<: *npmrc, file: ~/.local/etc/npmrc, from: [$npm_config_globalconfig, $npm_config_prefix/etc/npmrc, "${prefix:node}/etc/npmrc"]}
  - {<<: *npmrc, file: /etc/npmrc}
  # With its store on another mount than the project, pnpm would make one in the project.
  - {<<: *npmrc, file: $XDG_CONFIG_HOME/pnpm/rc, format: lines, set: {store-dir: $PNPM_HOME/store}}
  - {file: $XDG_CONFIG_HOME/pnpm/config.yaml, format: yaml, registry: true, drop: "*Dir", set: {storeDir: $PNPM_HOME/store}}
  - {<<: *npmrc, file: $XDG_CONFIG_HOME/pnpm/auth.ini}
  - {file: ~/.yarnrc, format: lines, registry: true, drop: ["*-folder", prefix], follow: [cafile, yarn-path]}
  - file: ~/.yarnrc.yml
    format: yaml
    registry: true
    drop: "*Folder"
    follow: "*CaFilePath"
    servers:
      - {url: npmRegistryServer, key: npmAuthToken}
      - {at: npmScopes.*, url: npmRegistryServer, key: npmAuthToken}
      - {at: npmRegistries.*, url: ., key: npmAuthToken}
  - {file: ~/.bunfig.toml, format: toml, registry: true, drop: ["*dir"], servers: [{at: install.*, url: url, key: token}]}
