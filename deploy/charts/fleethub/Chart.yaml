apiVersion: v2
name: fleethub
description: The fleethub hub, on your PostgreSQL and Redis
type: application
version: 0.1.0
appVersion: 0.1.0
