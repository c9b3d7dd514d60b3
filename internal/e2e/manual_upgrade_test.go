//go:build upgrade

package e2e_test

import "testing"

// In TestManualRecipes both of this recipe's binaries are today's. The test is not parallel, so
// that it never shares the recipe's topic with that one.
func TestUpgradeAsTheRecipeShows(t *testing.T) {
	r := newRigOn(t, servers.ClickHouse(t), servers.Kafka(t).Address)
	r.asRelease(func() { r.follow("../../docs/recipes/upgrade.md", nil) })
}
