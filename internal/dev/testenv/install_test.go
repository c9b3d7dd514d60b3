package testenv_test

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

// programs are shell scripts, by name. An empty one is not there.
type programs map[string]string

const works = "exit 0"

// aptGet logs its arguments, and moves the programs in $OFFERED/PACKAGE onto the PATH.
const aptGet = `echo "apt-get $*"
for package; do
	if [ -d "$OFFERED/$package" ]; then /bin/cp "$OFFERED/$package"/* "$BIN"; fi
done`

const aptCache = `if [ -d "$OFFERED/$2" ]; then echo "  Candidate: 1.0"; else echo "  Candidate: (none)"; fi`

// micromamba logs its arguments, and puts a helm below the prefix that they name.
const micromamba = `echo "micromamba $*"
while [ "$1" != --prefix ]; do shift; done
/bin/mkdir -p "$2/bin" && /bin/cp "$BIN/micromamba" "$2/bin/helm"`

// equipped is a Debian machine that has every tool, as root sees it.
func equipped() programs {
	return programs{
		"go": "echo cc", "id": "echo 0", "env": `exec /usr/bin/env "$@"`, "apt-get": aptGet, "apt-cache": aptCache,
		"cc": works, "npm": works, "java": works, "javac": works, "mvn": works, "prometheus": works, "promtool": works,
		"chromium": works, "krb5kdc": works, "kdb5_util": works, "kadmin.local": works, "python3": works,
		"pg_config": `echo "$BIN"`, "initdb": works, "mariadbd": works, "mariadb-install-db": works, "mariadb": works,
		"dpkg-deb": works, "rpmbuild": works, "rpm": works, "systemd-analyze": works, "helm": works,
	}
}

func (p programs) writeTo(t *testing.T, dir string) {
	t.Helper()
	testenv.Check(t, os.MkdirAll(dir, 0o700))
	for name, script := range p {
		if script != "" {
			testenv.Check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o700))
		}
	}
}

// install runs .ci/install with nothing but these programs on its PATH, and these packages on offer.
func install(t *testing.T, present programs, offered map[string]programs, args ...string) (output string, exitCode int) {
	t.Helper()
	bin, packages := t.TempDir(), t.TempDir()
	present.writeTo(t, bin)
	for name, contents := range offered {
		contents.writeTo(t, filepath.Join(packages, name))
	}

	cmd := exec.CommandContext(t.Context(), "../../../.ci/install", args...)
	cmd.Env = []string{"PATH=" + bin, "BIN=" + bin, "OFFERED=" + packages, "CHSINK_CACHE=" + t.TempDir()}
	out, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		testenv.Check(t, err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func TestInstallGetsOrNamesWhatIsMissing(t *testing.T) {
	const installs, fails = "apt-get install -y --no-install-recommends ", "exit 1"
	jdk := programs{"java": works, "javac": works}
	debian := map[string]programs{
		"npm": {"npm": works}, "maven": {"mvn": works}, "openjdk-17-jdk-headless": jdk, "default-jdk-headless": jdk, "build-essential": {"cc": works},
		"prometheus": {"prometheus": works}, "promtool": {"promtool": works}, "chromium": {"chromium": works},
		"python3-pip": {"python3": works}, "postgresql": {"pg_config": `echo "$BIN"`, "initdb": works},
		"mariadb-server-core": {"mariadbd": works, "mariadb-install-db": works}, "mariadb-client-core": {"mariadb": works},
		"rpm": {"rpm": works, "rpmbuild": works}, "systemd": {"systemd-analyze": works},
	}

	for name, c := range map[string]struct {
		changes  programs
		offered  map[string]programs
		exitCode int
		want     []string
	}{
		"nothing is missing":  {},
		"a ClickHouse binary": {changes: programs{"npm": "", "clickhouse": works}},
		"Chrome":              {changes: programs{"chromium": "", "google-chrome": works}},
		"a fresh Debian": {
			changes: programs{"npm": "", "java": "", "javac": "", "mvn": "", "prometheus": "", "promtool": "", "chromium": "", "cc": ""}, offered: debian,
			want: []string{"apt-get update\n" + installs + "npm openjdk-17-jdk-headless maven prometheus promtool chromium build-essential\n"},
		},
		"a JRE":                    {changes: programs{"javac": ""}, offered: debian, want: []string{installs + "openjdk-17-jdk-headless\n"}},
		"an old JDK":               {changes: programs{"javac": fails}, offered: debian, want: []string{installs + "openjdk-17-jdk-headless\n"}},
		"a compiler lacks headers": {changes: programs{"cc": fails}, offered: debian, want: []string{installs + "build-essential\n"}},
		"Python without pip":       {changes: programs{"python3": fails}, offered: debian, want: []string{installs + "python3-pip\n"}},
		"only PostgreSQL's client": {changes: programs{"initdb": ""}, offered: debian, want: []string{installs + "postgresql\n"}},
		"no databases": {
			changes: programs{"pg_config": "", "initdb": "", "mariadbd": "", "mariadb-install-db": "", "mariadb": ""}, offered: debian,
			want: []string{installs + "postgresql mariadb-server-core mariadb-client-core\n"},
		},
		"nothing for the packages or the chart": {
			changes: programs{"rpm": "", "rpmbuild": "", "systemd-analyze": "", "helm": "", "micromamba": micromamba}, offered: debian,
			want: []string{"--override-channels --channel conda-forge kubernetes-helm\n", installs + "rpm systemd\n"},
		},
		"Helm beside micromamba": {changes: programs{"micromamba": micromamba}},
		"no micromamba":          {changes: programs{"helm": "", "apt-get": fails}, exitCode: 1, want: []string{"These are missing:\n  Helm,", "Install them"}},
		"micromamba fails":       {changes: programs{"helm": "", "micromamba": fails}, exitCode: 1, want: []string{"These are missing:\n  Helm,"}},
		"only a later JDK is offered": {
			changes: programs{"javac": ""}, offered: map[string]programs{"openjdk-21-jdk-headless": jdk},
			want: []string{installs + "openjdk-21-jdk-headless\n"},
		},
		"Ubuntu": {
			changes: programs{"chromium": ""}, offered: map[string]programs{"chromium-browser": {"chromium-browser": works}},
			want: []string{installs + "chromium-browser\n"},
		},
		"Ubuntu without snapd": {
			changes: programs{"chromium": ""}, offered: map[string]programs{"chromium-browser": {"chromium-browser": fails}},
			exitCode: 1, want: []string{"These are missing:\n  Chromium or Chrome", "CHSINK_TEST_CHROMIUM"},
		},
		"a user with sudo": {
			changes: programs{"mvn": "", "id": "echo 1000", "sudo": `echo "sudo $1"; "$@"`}, offered: debian,
			want: []string{"sudo apt-get\n", "sudo env\n" + installs + "maven\n"},
		},
		"a user whom sudo refuses": {
			changes: programs{"mvn": "", "id": "echo 1000", "sudo": fails}, offered: debian,
			exitCode: 1, want: []string{"Run this as root: apt-get update && apt-get install --no-install-recommends maven\n"},
		},
		"a user without sudo": {
			changes: programs{"mvn": "", "npm": "", "id": "echo 1000"}, offered: debian,
			exitCode: 1, want: []string{"Run this as root: apt-get update && apt-get install --no-install-recommends npm maven\n"},
		},
		"another system": {
			changes:  programs{"apt-get": "", "npm": "", "javac": "", "promtool": ""},
			exitCode: 1, want: []string{"These are missing:\n  npm,", "\n  a JDK 17", "\n  promtool,"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			present := equipped()
			maps.Copy(present, c.changes)

			out, exitCode := install(t, present, c.offered,
				"clickhouse", "python", "brokers", "prometheus", "browser", "kerberos", "postgres", "mariadb", "compiler", "packagers", "systemd", "helm")
			if exitCode != c.exitCode || len(c.want) == 0 && out != "" {
				t.Errorf("it exited with %d, want %d:\n%s", exitCode, c.exitCode, out)
			}
			for _, want := range c.want {
				if !strings.Contains(out, want) {
					t.Errorf("%q is missing from:\n%s", want, out)
				}
			}
		})
	}
}

func TestInstallNamesABrowserThatRuns(t *testing.T) {
	out, exitCode := install(t, programs{"chromium-browser": "exit 1", "google-chrome": works}, nil, "--browser")
	if exitCode != 0 || filepath.Base(out) != "google-chrome\n" {
		t.Errorf("it exited with %d and printed %q", exitCode, out)
	}
}
