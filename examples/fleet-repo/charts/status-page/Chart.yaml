apiVersion: v2
name: status-page
version: 1.0.0
description: A page that names its cluster.
