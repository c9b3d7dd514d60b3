package e2e_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

// recordingSystemctl stands in for systemctl. It notes every command that changes something, and
// says that the unit in force runs $UNIT_RUNS.
const recordingSystemctl = `#!/bin/sh
case $1 in
show) echo "ExecStart={ path=$UNIT_RUNS ; argv[]=$UNIT_RUNS run --config /etc/sink/sink.yaml ; ignore_errors=no }" ;;
*) echo "$*" >>"$CALLS" ;;
esac
`

// packageRig builds packages, and installs them below a root of its own.
type packageRig struct {
	*rig
	root string
	// stubs is the folder of recordingSystemctl, and calls the file that it writes.
	stubs, calls string
}

func newPackageRig(t *testing.T) *packageRig {
	testenv.SkipIfShort(t)
	if runtime.GOOS != "linux" {
		t.Skip("the packages are for Linux")
	}
	t.Parallel()

	r := &rig{T: t, dir: t.TempDir()}
	p := &packageRig{rig: r, root: filepath.Join(r.dir, "root"), stubs: filepath.Join(r.dir, "stubs"), calls: r.write("calls", "")}
	testenv.Check(t, os.Mkdir(p.stubs, 0o700))
	testenv.Check(t, os.WriteFile(filepath.Join(p.stubs, "systemctl"), []byte(recordingSystemctl), 0o700))
	r.shell(fmt.Sprintf("mkdir -p %s/var/lib/dpkg; touch %[1]s/var/lib/dpkg/status", p.root))
	return p
}

// build packs a binary, and returns the packages' path without an extension.
func (p *packageRig) build(binary, version, arch string) string {
	p.Helper()
	name := filepath.Join(p.dir, version)
	p.shell(strings.Join([]string{"deploy/packages/build", binary, version, arch, name}, " "))
	return name
}

// dpkg works on the scratch root. The package's scripts run on this machine, where they find only the stub of systemctl.
func (p *packageRig) dpkg(args string) {
	p.Helper()
	p.shell(fmt.Sprintf("dpkg --root=%s --log=/dev/null --force-not-root --force-script-chrootless --path-include='*' %s", p.root, args),
		"PATH="+p.stubs+":"+os.Getenv("PATH")+":/usr/sbin:/sbin", "CALLS="+p.calls, "UNIT_RUNS=/usr/bin/sink")
}

// queryRPM reads a package, without this machine's database.
func (p *packageRig) queryRPM(name, format string) string {
	p.Helper()
	return p.shell(fmt.Sprintf("rpm --dbpath %s/rpmdb --query --package --queryformat '%s' %s.rpm", p.dir, format, name))
}

func TestPackageInstallsUpgradesAndIsRemoved(t *testing.T) {
	p := newPackageRig(t)
	first := p.build(servers.Binary(t), "v1.2.0", runtime.GOARCH)
	binary, settings := p.root+"/usr/bin/sink", p.root+"/etc/sink/sink.yaml"

	p.dpkg("--install " + first + ".deb")
	p.shell(binary + " check --offline --config " + settings)
	p.expectText(p.read(p.root+"/usr/share/doc/chsink/docs/installing.md"), "# Installing")
	p.shell(fmt.Sprintf("test ! -e %s/usr/local; test ! -e %[1]s/etc/systemd", p.root))

	// The unit also needs kill and sysinit.target, which a system has. Most mistakes are only printed.
	p.shell(fmt.Sprintf("install -D /bin/true %s/bin/kill; printf '[Unit]\\n' > %[1]s/usr/lib/systemd/system/sysinit.target", p.root))
	if complaints := p.shell("systemd-analyze verify --root=" + p.root + " sink.service"); complaints != "" {
		t.Errorf("systemd-analyze verify: %s", complaints)
	}

	p.expectText(p.queryRPM(first, `%{NAME} %{VERSION}\n[%{FILENAMES} %{FILEMODES:perms} %{FILEUSERNAME} %{FILEFLAGS:fflags}\n]`),
		"chsink 1.2.0\n",
		"\n/usr/bin/sink -rwxr-xr-x root \n",
		"\n/usr/lib/systemd/system/sink.service -rw-r--r-- root \n",
		"\n/etc/sink/sink.yaml -rw-r--r-- root cn\n", // a configuration, which is not replaced
		"\n/usr/share/doc/chsink/docs/installing.md -rw-r--r-- root d\n")

	const edited = "# the operator's own\n"
	testenv.Check(t, os.WriteFile(settings, []byte(edited), 0o600))
	second := p.build(p.write("later", "#!/bin/sh\necho later\n"), "v1.2.0-3-gabc1234", runtime.GOARCH)
	p.dpkg("--refuse-downgrade --install " + second + ".deb")
	p.expectText(p.shell(binary), "later")
	p.expectText(p.read(settings), edited)

	p.dpkg("--remove chsink")
	p.shell("test ! -e " + binary)
	p.expectText(p.read(settings), edited)
	p.dpkg("--purge chsink")
	p.shell("test ! -e " + settings)

	if calls := p.read(p.calls); calls != "" {
		t.Errorf("an installation into another root ran systemctl:\n%s", calls)
	}
}

func TestPackageScriptsRestartAndStopButNeverStart(t *testing.T) {
	p := newPackageRig(t)
	name := p.build(p.write("sink", "#!/bin/sh\n"), "devel", "arm64")
	p.expectText(p.shell("dpkg-deb --field "+name+".deb Architecture"), "arm64")
	p.expectText(p.queryRPM(name, "%{ARCH}"), "aarch64")

	p.shell("dpkg-deb --control " + name + ".deb " + p.dir + "/deb")
	for script, tag := range map[string]string{"post": "%{POSTIN}", "preun": "%{PREUN}", "postun": "%{POSTUN}"} {
		p.write(script, p.queryRPM(name, tag))
	}

	const reload, restart, stop = "daemon-reload\n", "try-restart sink.service\n", "disable --now sink.service\n"
	// Each event has the scripts and arguments that dpkg or rpm runs for it, in their order.
	for event, c := range map[string]struct {
		scripts []string
		// The second is what happens where a unit that was installed by hand is in force.
		want, wantBesideOwnUnit string
	}{
		"dpkg installs": {[]string{"deb/postinst configure ''"}, reload, reload},
		"dpkg upgrades": {[]string{"deb/prerm upgrade 2-1", "deb/postrm upgrade 2-1", "deb/postinst configure 1-1"}, reload + restart, reload},
		"dpkg removes":  {[]string{"deb/prerm remove", "deb/postrm remove", "deb/postrm purge"}, stop + reload, reload},
		"rpm installs":  {[]string{"post 1"}, reload, reload},
		"rpm upgrades":  {[]string{"post 2", "preun 1", "postun 1"}, reload + restart, reload},
		"rpm removes":   {[]string{"preun 0", "postun 0"}, stop + reload, reload},
	} {
		for binary, want := range map[string]string{"/usr/bin/sink": c.want, "/usr/local/bin/sink": c.wantBesideOwnUnit} {
			p.write("calls", "")
			for _, script := range c.scripts {
				p.shell("/bin/sh "+p.dir+"/"+script, "PATH="+p.stubs, "CALLS="+p.calls, "UNIT_RUNS="+binary)
			}
			if got := p.read(p.calls); got != want {
				t.Errorf("%s while the unit runs %s: systemctl got %q, want %q", event, binary, got, want)
			}
		}
	}
}

func TestPackageVersionsAreValidAndSortLikeTheHistory(t *testing.T) {
	p := newPackageRig(t)
	packageVersion := func(described string) string {
		version := strings.TrimSpace(p.shell(`deploy/packages/version "$DESCRIBED"`, "DESCRIBED="+described))
		p.shell("dpkg --validate-version " + version)
		return version
	}
	expectBefore := func(earlier, later string) {
		t.Helper()
		p.shell(fmt.Sprintf("dpkg --compare-versions %s lt %s", earlier, later))
		if got := p.shell(fmt.Sprintf(`rpm --eval '%%{lua: print(rpm.vercmp("%s", "%s"))}'`, earlier, later)); got != "-1\n" {
			t.Errorf("rpm compares %s and %s as %s", earlier, later, got)
		}
	}

	for described, want := range map[string]string{
		"devel": "0~devel", "e031a14": "0~e031a14", "9031214": "0~9031214", "9e31a14-dirty": "0~9e31a14+dirty",
		"v0-test": "0~test", "nightly/a_b-2-g9e31a14": "0~nightly.a.b+git2.9e31a14",
	} {
		if got := packageVersion(described); got != want {
			t.Errorf("%s gives %s, want %s", described, got, want)
		}
		expectBefore(want, "0.0.1")
	}

	history := []string{
		"v1.2-rc.1", "v1.2-rc.1-9-gfff0000", "v1.2-rc.2", "v1.2", "v1.2-dirty", "v1.2-9-gfff0000", "v1.2-9-gfff0000-dirty", "v1.2-10-g000ffff", "1.2.1", "v1.10.0",
	}
	for i, described := range history[1:] {
		expectBefore(packageVersion(history[i]), packageVersion(described))
	}
}
