// Command otelcol is an OpenTelemetry Collector with the components that carry OTLP into Kafka,
// and from Kafka into ClickHouse. The benchmark measures sink beside it.
package main

import (
	"context"
	"errors"
	"os"

	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/clickhouseexporter"
	"github.com/open-telemetry/opentelemetry-collector-contrib/exporter/kafkaexporter"
	"github.com/open-telemetry/opentelemetry-collector-contrib/receiver/kafkareceiver"
	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry"
	"go.uber.org/zap"
)

func main() {
	settings := otelcol.CollectorSettings{BuildInfo: component.NewDefaultBuildInfo(), Factories: factories}
	settings.ConfigProviderSettings.ResolverSettings = confmap.ResolverSettings{
		ProviderFactories: []confmap.ProviderFactory{fileprovider.NewFactory()},
		DefaultScheme:     "file",
	}

	err := otelcol.NewCommand(settings).Execute()
	if err != nil {
		os.Exit(1) // the command has printed it
	}
}

func factories() (otelcol.Factories, error) {
	receivers, receiversErr := otelcol.MakeFactoryMap(otlpreceiver.NewFactory(), kafkareceiver.NewFactory())
	exporters, exportersErr := otelcol.MakeFactoryMap(kafkaexporter.NewFactory(), clickhouseexporter.NewFactory())

	all := otelcol.Factories{Receivers: receivers, Exporters: exporters, Telemetry: logsOnly()}
	return all, errors.Join(receiversErr, exportersErr)
}

// logsOnly is the Collector's own telemetry, cut down to its log. The usual factory opens a port
// for metrics, and needs the clients of Kubernetes and of three clouds to compile.
func logsOnly() telemetry.Factory {
	noConfig := func() component.Config { return &struct{}{} }
	newLogger := func(context.Context, telemetry.LoggerSettings, component.Config) (*zap.Logger, component.ShutdownFunc, error) {
		logger, err := zap.NewProduction()
		return logger, nil, err
	}
	return telemetry.NewFactory(noConfig, telemetry.WithCreateLogger(newLogger))
}
