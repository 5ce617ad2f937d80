apiVersion: v2
name: nsscache
description: Syncs a directory's users, groups and SSH keys into Secrets, for every pod to mount
version: 0.3.0
appVersion: 0.3.0
