package project

import (
	"archive/zip"
	"cmp"
	"encoding/xml"
	"errors"
	"io"
	"io/fs"
	"net"
	"regexp"
	"slices"
	"strings"
)

type mavenRepository struct {
	ID  string `xml:"id"`
	URL string `xml:"url"`
	Of  string `xml:"mirrorOf"`
}

type mavenRepositories struct {
	Repositories []mavenRepository `xml:"repositories>repository"`
	Plugins      []mavenRepository `xml:"pluginRepositories>pluginRepository"`
	Properties   struct {
		All []struct {
			XMLName xml.Name
			Value   string `xml:",chardata"`
		} `xml:",any"`
	} `xml:"properties"`
}

// A mavenFile is a POM or a file of settings.
type mavenFile struct {
	mavenRepositories
	Profiles []mavenRepositories `xml:"profiles>profile"`
	Mirrors  []mavenRepository   `xml:"mirrors>mirror"`
	Proxies  []struct {
		Active string `xml:"active"`
		Host   string `xml:"host"`
		Port   string `xml:"port"`
	} `xml:"proxies>proxy"`

	from file
}

func (r *reader) mavenFile(f file) *mavenFile {
	m := &mavenFile{from: f}
	decoder := xml.NewDecoder(strings.NewReader(f.text))
	decoder.Entity, decoder.CharsetReader = xml.HTMLEntity, func(_ string, in io.Reader) (io.Reader, error) { return in, nil } // it is UTF-8 by now
	if err := decoder.Decode(m); err != nil && strings.TrimSpace(f.text) != "" {
		line := 0
		if at := (*xml.SyntaxError)(nil); errors.As(err, &at) {
			line = at.Line
		}
		r.malformed(f, "XML", line)
	}
	return m
}

// mirrors reports whether a mirror stands in for a repository.
func (m mavenRepository) mirrors(repository mavenRepository) (mirrored bool) {
	for pattern := range strings.SplitSeq(m.Of, ",") {
		switch pattern, id := strings.TrimSpace(pattern), strings.TrimSpace(repository.ID); pattern {
		case "!" + id:
			return false
		case id:
			return true
		case "*", "external:*":
			mirrored = true
		}
	}
	return mirrored
}

// superPOM returns what every POM inherits, which has the default repository.
func (r *reader) superPOM() *mavenFile {
	for _, jar := range r.installed([]string{"mvn"}, "lib/maven-model-builder*.jar", cmp.Or(r.Getenv("MAVEN_HOME"), r.home+"/.m2/wrapper/dists/*/*/*")+"/lib/maven-model-builder*.jar") {
		if archive, err := zip.OpenReader(jar); err == nil {
			content, _ := fs.ReadFile(archive, "org/apache/maven/model/pom-4.0.0.xml") // then it names none
			_ = archive.Close()
			return r.mavenFile(file{string(content), byDefault, true})
		}
	}
	return new(mavenFile)
}

func readMaven(r *reader) {
	var files []*mavenFile // in their order of precedence
	settings := slices.Concat(r.named(".mvn/settings.xml"), []string{r.home + "/.m2/settings.xml"}, r.installed([]string{"mvn"}, "conf/settings.xml"))
	for _, path := range append(settings, r.named("pom.xml")...) {
		files = append(files, r.mavenFile(r.read(path)))
	}
	standard := r.superPOM()
	if len(standard.Repositories) == 0 {
		standard.Repositories = []mavenRepository{{ID: "central"}} // for a mirror to stand in for
	}
	var properties []string
	for _, f := range files {
		for _, part := range append(f.Profiles, f.mavenRepositories) {
			for _, property := range part.Properties.All {
				if value := strings.TrimSpace(property.Value); strings.Contains(value, "://") && len(value) < 1024 {
					properties = append(properties, "${"+property.XMLName.Local+"}", value)
				}
			}
		}
		for _, proxy := range f.Proxies {
			if strings.TrimSpace(proxy.Active) != "false" {
				r.proxy(f.from.setting(net.JoinHostPort(strings.TrimSpace(proxy.Host), cmp.Or(strings.TrimSpace(proxy.Port), "8080"))))
			}
		}
	}
	expand, taken := strings.NewReplacer(properties...), map[string]bool{}
	for _, f := range append(files, standard) {
		for _, part := range append(f.Profiles, f.mavenRepositories) {
			for _, repository := range slices.Concat(part.Repositories, part.Plugins) {
				if f == standard && taken[repository.ID] {
					continue
				}
				url := first(mirrorOf(files, repository), f.from.setting(repository.URL))
				if taken[strings.TrimSpace(repository.ID)] = true; url.value == "" && f == standard {
					r.noDefault("give a mirror in settings.xml")
				}
				url.value = expand.Replace(url.value[:min(len(url.value), 1024)])
				r.allow(url)
			}
		}
	}
	for _, path := range r.named("maven-wrapper.properties") {
		r.allow(r.read(path).matches(wrapperURL)...)
	}
}

var wrapperURL = regexp.MustCompile(`(?m)^(?:distribution|wrapper)Url\s*=\s*(\S+)`)

// mirrorOf prefers a mirror of that repository alone, as Maven does.
func mirrorOf(files []*mavenFile, repository mavenRepository) (url setting) {
	for _, f := range files {
		for _, mirror := range f.Mirrors {
			if strings.TrimSpace(mirror.Of) == strings.TrimSpace(repository.ID) {
				return f.from.setting(mirror.URL)
			} else if mirror.mirrors(repository) {
				url = first(url, f.from.setting(mirror.URL))
			}
		}
	}
	return url
}
