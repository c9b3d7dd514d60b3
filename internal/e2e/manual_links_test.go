package e2e_test

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"chsink/internal/dev/testenv"
)

func TestManualLinksResolve(t *testing.T) {
	pages := []string{"../../README.md"}
	testenv.Check(t, filepath.WalkDir("../../docs", func(file string, _ fs.DirEntry, err error) error {
		if filepath.Ext(file) == ".md" {
			pages = append(pages, file)
		}
		return err
	}))

	for _, page := range pages {
		for _, link := range relativeLinks(t, page) {
			path, anchor, _ := strings.Cut(link, "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}

			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, link)
			} else if anchor != "" && !slices.Contains(headingAnchors(t, target), anchor) {
				t.Errorf("%s links to %s, which has no such heading", page, link)
			}
		}
	}
}

// relativeLinks lists the targets of a page's links and images, without those to other sites.
func relativeLinks(t *testing.T, page string) (links []string) {
	_, prose := splitMarkdown(t, page)
	withoutCode := regexp.MustCompile("`[^`\n]*`").ReplaceAllString(strings.Join(prose, "\n"), "")

	for _, match := range regexp.MustCompile(`\]\(([^)\s]+)`).FindAllStringSubmatch(withoutCode, -1) {
		if !strings.Contains(match[1], "://") {
			links = append(links, match[1])
		}
	}
	return links
}

// headingAnchors lists a page's anchors as GitHub makes them, which numbers those that repeat.
func headingAnchors(t *testing.T, page string) (anchors []string) {
	_, prose := splitMarkdown(t, page)
	heading, punctuation := regexp.MustCompile(`^#+ (.*)`), regexp.MustCompile(`[^\pL\pN_ -]`)

	seen := map[string]int{}
	for _, line := range prose {
		match := heading.FindStringSubmatch(line)
		if match == nil {
			continue
		}

		anchor := strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")
		if repeats := seen[anchor]; repeats > 0 {
			anchors = append(anchors, fmt.Sprintf("%s-%d", anchor, repeats))
		} else {
			anchors = append(anchors, anchor)
		}
		seen[anchor]++
	}
	return anchors
}
