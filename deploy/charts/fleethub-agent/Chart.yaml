apiVersion: v2
name: fleethub-agent
description: Joins a cluster to a fleethub hub and applies what is placed on it
type: application
version: 0.1.0
appVersion: 0.1.0
