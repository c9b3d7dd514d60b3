package main

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"chsink/internal/config"
	"chsink/internal/printable"
	"chsink/source"
)

// This file has what the commands take from the drivers, so that none of them names a broker.

const (
	exactDelivery = "delivery: " + config.ExactlyOnce
	// adviceLimit bounds the wait for what a broker says of a draft.
	adviceLimit = 15 * time.Second
)

// sourceTypes lists the drivers' types. The first is the default.
func sourceTypes() (types []string) {
	for _, driver := range options().Drivers {
		types = append(types, driver.Type)
	}
	return types
}

// driverOf returns the zero Driver for an unknown type, which the configuration then refuses.
func driverOf(sourceType string) source.Driver {
	if at := slices.Index(sourceTypes(), sourceType); at >= 0 {
		return options().Drivers[at]
	}
	return source.Driver{}
}

func canDeliverExactlyOnce(sourceType string) bool {
	_, isRecorder := driverOf(sourceType).Prototype.(source.Recorder)
	return isRecorder
}

// heedBroker takes exactly_once out of a draft if its source says that the topic would not be read so, and gives the reason in a comment.
func heedBroker(ctx context.Context, text string) (string, error) {
	const indent = "\n    "
	before, isExact := strings.CutSuffix(text, indent+exactDelivery+"\n")
	if !isExact {
		return text, nil
	}
	unmet, err := unmetConditions(ctx, text)
	if err != nil || len(unmet) == 0 {
		return text, err
	}

	reasons := strings.ReplaceAll(printable.Lines(strings.Join(unmet, "\n")), "\n", indent+"#   ")
	return before + indent + "# sink check would refuse " + exactDelivery + ":" + indent + "#   " + reasons + "\n", nil
}

// unmetConditions asks the source of a draft about its topic. A broker that does not answer has none.
func unmetConditions(ctx context.Context, text string) (unmet []string, err error) {
	cfg, err := config.Parse(config.Document{Text: []byte(text)}, options().Drivers)
	if err != nil {
		return nil, err
	}
	mapping := cfg.Mappings[0]
	from, topic := cfg.Sources[mapping.Source], mapping.Topics[0]
	driver := driverOf(from.Type)
	if _, isAdvisor := driver.Prototype.(source.Advisor); !isAdvisor {
		return nil, nil
	}

	connection := from.Connection()
	connection.Group = mapping.Group
	connection.Topics = []source.Topic{mapping.TopicOf(topic)}
	connection.Logger = slog.New(slog.DiscardHandler)
	opened, err := driver.Open(connection)
	if err != nil {
		return nil, err
	}
	defer opened.Close()

	ctx, cancel := context.WithTimeout(ctx, adviceLimit)
	defer cancel()
	advisor, _ := opened.(source.Advisor) // it is of the prototype's type
	for _, advice := range advisor.Advise(ctx, topic) {
		if advice.Verdict == source.Unmet {
			unmet = append(unmet, advice.Text)
		}
	}
	return unmet, nil
}
