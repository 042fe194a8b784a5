apiVersion: v2
name: holdfast
description: Leader election and distributed locks for Kubernetes, backed by Redis
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
keywords: [leader-election, lock, redis, operator]
