apiVersion: v2
name: sink
description: Moves messages from Kafka, RocketMQ, TubeMQ and NATS into ClickHouse
type: application
version: 0.1.0
