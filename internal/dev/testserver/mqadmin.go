package testserver

import (
	"fmt"
	"path/filepath"
)

// MQAdmin runs RocketMQ's own tool of the broker's version, as the user in Admin, and returns what
// it has printed. The tool also exits with 0 when a command has failed.
func (r *RocketMQ) MQAdmin(args ...string) (string, error) {
	home := filepath.Join(r.dir, "tools")
	files := []string{"conf/logback_tools.xml", `<configuration><root level="OFF"/></configuration>`}
	if r.Admin.AccessKey != "" {
		files = append(files, "conf/tools.yml", fmt.Sprintf("accessKey: %q\nsecretKey: %q\n", r.Admin.AccessKey, r.Admin.SecretKey()))
	}
	if err := writeFiles(home, files...); err != nil {
		return "", err
	}

	args = append([]string{"org.apache.rocketmq.tools.command.MQAdminStartup"}, args...)
	out, err := confined(home, r.classPath, []string{"-Drocketmq.home.dir=" + home}, args...).CombinedOutput()
	return string(out), err
}
