# pip, uv, pipx, Poetry, pyenv and conda.
places: {PYENV_ROOT: ~/.pyenv, PIP_CONFIG_FILE: $XDG_CONFIG_HOME/pip/pip.conf, UV_CONFIG_FILE: $XDG_CONFIG_HOME/uv/uv.toml, UV_PYTHON_INSTALL_DIR: $XDG_DATA_HOME/uv/python}
variables: [PYTHON*, PIP_*, PIPX_*, UV_*, POETRY_*, PDM_*, PYENV_*, PYTEST_*, VIRTUAL_ENV]
caches: ["*_CACHE_DIR", UV_*_DIR, PIPX_HOME, PIPX_*_DIR, POETRY_*_DIR, POETRY_HOME, POETRY_VIRTUALENVS_PATH, PYTHONUSERBASE, PYTHONPYCACHEPREFIX]
installs: [~/.local/lib/python3*/site-packages, $PYENV_ROOT/shims]
show: [
  $REQUESTS_CA_BUNDLE, $PIP_CERT, $UV_PYTHON_INSTALL_DIR/*-*,
  $PYENV_ROOT/versions, $PYENV_ROOT/version, $PYENV_ROOT/bin, $PYENV_ROOT/libexec, $PYENV_ROOT/plugins, $PYENV_ROOT/pyenv.d,
]
settings:
  - &pip {file: $PIP_CONFIG_FILE, format: lines, registry: true, drop: [cache-dir, client-cert], follow: cert}
  - {<<: *pip, file: ~/.pip/pip.conf}
  - {<<: *pip, file: /etc/pip.conf}
  - &uv {file: $UV_CONFIG_FILE, format: toml, registry: true, drop: cache-dir}
  - {<<: *uv, file: /etc/uv/uv.toml}
  - {<<: *uv, file: $XDG_CONFIG_HOME/pypoetry/config.toml, drop: [cache-dir, virtualenvs.path]}
  - {file: ~/.condarc, format: yaml, registry: true, drop: "*_dirs"}
