# Go.
places: {GOPATH: ~/go, GOENV: $XDG_CONFIG_HOME/go/env}
variables: [GO*, CGO_*, "!GOOGLE_*"]
caches: [GOCACHE, GOMODCACHE, GOTMPDIR, GOBIN]
path: $GOPATH/bin
show: $GOROOT
settings:
  - {file: $GOENV, format: lines, registry: true, drop: [GOCACHE, GOMODCACHE, GOTMPDIR, GOBIN, GOPATH]}
---
# Rust. Cargo sends a registry's token as it is, with no word before it.
places: {CARGO_HOME: ~/.cargo, RUSTUP_HOME: ~/.rustup}
variables: [CARGO_*, RUST*]
caches: [CARGO_*TARGET_DIR, CARGO_INSTALL_ROOT]
path: $CARGO_HOME/bin
show: [$RUSTUP_HOME/toolchains/*, $CARGO_HTTP_CAINFO]
settings:
  - &cargo
    file: $CARGO_HOME/config.toml
    from: [$CARGO_HOME/config, $CARGO_HOME/config.toml]
    format: toml
    registry: true
    drop: [build.target-dir, build.build-dir, install.root]
    follow: http.cainfo
    servers: [{at: registries.*, url: index, key: token, header: authorization}]
  - {<<: *cargo, file: $CARGO_HOME/credentials.toml, from: [$CARGO_HOME/credentials, $CARGO_HOME/credentials.toml]}
  - {file: $RUSTUP_HOME/settings.toml, format: toml, own: overrides}
---
# Java.
places: {GRADLE_USER_HOME: ~/.gradle}
variables: [JAVA_*, JDK_*, MAVEN_*, M2_HOME, GRADLE_*, ANDROID_HOME, ANDROID_SDK_ROOT, DOTNET_*]
caches: [MAVEN_USER_HOME, DOTNET_CLI_HOME]
show: [$JAVA_HOME, $MAVEN_HOME, $M2_HOME, $GRADLE_HOME, $ANDROID_HOME, $DOTNET_ROOT, $GRADLE_USER_HOME/init.d]
settings:
  - {file: ~/.m2/settings.xml, format: maven, registry: true, drop: [localRepository, servers.server.privateKey]}
  - {file: ~/.m2/toolchains.xml, format: maven, follow: "*.jdkHome"}
  - {file: $GRADLE_USER_HOME/gradle.properties, format: lines, registry: true, follow: org.gradle.java.home}
  - {file: $GRADLE_USER_HOME/init.gradle, format: text}
  - {file: $GRADLE_USER_HOME/init.gradle.kts, format: text}
