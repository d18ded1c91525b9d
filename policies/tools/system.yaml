# The locale, the terminal, proxies, certificates, and where programs keep credentials.
places: {XDG_CONFIG_HOME: ~/.config, XDG_DATA_HOME: ~/.local/share, XDG_STATE_HOME: ~/.local/state, XDG_CACHE_HOME: ~/.cache, GNUPGHOME: ~/.gnupg}
variables: [
  PATH, SHELL, USER, LOGNAME, TZ, LANG, LANGUAGE, LC_*, LOCALE_ARCHIVE, TERM*, COLOR*, "*_COLOR", CLICOLOR*, LS_COLORS, COLUMNS, LINES, VTE_VERSION,
  EDITOR, VISUAL, PAGER, LESS*, MANPATH, CI, DEBUG, SOURCE_DATE_EPOCH, XDG_DATA_DIRS, SEAMWALL_STATE_DIR, "*_PROXY",
  SSL_CERT_*, "*_CA_BUNDLE", NIX_*, CC, CXX, AR, CFLAGS, CXXFLAGS, CPPFLAGS, LDFLAGS, MAKEFLAGS, CMAKE_*, PKG_CONFIG*, CPATH, "*LIBRARY_PATH",
  CUDA_*, MISE_*, ASDF_*, CONDA_*,
]
set: {XDG_CACHE_HOME: ~/.cache}
path: ~/.local/bin
show: [$SSL_CERT_FILE, $SSL_CERT_DIR, $CURL_CA_BUNDLE, $NIX_SSL_CERT_FILE, $TERMINFO, ~/.terminfo, /run/current-system, /run/opengl-driver]
secrets: [
  ~/.ssh, $GNUPGHOME, ~/.aws, ~/.azure, ~/.kube, ~/.docker, ~/.password-store, ~/.git-credentials, ~/.pypirc, ~/.pgpass, ~/.vault-token,
  $XDG_CONFIG_HOME/gh, $XDG_CONFIG_HOME/gcloud, $XDG_CONFIG_HOME/git/credentials, $XDG_DATA_HOME/keyrings,
  $KUBECONFIG, $DOCKER_CONFIG, $GH_CONFIG_DIR, $CLOUDSDK_CONFIG, $AZURE_CONFIG_DIR, $AWS_SHARED_CREDENTIALS_FILE, $AWS_CONFIG_FILE,
  $GOOGLE_APPLICATION_CREDENTIALS, $PASSWORD_STORE_DIR, $PGPASSFILE, $CLAUDE_CONFIG_DIR, $CODEX_HOME, $COPILOT_HOME,
]
settings:
  - {file: ~/.netrc, from: [$NETRC, ~/.netrc], format: netrc, registry: true}
  - {file: ~/.inputrc, format: text}
---
# Managers of versions.
places: {MISE_DATA_DIR: $XDG_DATA_HOME/mise, MISE_CONFIG_DIR: $XDG_CONFIG_HOME/mise, ASDF_DATA_DIR: ~/.asdf}
caches: [MISE_CACHE_DIR, MISE_STATE_DIR]
show: [$MISE_DATA_DIR/installs, $MISE_DATA_DIR/shims, $MISE_DATA_DIR/plugins, $ASDF_DATA_DIR]
settings:
  - {file: $MISE_CONFIG_DIR/config.toml, format: toml, take: [tools, settings, alias, plugins]}
  - {file: ~/.tool-versions, format: text}
