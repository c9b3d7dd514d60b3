{{- /*
The query gives the number of instances that is wanted:

1. A mapping that is running asks for one instance for each lagPerReplica of its lag, but for no more
   than it has partitions. The largest demand counts.
2. A mapping that is paused or held up asks for none, as more instances would not move it.
3. While a mapping is held up or an instance does not answer, the demand is not fully known. The query
   then has a result only if that is more instances than there are. With no result, the number stays.

A mapping under its rate_limit counts as held up. The limit is for each instance, so one more would raise it.
*/ -}}
{{- define "sink.scalingQuery" -}}
{{- $demand := printf "sum by (mapping) (sink_lag_messages) / %d" (int64 .lagPerReplica) -}}
{{- $heldUp := `sink_state{state=~"starting|waiting|stalled"} == 1 or max_over_time(sink_rate_limited[5m]) == 1` -}}
(
  ceil(max(
    (sum by (mapping) (sink_partitions) <= {{ $demand }} or {{ $demand }})
    unless on (mapping) (sink_state{state="paused"} == 1 or {{ $heldUp }})
  ))
  or 0 * count(sink_build_info)
) >= (count(up) + 1 and on () ({{ $heldUp }} or up == 0) or vector(0))
{{- end -}}

{{- if .Values.autoscaling.enabled -}}
{{- $scaling := .Values.autoscaling -}}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas; change one of them" -}}
{{- end -}}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "sink.metadata" (dict "top" .) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "sink.name" . | quote }}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  {{- with $scaling.behavior }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        {{- toYaml . | nindent 8 }}
  {{- end }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ required "autoscaling.prometheusAddress is required, like http://prometheus-operated.monitoring:9090" $scaling.prometheusAddress | quote }}
        threshold: "1"
        ignoreNullValues: "false"         # no result is not a lag of 0
        {{- with $scaling.authModes }}
        authModes: {{ quote . }}
        {{- end }}
        query: |
          {{- include "sink.scoped" (dict "top" . "query" (include "sink.scalingQuery" $scaling)) | nindent 10 }}
      {{- with $scaling.authenticationRef }}
      authenticationRef:
        name: {{ quote . }}
      {{- end }}
{{- end }}
