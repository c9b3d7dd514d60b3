package mirror

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"

	"chsink/internal/decode"
	"chsink/internal/format/debezium"
	"chsink/internal/schema"
	"chsink/internal/table"
	"chsink/internal/transcode"
	"chsink/source"
)

// countedTopics is a source whose topics have so many partitions. With 0 it does not answer.
type countedTopics struct {
	source.Source
	partitions int
}

func (s countedTopics) Check(context.Context, string) (int, error) {
	if s.partitions == 0 {
		return 0, errors.New("no broker answers")
	}
	return s.partitions, nil
}

func truncationAt7() transcode.Truncation {
	return transcode.Truncation{MessageID: transcode.MessageID{Partition: source.Partition{Topic: "orders", TopicID: "new", Name: "0"}, Offset: 7}, Version: 7}
}

// reasonOf reviews a truncation for the table d.t. It is empty if that may be applied.
func reasonOf(t *testing.T, options debezium.Options, partitions int, otherWriter string) string {
	t.Helper()
	return reasonIn(t, Stream{Source: countedTopics{partitions: partitions}}, options, otherWriter, truncationAt7())
}

func reasonIn(t *testing.T, stream Stream, options debezium.Options, otherWriter string, truncation transcode.Truncation) (reason string) {
	t.Helper()
	options.VersionColumn = "v"
	transcoder, err := transcode.New(transcode.Options{Format: "json", Debezium: &options})
	if err != nil {
		t.Fatal(err)
	}
	stream.Transcoder = transcoder.Into(table.Name{Database: "d", Table: "t"})
	stream.OtherWriter = func(context.Context, string) (string, error) { return otherWriter, nil }
	truncator := NewTruncator(stream)

	synctest.Test(t, func(t *testing.T) {
		refusals, err := truncator.Review(t.Context(), &schema.Version{}, []transcode.Truncation{truncation})
		if err != nil {
			t.Fatal(err)
		}
		if refusal := refusals[truncation.MessageID]; refusal != nil {
			reason = refusal.Error()
		}
	})
	return reason
}

func TestRefusedTruncationSaysWhyAndEndsWithItsStatement(t *testing.T) {
	check := func(reason, why, statement string) {
		t.Helper()
		if !strings.Contains(reason, why) || !strings.HasSuffix(reason, ": "+statement) {
			t.Errorf("got %q, want %q and then %q", reason, why, statement)
		}
	}
	const deletion = "ALTER TABLE `d`.`t` DELETE WHERE `v` < 7"
	byOffsets, bySource := debezium.Options{Truncate: "apply"}, debezium.Options{Truncate: "apply", Version: "source"}

	if reason := reasonOf(t, byOffsets, 1, ""); reason != "" {
		t.Errorf("one partition is refused: %s", reason)
	}
	check(reasonOf(t, debezium.Options{}, 1, ""), "set debezium.truncate: apply", deletion)
	check(reasonOf(t, bySource, 3, ""), "until the lag is gone", deletion)
	check(reasonOf(t, byOffsets, 3, ""), "new snapshot", "TRUNCATE TABLE `d`.`t`")
	check(reasonOf(t, byOffsets, 0, ""), "no broker answers", "TRUNCATE TABLE `d`.`t`")
	check(reasonOf(t, byOffsets, 1, "topic b"), "topic b fills", deletion+" AND <the row is from orders>")
	check(reasonOf(t, byOffsets, 3, "topic b"), "new snapshot", "ALTER TABLE `d`.`t` DELETE WHERE <the row is from orders>")
}

// subjectLog makes the partitions filters.
type subjectLog struct {
	countedTopics
	source.SubjectLog
}

func TestTruncationSparesTheRowsOfOtherSubjects(t *testing.T) {
	reasonUnder := func(readBy string, filters ...string) string {
		truncation := truncationAt7()
		truncation.Partition.Name = readBy
		log := subjectLog{countedTopics: countedTopics{partitions: max(len(filters), 1)}}
		return reasonIn(t, Stream{Source: log, Filters: filters}, debezium.Options{Truncate: "apply"}, "", truncation)
	}

	if reason := reasonUnder("shop.orders", "shop.orders"); reason != "" {
		t.Errorf("one subject is refused: %s", reason)
	}
	for name, reason := range map[string]string{
		"all subjects":    reasonUnder(">"),
		"a wildcard":      reasonUnder("shop.*", "shop.*"),
		"two subjects":    reasonUnder("shop.orders", "shop.orders", "shop.users"),
		"a former filter": reasonUnder(">", "shop.orders"),
	} {
		if !strings.HasSuffix(reason, "<the row is from the truncated table>") {
			t.Errorf("under %s: got %q", name, reason)
		}
	}
}

func TestOnlyOlderLettersOfTheTopicAreRetired(t *testing.T) {
	check := func(topic, id string, offset int64, want bool) {
		t.Helper()
		letter := &decode.Letter{Message: source.Message{Partition: &source.Partition{Topic: topic, TopicID: id, Name: "0"}, Offset: offset}}
		if got := isOlder(letter, truncationAt7()); got != want {
			t.Errorf("offset %d of %s with the id %q: got %t", offset, topic, id, got)
		}
	}
	check("orders", "new", 6, true)
	check("orders", "new", 7, false)
	check("orders", "", 8, false)
	check("orders", "old", 8, true)
	check("users", "other", 6, false)
}

func TestRetiredLetterNamesItsTruncation(t *testing.T) {
	letter := &decode.Letter{Reason: "12: too large", Replayed: true}
	if version := RetiredBy(letter); version != 0 {
		t.Errorf("a letter that was replayed is retired by %d", version)
	}

	retire(letter, 1<<63)
	const want = "chsink:1: older than the truncation at version 9223372036854775808: 12: too large"
	if letter.Reason != want || RetiredBy(letter) != 1<<63 {
		t.Errorf("the reason %q gives %d", letter.Reason, RetiredBy(letter))
	}
}
