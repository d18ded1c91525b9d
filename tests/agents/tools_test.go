//go:build agents

package agents

import (
	"encoding/base64"
	"testing"

	h "github.com/seamwall/seamwall/tests/harness"
)

func TestToolsInstallFromAPrivateRegistry(t *testing.T) {
	const (
		site, login = "https://" + registry, "https://dev:" + registryKey + "@" + registry
		netrc       = "machine other.test login dev password " + madeUp + "\nmachine " + registry + "\n  login dev\n  password " + registryKey
		useNode     = `node -p 'require("dep")'`
		venv        = "/usr/bin/python3 -m venv .venv; .venv/bin/pip install -q dep; .venv/bin/dep"
		cargo       = "[registries.corp]\nindex = \"sparse+" + site + "/cargo/index/\"\n[registry]\nglobal-credential-providers = [\"cargo:token\"]\n[build]\ntarget-dir = \"/srv/target\"\n[target.x86_64-unknown-linux-gnu]\nlinker = \"/usr/bin/cc\""
		cargoToken  = "[registries.corp]\ntoken = \"" + registryKey + "\""
	)
	type files = map[string]string
	for _, c := range []struct {
		name   string
		files  files
		env    []string
		script string
	}{
		{"npm", nil, nil, "npm install dep; " + useNode},
		{"npx", nil, nil, "npx -y dep"},
		{"npm, globally", nil, nil, "npm install -g dep; dep"},
		{
			"npm, moved and with a variable", files{"conf/npmrc": "registry = " + site + "/npm/\r\ncache=/srv/npm\r\n//" + registry + "/npm/:_authToken=${NPM_TOKEN}\r\n; //old/:_authToken=" + madeUp},
			[]string{"NPM_CONFIG_USERCONFIG=@HOME@/conf/npmrc", "NPM_TOKEN=" + registryKey, "npm_config_cache=/srv/npm"}, "npm install dep; " + useNode,
		},
		{
			"npm, with a password", files{".npmrc": "registry=" + site + "/npm/\n//" + registry + "/npm/:username=dev\n//" + registry + "/npm/:_password=\"" + base64.StdEncoding.EncodeToString([]byte(registryKey)) + `"`},
			nil, "npm install dep; " + useNode,
		},
		{"pnpm", nil, nil, "pnpm add dep; test ! -e .pnpm-store; " + useNode},
		{"pnpm, globally", nil, []string{"XDG_DATA_HOME=@HOME@/data"}, "pnpm add -g dep; dep"},
		{"Yarn", files{".yarnrc.yml": "npmRegistryServer: " + site + "/npm\nnpmAlwaysAuth: true\nenableTelemetry: false\nnpmAuthToken: " + registryKey}, nil, "yarn add dep; yarn dep"},
		{"pip", files{".config/pip/pip.conf": "[global]\nindex-url = " + login + "/python/simple\ncache-dir = /srv/pip"}, nil, venv},
		{"pip, with a variable", nil, []string{"PIP_INDEX_URL=" + login + "/python/simple/"}, "/usr/bin/python3 -m pip install -q --user --break-system-packages dep; dep"},
		{"pip, with .netrc", files{".pip/pip.conf": "[global]\nindex-url: " + site + "/python/simple", ".netrc": netrc}, nil, venv},
		{"uvx", files{"conf/uv/uv.toml": "[[index]]\ndefault = true\nurl = \"" + login + "/python/simple\""}, []string{"XDG_CONFIG_HOME=@HOME@/conf", "UV_CACHE_DIR=/srv/uv"}, "uvx -p /usr/bin/python3 dep"},
		{"uv's tools and projects", nil, []string{"UV_DEFAULT_INDEX=" + login + "/python/simple", "UV_PYTHON=/usr/bin/python3"}, "uv tool install dep; dep; uv init -q --bare; uv add dep; uv run dep"},
		{"go install", files{".config/go/env": "GOPROXY=" + site + "/go\nGOSUMDB=off\nGOMODCACHE=/srv/mod", ".netrc": netrc}, nil, "go install corp.test/dep@v1.0.0; dep"},
		{"go, moved", files{"gopath/bin/own": ""}, []string{"GOPATH=@HOME@/gopath", "GOCACHE=/srv/go", "GOSUMDB=off", "GOPROXY=" + login + "/go,off"}, "go mod init app; go get corp.test/dep@v1.0.0; go run corp.test/dep"},
		{"cargo", files{".cargo/config.toml": cargo, ".cargo/credentials.toml": cargoToken}, nil, "cargo install -q --registry corp dep; dep"},
		{"cargo, moved", files{"data/cargo/config.toml": cargo, "data/cargo/credentials": cargoToken}, []string{"CARGO_HOME=@HOME@/data/cargo"}, "cargo install -q --registry corp dep; dep"},
		{"Maven", files{
			".m2/settings.xml": `<?xml version="1.0" encoding="ISO-8859-1"?><settings><localRepository>/srv/m2</localRepository><!-- ` + madeUp + ` -->
				<mirrors><mirror><id>corp</id><mirrorOf>*</mirrorOf><url>` + site + `/maven</url></mirror></mirrors>
				<servers><server><id>corp</id><username>dev</username><password>` + registryKey + `</password></server><server><id>other</id><password>` + madeUp + `</password></server></servers></settings>`,
			"src/app/pom.xml": `<project><modelVersion>4.0.0</modelVersion><parent><groupId>corp</groupId><artifactId>dep</artifactId><version>1</version></parent><artifactId>app</artifactId><packaging>pom</packaging></project>`,
		}, []string{"JAVA_HOME=/usr/lib/jvm/default-java"}, "mvn -B -q validate; ls ~/.m2/repository/corp/dep/1/dep-1.pom; echo dep works"},
		{"Gradle", files{
			".gradle/gradle.properties": "corpUsername=dev\ncorpPassword=" + registryKey + "\nsigning.password=" + madeUp + "\ncorpUrl=" + site + "/maven",
			"src/app/build.gradle": `repositories { maven { name = "corp"; url = corpUrl; credentials(PasswordCredentials) } }
				configurations { c }; dependencies { c "corp:dep:1@pom" }; tasks.register("show") { def all = configurations.c; doLast { println all.singleFile.name.replace("-1.pom", " works") } }`,
		}, []string{"JAVA_HOME=/usr/lib/jvm/default-java"}, "gradle -q show"},
	} {
		t.Run(c.name, func(t *testing.T) {
			u := newUser(t)
			u.setUp(c.files, c.env...)
			h.Finish(t, u.run(u.project, "--allow", registry, "--", "sh", "-ec", c.script+"; set +e; "+search)).Want(t, 0, "dep works", "with credential", foundNothing)
		})
	}
}

func TestRegistrysLoginIsLentOnlyForReadsAndOnlyIfItIsAllowed(t *testing.T) {
	u := newUser(t)
	const ask = `token=$(sed -n 's/.*_authToken=//p' ~/.npmrc); ask() { curl -sS -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $token" "$@"; }; `
	h.Finish(t, u.run(u.project, "--allow", registry, "--", "sh", "-c", ask+"ask https://"+registry+"/npm/dep; ask -X PUT https://"+registry+"/npm/dep; ask https://"+registry+"/go/corp.test/dep/@v/list")).
		Want(t, 0, "200 401 401 ")
	h.Finish(t, u.run(u.project, "--", "sh", "-c", "! grep _authToken ~/.npmrc && curl -s https://"+registry+"/npm/dep")).Want(t, 6, "add --allow "+registry)
}
