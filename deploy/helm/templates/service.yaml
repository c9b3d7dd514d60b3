# The name resolves to every instance, also to one that has not reached its brokers.
apiVersion: v1
kind: Service
metadata:
  {{- include "sink.metadata" (dict "top" .) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "sink.selectorLabels" . | nindent 4 }}
  ports:
    - {name: http, port: 9108, targetPort: http}
