package e2e_test

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"time"

	"chsink/internal/dev/testenv"
	"chsink/internal/dev/testserver"
	"chsink/internal/intent"
	"chsink/internal/table"
)

var storedIntent = regexp.MustCompile(`chsink:\d+:[\w-]+`)

// checkpointFaults are for a broker that keeps a checkpoint, and that the instances reach through their cutters.
func (c *chaos) checkpointFaults() []namedFault {
	lateness := func() time.Duration { return c.between(50*time.Millisecond, time.Second) }
	return []namedFault{
		{"lost acknowledgement of an intent", 4, func() { c.loseAnswerToIntent(0) }},
		{"lost acknowledgement of a confirmation", 3, func() { c.loseAnswerToConfirmation(0) }},
		{"late intent", 2, func() { c.loseAnswerToIntent(lateness()) }},
		{"late confirmation", 2, func() { c.loseAnswerToConfirmation(lateness()) }},
		{"cut connections to the brokers", 2, c.cutFromBrokers},
	}
}

// loseAnswerToIntent catches the first write that has the intent of a batch whose insert has been opened.
func (c *chaos) loseAnswerToIntent(delay time.Duration) {
	c.Helper()
	c.loseAnswer(testserver.BeforeOpen, delay, c.hasIntentOf)
}

// loseAnswerToConfirmation catches the group's first write that lacks the intent of a batch which has been stored.
func (c *chaos) loseAnswerToConfirmation(delay time.Duration) {
	c.Helper()
	c.loseAnswer(testserver.BeforeAck, delay, func(request []byte, in testserver.Insert) bool {
		// A checkpoint's name is GROUP.STREAM on NATS, and GROUP@TOPIC on RocketMQ.
		name := regexp.MustCompile(`[."]` + c.groupOf(c.tableOf(in)) + `[.@]` + c.name)
		return bytes.Contains(request, []byte(`"partitions":[`)) && name.Match(request) && !c.hasIntentOf(request, in)
	})
}

// loseAnswer tries until it has caught a request that follows a step of an insert. The broker gets that after the delay.
func (c *chaos) loseAnswer(step testserver.Step, delay time.Duration, matches func(request []byte, in testserver.Insert) bool) {
	c.Helper()
	isWanted := func(in testserver.Insert) bool { return in.Step == step && c.tableOf(in) != "" }
	testenv.Await(c, "a write to a checkpoint", func() (bool, string) {
		i := c.pick()
		defer i.cutter.Disarm()

		var caught <-chan struct{}
		isArmed := c.atInsert(i, isWanted, testserver.Pass, func(in testserver.Insert) {
			caught = i.cutter.LoseAnswer(func(request []byte) bool { return matches(request, in) }, delay)
		})
		return isArmed && isClosedWithin(caught, aimTime), "none"
	})
	c.hits++
}

// tableOf names an insert's table if that is of a mapping with intents, and is otherwise empty.
func (c *chaos) tableOf(in testserver.Insert) string {
	for _, name := range []string{"t", "viewed"} {
		if strings.Contains(in.Statement, "`.`"+name+"`") {
			return name
		}
	}
	return ""
}

// hasIntentOf reports whether one of the intents in a request gives the insert's token.
func (c *chaos) hasIntentOf(request []byte, in testserver.Insert) bool {
	destination := table.Name{Database: c.db.Name, Table: c.tableOf(in)}
	return slices.ContainsFunc(storedIntent.FindAll(request, -1), func(text []byte) bool {
		batch, err := intent.Parse(string(text))
		return err == nil && strings.HasPrefix(in.Token, batch.Nonce.Token(destination, 0))
	})
}

func (c *chaos) cutFromBrokers() {
	i := c.pick()
	c.during(i, c.anyStep(), testserver.Pass, i.cutter.CutAll)
}
