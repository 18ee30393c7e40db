apiVersion: v2
name: kvwatch
description: Per-phase latency metrics, evidence and blame from openYuanrong datasystem logs
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.23.0-0"
