package testserver

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"
)

// MQAdmin runs RocketMQ's own tool of the broker's version, as the user in Admin, and returns what
// it has printed.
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
	if err == nil && bytes.Contains(out, []byte("SubCommandException")) { // after which it exits with 0
		err = errors.New("the command of mqadmin has failed")
	}
	return string(out), err
}
