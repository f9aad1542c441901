# Every key, each with a value that is not its default.
heartbeat_interval: 1s500ms
inactive_heartbeat_count: 4
worker_resync_window: 1h30m
worker_resync_timeout: 45s
lost_after: 2h
kill_grace: 10s
allow_root_jobs: true
recording_limit: 512M
operators: [ada]
certificate_lifetime: 30d
shared_resources:
  vcs: 10
  matlab: 2
queues:
  normal:
    priority: 40
    default: true
    description: Everyday work
  idle:
    priority: -5
  urgent:
    priority: 90
    preempts: [normal, idle]
