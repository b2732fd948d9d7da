apiVersion: v2
name: tercet
description: Tercet's workers, miner and relays, on a Kafka that you already run.
type: application
version: 0.2.0
appVersion: 0.2.0
